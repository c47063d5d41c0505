# The tests compile these too, for their emulation, so the list is made even where there is no toolkit.
cuda_file_names = [
  'attention.cu',
  'batch_norm.cu',
  'class_loss.cu',
  'context.cu',
  'convolution.cu',
  'graph.cu',
  'indexing.cu',
  'map.cu',
  'matmul.cu',
  'memory.cu',
  'ordered.cu',
  'pooling.cu',
  'random.cu',
  'recurrence.cu',
  'reduce.cu',
  'row_norm.cu',
  'softmax.cu',
  'sort.cu',
  'step.cu',
  'table.cu',
]

cuda_sources_by_name = {}
foreach name : cuda_file_names
  cuda_sources_by_name += {name: files(name)[0]}
endforeach

# nvcc runs as a plain command: with the `cuda` language, Meson 1.0 tracks no headers and passes -G by default.
cuda_library = []
cuda_library_is_built = false
nvcc = find_program('nvcc', dirs: '/usr/local/cuda/bin', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

# The back end takes minutes to compile, so it is built only for the cards that are here, or on request.
architectures = get_option('gpu_architectures')
nvidia_smi = find_program('nvidia-smi', required: false)
if architectures.length() == 0 and nvidia_smi.found()
  cards = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
  known = run_command(nvcc, '--list-gpu-arch', check: false).stdout().replace('compute_', '').split()
  needed = []
  foreach card : cards.returncode() == 0 ? cards.stdout().replace('.', '').split() : []
    # A card that is newer than the toolkit runs the PTX of the newest architecture that the toolkit knows.
    best = '0'
    foreach candidate : known
      if candidate.version_compare('<=' + card) and candidate.version_compare('>' + best)
        best = candidate
      endif
    endforeach
    needed += best
  endforeach
  foreach candidate : known
    architectures += candidate in needed ? [candidate] : []
  endforeach
endif
if architectures.length() == 0
  if not get_option('cuda').enabled()
    message('Building without CUDA, since this machine has no GPU for it. -Dcuda=enabled builds it anyway.')
    subdir_done()
  endif
  architectures = ['80', '89', '90']
endif
message('Compiling CUDA for the architectures', ', '.join(architectures))

# Contraction is off, so that a value does not depend on which kernel computed it.
nvcc_flags = ['-std=c++20', '-O2', '--fmad=false', '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wno-unknown-pragmas']
foreach architecture : architectures
  nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
endforeach
nvcc_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])
if get_option('werror')
  nvcc_flags += '-Werror=all-warnings'
endif

# This fails before CUDA 12, for an unknown architecture, and for a host compiler that the toolkit does not know.
trial = run_command(nvcc, nvcc_flags, '-M', files('table.cu'), check: false)
if trial.returncode() != 0
  assert(not get_option('cuda').enabled(), 'nvcc cannot build the CUDA back end: ' + trial.stderr())
  warning('Building without CUDA, since nvcc fails: ' + trial.stderr())
  subdir_done()
endif

toolkit = import('fs').parent(import('fs').parent(nvcc.full_path()))
toolkit_folders = [toolkit / 'lib64', toolkit / 'lib']
cublas = cpp.find_library('cublas', dirs: toolkit_folders, required: get_option('cuda'))
cudart = cpp.find_library('cudart_static', dirs: toolkit_folders, required: get_option('cuda'))
if not cublas.found() or not cudart.found()
  subdir_done()
endif

ccache = find_program('ccache', required: false)
cuda_objects = []
foreach name, source : cuda_sources_by_name
  cuda_objects += custom_target(input: source, output: name.underscorify() + '.o', depfile: name.underscorify() + '.d',
    command: [ccache.found() ? ccache : [], nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

cuda_library_is_built = true
cuda_library = shared_library(cuda_library_name, cuda_objects,
  dependencies: [cublas, cudart, dependency('dl'), dependency('threads'), cpp.find_library('rt')],
  link_language: 'cpp',
  link_args: '-Wl,--exclude-libs=ALL',  # The program may have a CUDA runtime of its own.
  install_rpath: ':'.join(toolkit_folders),
  install: true,
)
alias_target('cuda', cuda_library)
