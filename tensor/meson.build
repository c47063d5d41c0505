sources += files(
  'array.cpp',
  'device.cpp',
  'map.cpp',
  'matmul.cpp',
  'number.cpp',
  'pool.cpp',
  'print.cpp',
  'random.cpp',
  'reduce.cpp',
  'shape.cpp',
  'storage.cpp',
)
subdir('formats')
