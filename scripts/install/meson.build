# What `meson install` adds to the library: its headers, reel.pc and a CMake package.

python = find_program('python3')
custom_target('headers',
  output: 'reel',
  depfile: 'headers.d',
  command: [python, files('stage_headers.py'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@'],
  install: true,
  install_dir: get_option('includedir'),
  install_tag: 'devel',
)

# Only a static link needs reel's own dependencies, so a shared library's users need not have them.
kind = get_option('default_library')
static_links = kind == 'shared' ? [] : [fmt, zlib, '-pthread', cpp.find_library('dl', required: false)]
import('pkgconfig').generate(
  name: 'reel',
  description: 'Tensors, automatic differentiation and neural networks for C++20',
  libraries: ['-L${libdir}', '-lreel'] + (kind == 'static' ? static_links : []),
  libraries_private: kind == 'both' ? static_links : [],
)

include_from_lib = run_command(python, '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]), end="")',
  get_option('prefix') / get_option('includedir'), get_option('prefix') / get_option('libdir'),
  check: true,
).stdout()
foreach name : ['reelConfig.cmake', 'reelConfigVersion.cmake']
  configure_file(input: name + '.in', output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'KIND': kind == 'static' ? 'STATIC' : 'SHARED',
      'INCLUDE_FROM_LIB': include_from_lib,
    },
    install_dir: get_option('libdir') / 'cmake/reel',
    install_tag: 'devel',
  )
endforeach
