sources += files('custom_op.cpp', 'functional.cpp', 'recompute.cpp')
