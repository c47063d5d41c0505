sources += files('buffers.cpp', 'checkpoint.cpp', 'saved_state.cpp', 'weights.cpp')
