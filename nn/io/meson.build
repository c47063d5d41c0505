sources += files('checkpoint.cpp', 'weights.cpp')
