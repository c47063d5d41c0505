sources += files(
  'attention.cpp',
  'dropout.cpp',
  'embedding.cpp',
  'multihead.cpp',
  'norms.cpp',
  'recurrent_op.cpp',
  'recurrent.cpp',
  'standardize.cpp',
)
