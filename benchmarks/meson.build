subdir('gpu')

executable('bench_compiled', 'compiled/jobs.cpp', dependencies: reel_dep, build_by_default: false)

google_benchmark = dependency('benchmark', required: get_option('benchmarks'), include_type: 'system')
if not google_benchmark.found()
  subdir_done()
endif

# Written once, and compiled for each side.
both_sides = ['harness.cpp', 'sweep.cpp', 'sweep_ops.cpp', 'targets.cpp']

executable('bench_reel', 'mlp_reel.cpp', 'image_reel.cpp', 'sequence_reel.cpp', both_sides, 'limits.cpp', 'tools.cpp',
  cpp_args: ['-ffp-contract=fast'],
  dependencies: [reel_dep, google_benchmark],
)
executable('gradcheck_rates', 'gradcheck_rates.cpp', dependencies: reel_dep, override_options: ['optimization=0'])
executable('bench_csv', 'csv.cpp', dependencies: [reel_dep, google_benchmark])

libtorch = get_option('libtorch')
if libtorch != ''
  executable('bench_torch', 'mlp_torch.cpp', 'image_torch.cpp', 'sequence_torch.cpp', both_sides,
    cpp_args: ['-DBENCH_TORCH', '-isystem', libtorch / 'include'],
    link_args: ['-L' + libtorch / 'lib', '-ltorch_cpu', '-lc10'],
    build_rpath: libtorch / 'lib',
    dependencies: google_benchmark,
  )
endif
