sources += files('blame.cpp', 'diagnose.cpp', 'gradcheck.cpp', 'ladder.cpp', 'point.cpp', 'search.cpp')
