basic_sources += files(
  'array.cpp',
  'cuda.cpp',
  'device.cpp',
  'host.cpp',
  'indexing.cpp',
  'map.cpp',
  'matmul.cpp',
  'number.cpp',
  'pool.cpp',
  'print.cpp',
  'random.cpp',
  'reduce.cpp',
  'shape.cpp',
  'storage.cpp',
  'versions.cpp',
)
subdir('formats')
subdir('program')

# The version in its name keeps libreel from loading the CUDA library of another release.
cuda_library_name = 'reel_cuda-' + meson.project_version()
configure_file(input: 'cuda_places.hpp.in', output: 'cuda_places.hpp', configuration: {
  'FILE': 'lib@0@.so'.format(cuda_library_name),
  'INSTALLED': get_option('prefix') / get_option('libdir'),
  'BUILT': get_option('default_library') == 'shared' ? '' : meson.project_build_root() / 'backends/cuda',
})
private_dependencies += dependency('dl')
