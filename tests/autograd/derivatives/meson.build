test_sources += files(
  'custom_op_test.cpp',
  'derivatives_test.cpp',
  'gradcheck_rates_test.cpp',
  'gradcheck_test.cpp',
  'inspect_test.cpp',
)
