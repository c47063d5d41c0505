sources += files(
  'attention.cpp',
  'dropout.cpp',
  'embedding.cpp',
  'multihead.cpp',
  'norms.cpp',
  'recurrence.cpp',
  'recurrent.cpp',
)
