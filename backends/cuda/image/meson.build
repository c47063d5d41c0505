cuda_sources += files('batch_norm.cu', 'convolution.cu', 'pooling.cu')
