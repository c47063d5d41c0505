sources += files(
  'batch.cpp',
  'executable.cpp',
  'fuse.cpp',
  'operands.cpp',
  'pack.cpp',
  'place.cpp',
  'program.cpp',
  'prune.cpp',
  'recorder.cpp',
  'region.cpp',
  'scalars.cpp',
  'text.cpp',
)
