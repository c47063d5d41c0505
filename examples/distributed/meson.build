if mpi.found()
  distributed_example = executable('distributed', 'main.cpp', dependencies: reel_mpi_dep)
endif
