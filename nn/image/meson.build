sources += files('batch_norm.cpp', 'convolution.cpp', 'pooling.cpp', 'windows.cpp')
