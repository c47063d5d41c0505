mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  ranks = executable('ranks', 'ranks.cpp', dependencies: reel_mpi_dep, override_options: ['optimization=0'])
  test('distributed', find_program('python3'),
    args: [files('test_distributed.py'), mpirun.full_path(), ranks, distributed_example],
    workdir: meson.project_source_root(),
    timeout: 300,
  )
endif
