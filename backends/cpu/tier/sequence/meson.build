tier_sources += files('attention.cpp', 'recurrence.cpp', 'row_norm.cpp')
