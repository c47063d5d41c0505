cuda_sources += files('attention.cu', 'recurrence.cu', 'row_norm.cu')
