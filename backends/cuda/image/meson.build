cuda_sources += files()
