cli11 = dependency('CLI11', required: false, include_type: 'system')
if cli11.found()
  # CLI11 is slow to optimise, and runs once.
  train_options = static_library('train_options', 'train/options.cpp',
    cpp_args: '-DREEL_DIGITS="@0@"'.format(meson.current_source_dir() / 'data/digits'),
    dependencies: cli11,
    override_options: ['optimization=0'],
  )
  train = executable('train', 'train/main.cpp', link_with: train_options, dependencies: reel_dep)
  test('train', find_program('python3'), args: [files('../tests/examples/test_train.py'), train], timeout: 300)
endif

subdir('distributed')
subdir('gpt')
subdir('lessons')
