test_sources += files('derivatives_test.cpp', 'gradcheck_rates_test.cpp', 'gradcheck_test.cpp', 'inspect_test.cpp')
