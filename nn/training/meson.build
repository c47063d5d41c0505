sources += files('clip.cpp', 'init.cpp', 'schedules.cpp')
