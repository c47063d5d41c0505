basic_sources += files('operands.cpp', 'program.cpp', 'recorder.cpp')
further_sources += files(
  'batch.cpp',
  'chain.cpp',
  'executable.cpp',
  'fuse.cpp',
  'pack.cpp',
  'place.cpp',
  'prune.cpp',
  'rectify.cpp',
  'region.cpp',
  'scalars.cpp',
  'simplify.cpp',
  'text.cpp',
)
