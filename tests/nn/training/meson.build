test_sources += files('training.cpp')
