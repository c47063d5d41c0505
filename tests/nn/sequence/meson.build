test_sources += files('behaviour.cpp', 'pytorch.cpp', 'rows.cpp')
