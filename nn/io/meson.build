sources += files(
  'buffers.cpp',
  'checkpoint.cpp',
  'csv/layout.cpp',
  'csv/numbers.cpp',
  'csv/read.cpp',
  'csv/rows.cpp',
  'saved_state.cpp',
  'weights.cpp',
)
