doctest = dependency('doctest', required: get_option('tests'), include_type: 'system')
xtensor = dependency('xtensor', required: get_option('tests'), include_type: 'system')
if not doctest.found() or not xtensor.found()
  subdir_done()
endif

test_sources = files(
  'autograd/compile/compile.cpp',
  'autograd/compile/vmap.cpp',
  'autograd/derivatives/custom_op_test.cpp',
  'autograd/derivatives/derivatives_test.cpp',
  'autograd/derivatives/gradcheck_large_test.cpp',
  'autograd/derivatives/gradcheck_rates_test.cpp',
  'autograd/derivatives/gradcheck_test.cpp',
  'autograd/derivatives/inspect_test.cpp',
  'autograd/derivatives/plain_code_test.cpp',
  'autograd/ops/edge_cases.cpp',
  'autograd/ops/elementwise_rows.cpp',
  'autograd/ops/function_rows.cpp',
  'autograd/ops/layout_rows.cpp',
  'autograd/ops/reduction_rows.cpp',
  'autograd/subscripts.cpp',
  'autograd/tape.cpp',
  'autograd/tensors.cpp',
  'autograd/writes.cpp',
  'autograd/xtensor.cpp',
  'backends/kernels.cpp',
  'main.cpp',
  'nn/batches.cpp',
  'nn/checkpoints.cpp',
  'nn/containers.cpp',
  'nn/csv.cpp',
  'nn/data.cpp',
  'nn/distributions.cpp',
  'nn/layers/attention.cpp',
  'nn/layers/attention_rows.cpp',
  'nn/layers/convolution.cpp',
  'nn/layers/convolution_rows.cpp',
  'nn/layers/dropout.cpp',
  'nn/layers/embedding.cpp',
  'nn/layers/norm_rows.cpp',
  'nn/layers/norms.cpp',
  'nn/layers/recurrent.cpp',
  'nn/layers/recurrent_rows.cpp',
  'nn/layers/resampling_rows.cpp',
  'nn/layers/settings.cpp',
  'nn/lbfgs.cpp',
  'nn/loss_rows.cpp',
  'nn/losses.cpp',
  'nn/metrics.cpp',
  'nn/modules.cpp',
  'nn/training.cpp',
  'nn/weights.cpp',
  'properties/hosting.cpp',
  'properties/huge.cpp',
  'properties/misuse.cpp',
  'properties/precision.cpp',
  'properties/programs.cpp',
  'properties/random_program.cpp',
  'properties/replays.cpp',
  'properties/threads.cpp',
  'properties/zero_gradients.cpp',
  'pytorch/core_test.cpp',
  'pytorch/fixture.cpp',
  'pytorch/image_test.cpp',
  'pytorch/ops_test.cpp',
  'pytorch/parts_test.cpp',
  'pytorch/sequence_test.cpp',
  'pytorch/subscripts_test.cpp',
  'support/checks.cpp',
  'support/op_table.cpp',
  'support/reference.cpp',
  'tensor/array.cpp',
  'tensor/random.cpp',
)

# The work is in the library, so the tests themselves are built for a short compile.
test_objects = static_library('reel_test_cases', test_sources,
  cpp_args: ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  cpp_pch: '../pch/tests.hpp',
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

print_page = executable('print_page', 'autograd/derivatives/print_page.cpp',
  dependencies: reel_dep,
  override_options: ['optimization=0'],
  build_by_default: false,
)
test('tape page', find_program('python3'), args: [files('autograd/derivatives/page_test.py'), print_page], timeout: 300)

test('compile refusals', find_program('python3'), timeout: 120,
  args: [files('autograd/compile/refusals.py'), meson.project_source_root() / 'include', cpp.cmd_array()])

# The sanitizers replace the allocator themselves.
if get_option('b_sanitize') == 'none'
  test('real-time', executable('real_time', 'properties/real_time.cpp', dependencies: reel_dep,
    override_options: ['optimization=0'], build_by_default: false))
endif

subdir('backends/cuda')
subdir('nn/distributed')
