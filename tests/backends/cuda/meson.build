subdir('emulation')

case_settings = {
  'cpp_args': ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  'dependencies': [reel_dep, doctest],
  'override_options': ['optimization=0'],
  'build_by_default': false,
}
gpu_cases = static_library('gpu_cases', 'device_test.cpp', 'graphs_test.cpp', 'kernels_test.cpp',
  kwargs: case_settings)
emulated_cases = static_library('emulated_cases', 'emulated_graphs_test.cpp', 'emulated_test.cpp',
  kwargs: case_settings)
planted = static_library('planted', 'planted.cpp', dependencies: emulation, build_by_default: false)

# All tests, for scripts/gpu-check to run on a card.
executable('gpu_tests', link_whole: [test_objects, gpu_cases], dependencies: test_dependencies, build_by_default: false)

loader_test = executable('loader_test', 'loader_test.cpp', dependencies: reel_dep, build_by_default: false)
test('cuda-loader', loader_test, args: cuda_library_is_built ? 'built' : [], depends: cuda_library, suite: 'cuda')

# The same tests, and the same libreel, with the emulation in place of the CUDA library.
emulated_tests = executable('emulated_tests',
  link_whole: [test_objects, gpu_cases, emulated_cases],
  link_with: [planted, emulated_runtime],
  link_args: asan,
  dependencies: test_dependencies,
  build_by_default: false,
)
emulated = {
  'REEL_TEST_DEVICE': 'emulated',
  'REEL_CUDA_LIBRARY': emulated_library.full_path(),
  'ASAN_OPTIONS': 'detect_leaks=0:allocator_may_return_null=1',
}
emulated_run = {'depends': emulated_library, 'workdir': meson.project_source_root(), 'timeout': 900, 'suite': 'cuda'}
test('cuda-emulated-kernels', emulated_tests,
  args: ['--test-suite-exclude=emulated'],
  env: emulated + {'REEL_CUDA_CACHE': '0'},
  priority: 1,  # The longest starts first.
  kwargs: emulated_run,
)
test('cuda-emulated-calls', emulated_tests, args: ['--test-suite=emulated'], env: emulated, kwargs: emulated_run)

exit_test = executable('exit_test', 'exit_test.cpp', dependencies: reel_dep, link_args: asan, build_by_default: false)
test('cuda-emulated-exit', exit_test, env: emulated, kwargs: emulated_run)
