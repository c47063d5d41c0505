test_sources += files('../../pytorch/core_test.cpp', '../../pytorch/fixture.cpp', 'training.cpp')
