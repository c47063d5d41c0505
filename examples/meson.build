cli11 = dependency('CLI11', required: false, include_type: 'system')
if cli11.found()
  # CLI11 is slow to optimise, and runs once.
  train_options = static_library('train_options', 'train/options.cpp',
    cpp_args: '-DREEL_DIGITS="@0@"'.format(meson.current_source_dir() / 'data/digits'),
    dependencies: cli11,
    override_options: ['optimization=0'],
  )
  # The work is in the library, and the quickstart waits for this compile. Your own program takes `reel_dep`, as below.
  train = executable('train', 'train/main.cpp',
    link_with: [train_options, libreel_basic],
    include_directories: '../include',
    override_options: ['optimization=0'],
  )
  test('train', find_program('python3'), args: [files('../tests/examples/test_train.py'), train], timeout: 300)
endif

# Each one's exit status says whether it solved its problem.
foreach name : ['cart_pole', 'ode_fit']
  # The work is in the library, so these are built for a short compile.
  program = executable(name, name / 'main.cpp', dependencies: reel_dep, override_options: ['optimization=0'])
  test(name, program, workdir: meson.current_build_dir(), timeout: 120)
endforeach

subdir('distributed')
subdir('exercises')
subdir('gpt')
subdir('lessons')
