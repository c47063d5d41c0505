executable('bench_compiled', 'compiled/jobs.cpp', dependencies: reel_dep, build_by_default: false)

google_benchmark = dependency('benchmark', required: get_option('benchmarks'), include_type: 'system')
if not google_benchmark.found()
  subdir_done()
endif

# Written once, and compiled for each side.
both_sides = ['harness.cpp', 'scalars.cpp', 'sweep.cpp', 'sweep_ops.cpp', 'targets.cpp']

executable('bench_reel', both_sides,
  ['side_reel.cpp', 'mlp_reel.cpp', 'image_reel.cpp', 'sequence_reel.cpp', 'limits.cpp', 'tools.cpp'],
  cpp_args: ['-ffp-contract=fast'],
  dependencies: [reel_dep, google_benchmark],
)
executable('gradcheck_rates', 'gradcheck_rates.cpp', dependencies: reel_dep, override_options: ['optimization=0'])
executable('bench_csv', 'csv.cpp', dependencies: [reel_dep, google_benchmark])

libtorch = get_option('libtorch')
if libtorch == ''
  subdir_done()
endif

torch_flags = ['-DBENCH_TORCH', '-isystem' + libtorch / 'include']
torch_libraries = ['-L' + libtorch / 'lib', '-ltorch_cpu', '-lc10']
if cuda_library_is_built and import('fs').exists(libtorch / 'lib/libtorch_cuda.so')
  torch_flags += ['-DBENCH_TORCH_CUDA', '-isystem' + toolkit / 'include']
  # libtorch_cuda registers its kernels as it loads, and finds its own copies of the CUDA libraries then.
  torch_libraries += ['-Wl,--no-as-needed,--allow-shlib-undefined', '-ltorch_cuda', '-lc10_cuda']
endif
executable('bench_torch', both_sides, ['side_torch.cpp', 'mlp_torch.cpp', 'image_torch.cpp', 'sequence_torch.cpp'],
  cpp_args: torch_flags,
  cpp_pch: '../pch/torch.hpp',
  link_args: torch_libraries,
  build_rpath: libtorch / 'lib',
  dependencies: google_benchmark,
)
