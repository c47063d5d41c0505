sources += files(
  'buffers.cpp',
  'checkpoint.cpp',
  'weights.cpp',
)
