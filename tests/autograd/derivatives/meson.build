test_sources += files('gradcheck_rates_test.cpp')
