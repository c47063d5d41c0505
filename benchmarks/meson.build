subdir('gpu')

google_benchmark = dependency('benchmark', required: get_option('benchmarks'), include_type: 'system')
if not google_benchmark.found()
  subdir_done()
endif

reel_sources = ['harness.cpp', 'sweep.cpp', 'sweep_ops.cpp', 'targets.cpp']
torch_sources = reel_sources
foreach name : ['mlp', 'image', 'sequence']
  if import('fs').exists(name + '_reel.cpp')
    reel_sources += name + '_reel.cpp'
    torch_sources += name + '_torch.cpp'
  endif
endforeach

executable('bench_reel', reel_sources, dependencies: [reel_dep, google_benchmark])

libtorch = get_option('libtorch')
if libtorch != ''
  executable('bench_torch', torch_sources,
    cpp_args: ['-DBENCH_TORCH', '-isystem', libtorch / 'include'],
    link_args: ['-L' + libtorch / 'lib', '-ltorch_cpu', '-lc10'],
    build_rpath: libtorch / 'lib',
    dependencies: google_benchmark,
  )
endif
