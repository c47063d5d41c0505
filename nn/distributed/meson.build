# A library of its own, so that programs that do not use it neither link nor load MPI.
mpi = dependency('mpi', language: 'cpp', required: get_option('mpi'), include_type: 'system')
if not mpi.found()
  subdir_done()
endif

libreel_mpi = library('reel-mpi', 'world.cpp',
  cpp_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  dependencies: [reel_dep, mpi, fmt],
  override_options: library_options,
  version: meson.project_version(),
  install: true,
)
reel_mpi_dep = declare_dependency(link_with: libreel_mpi, dependencies: reel_dep)
meson.override_dependency('reel-mpi', reel_mpi_dep)
import('pkgconfig').generate(
  name: 'reel-mpi',
  description: 'Data-parallel training for reel',
  requires: 'reel',
  libraries: ['-L${libdir}', '-lreel-mpi'] + (get_option('default_library') == 'static' ? [mpi] : []),
  libraries_private: get_option('default_library') == 'both' ? [mpi] : [],
)
