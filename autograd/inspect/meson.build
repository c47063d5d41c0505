sources += files('anomaly.cpp', 'trace.cpp', 'views.cpp')
