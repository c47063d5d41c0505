test_sources += files('core_test.cpp', 'fixture.cpp')
