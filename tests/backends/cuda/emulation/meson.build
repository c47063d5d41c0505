# The CUDA back end's own sources, compiled as host C++ against include/. It is never installed.

# The stacks of emulated threads are switched behind any sanitizer's back.
emulated_runtime = shared_library('emulated_cuda',
  'blas.cpp', 'graphs.cpp', 'memory.cpp', 'runtime.cpp', 'threads.cpp',
  cpp_args: ['-fno-sanitize=all', '-U_FORTIFY_SOURCE'] + cpp.get_supported_arguments('-fno-semantic-interposition'),
  build_by_default: false,
)

has_asan = get_option('b_sanitize') != 'thread' and cpp.has_link_argument('-fsanitize=address')
asan = has_asan ? ['-fsanitize=address'] : []
emulation = declare_dependency(
  compile_args: asan + [
    '-fsanitize=alignment',
    '-fsanitize-undefined-trap-on-error',
    '-fno-strict-aliasing',
    '-ffp-contract=off',
    '-Wno-unknown-pragmas',
  ] + cpp.get_supported_arguments('--param=asan-stack=0', '-Wno-pass-failed'),
  include_directories: include_directories('include'),
  link_with: emulated_runtime,
)

# Meson would give a .cu file to nvcc, so each is included from a C++ one.
as_host_sources = []
foreach path, source : cuda_sources_by_name
  as_host_sources += configure_file(input: 'kernel_source.cpp.in', output: path.underscorify() + '.cpp',
    configuration: {'SOURCE': 'cuda/' + path})
endforeach

emulated_library = shared_module('reel_cuda_emulated', as_host_sources,
  include_directories: include_directories('../../../../backends'),
  dependencies: emulation,
  override_options: ['optimization=g'],
  gnu_symbol_visibility: 'hidden',
  build_by_default: false,
)
