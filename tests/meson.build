doctest = dependency('doctest', required: get_option('tests'), include_type: 'system')
xtensor = dependency('xtensor', required: get_option('tests'), include_type: 'system')
if not doctest.found() or not xtensor.found()
  subdir_done()
endif

# Each folder adds to this.
test_sources = files(
  'autograd/ops/elementwise_rows.cpp',
  'autograd/ops/layout_rows.cpp',
  'autograd/ops/reduction_rows.cpp',
  'autograd/tape.cpp',
  'autograd/tensors.cpp',
  'autograd/writes.cpp',
  'backends/kernels.cpp',
  'main.cpp',
  'nn/data.cpp',
  'nn/loss_rows.cpp',
  'nn/losses.cpp',
  'nn/metrics.cpp',
  'nn/modules.cpp',
  'properties/hosting.cpp',
  'properties/huge.cpp',
  'properties/misuse.cpp',
  'properties/precision.cpp',
  'properties/programs.cpp',
  'properties/random_program.cpp',
  'properties/threads.cpp',
  'support/checks.cpp',
  'support/op_table.cpp',
  'support/reference.cpp',
  'tensor/array.cpp',
  'tensor/random.cpp',
)
subdir('autograd/derivatives')
subdir('nn/image')
subdir('nn/io')
subdir('nn/sequence')
subdir('nn/training')
subdir('pytorch')

# The work is in the library, so the tests themselves are built for a short compile.
test_objects = static_library('reel_test_cases', test_sources,
  cpp_args: ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  dependencies: [reel_dep, doctest, xtensor],
  override_options: ['optimization=0'],
  build_by_default: false,
)
test_dependencies = [reel_dep, zlib, dependency('threads')]
reel_tests = executable('reel_tests', link_whole: test_objects, dependencies: test_dependencies, build_by_default: false)

# Tests find their files from the project's root. They run once per tier, and report a skip for one that this processor lacks.
foreach tier, flags : tiers
  test('reel on ' + tier, reel_tests, env: {'REEL_CPU': tier}, workdir: meson.project_source_root(), timeout: 600,
    suite: 'tiers')
endforeach

print_programs = executable('print_programs', 'properties/print_programs.cpp', 'properties/random_program.cpp',
  dependencies: reel_dep,
  override_options: ['optimization=0'],
  build_by_default: false,
)
test('tiers', find_program('python3'), args: [files('properties/tiers.py'), print_programs, tier_libraries])

subdir('backends/cuda')
subdir('nn/distributed')
