iconv = dependency('iconv', required: false)
if cli11.found() and iconv.found()
  gpt_options = static_library('gpt_options', 'options.cpp',
    cpp_args: '-DREEL_DOCS="@0@"'.format(meson.project_source_root() / 'docs'),
    dependencies: cli11,
    override_options: ['optimization=0'],
  )
  gpt = executable('gpt', 'main.cpp', link_with: gpt_options, dependencies: [reel_dep, iconv])
  test('gpt', find_program('python3'), args: [files('../../tests/examples/test_gpt.py'), gpt], timeout: 300)
endif
