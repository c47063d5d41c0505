test_sources += files('checkpoints.cpp', 'csv.cpp', 'weights.cpp', 'xtensor.cpp')
