tier_sources += files('convolution.cpp', 'pooling.cpp', 'batch_norm.cpp')
