basic_sources += files(
  'confusion.cpp',
  'ordered.cpp',
  'thread_count.cpp',
  'threads.cpp',
  'workspace.cpp',
)

tier_sources = files(
  'tier/attention.cpp',
  'tier/batch_norm.cpp',
  'tier/chain.cpp',
  'tier/class_loss.cpp',
  'tier/convolution.cpp',
  'tier/indexing.cpp',
  'tier/map.cpp',
  'tier/map_rows.cpp',
  'tier/matmul.cpp',
  'tier/pooling.cpp',
  'tier/product.cpp',
  'tier/random.cpp',
  'tier/recurrence.cpp',
  'tier/reduce.cpp',
  'tier/row_norm.cpp',
  'tier/scan.cpp',
  'tier/softmax.cpp',
  'tier/step.cpp',
  'tier/table.cpp',
)

tiers = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = ['-mavx2', '-mfma']
  # GCC 12 warns about its own AVX-512 intrinsics.
  quiet = cpp.get_id() == 'gcc' ? ['-Wno-uninitialized', '-Wno-maybe-uninitialized'] : []
  flags_by_tier = {
    'avx2': avx2_flags,
    'avx512': avx2_flags + ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mavx512bw', '-mavx512vl'] + quiet,
  }
  foreach tier : get_option('cpu_tiers')
    if tier != 'native'
      tiers += {tier: flags_by_tier[tier]}
    elif cpp.get_define('__AVX512VL__', args: '-march=native') != ''
      tiers = {'avx512': flags_by_tier['avx512']}
    elif cpp.get_define('__AVX2__', args: '-march=native') != '' and cpp.get_define('__FMA__', args: '-march=native') != ''
      tiers = {'avx2': flags_by_tier['avx2']}
    endif
  endforeach
endif

# xsimd 8 has no fused multiply-add for AVX-512, and leaves it to the compiler's contraction.
tier_flags = ['-fno-exceptions', '-fno-math-errno', '-ffp-contract=fast', '-fopenmp-simd'] + cpp.get_supported_arguments(
  '-fvect-cost-model=dynamic',
  '-Wno-ignored-attributes',
  '-Wno-pass-failed',
)

# Always optimised, since the linker would merge what is not inlined. Instrumented kernels compile slowly at level 2.
tier_optimization = get_option('b_sanitize') == 'none' ? '2' : '1'
if get_option('b_sanitize').contains('undefined')
  tier_flags += '-fno-sanitize=float-cast-overflow'  # xsimd's exp casts infinities, in lanes that it then discards.
endif
tier_libraries = []
tier_defines = []
foreach tier, flags : tiers
  tier_libraries += static_library('reel_' + tier, tier_sources,
    cpp_args: tier_flags + frame_limit + flags + ['-DREEL_TIER=' + tier, '-DREEL_TIER_NAME="' + tier + '"', '-Dxsimd=xsimd_' + tier],
    cpp_pch: '../../pch/tier.hpp',
    dependencies: xsimd,
    override_options: ['cpp_std=c++20', 'optimization=' + tier_optimization],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
  tier_defines += '-DREEL_HAS_' + tier.to_upper()
endforeach

# A library of its own, so that another choice of tiers recompiles nothing else.
tier_choice = static_library('reel_tier_choice', 'cpu.cpp', cpp_args: tier_defines, override_options: library_options, pic: true)

scalars_library = static_library('reel_scalars', 'scalars.cpp',
  cpp_args: frame_limit + ['-ffp-contract=off'],
  override_options: ['cpp_std=c++20', 'optimization=2'],
  pic: true,
)

# Eigen's namespace is renamed, so that the linker never mixes this copy with a program's own. It would also put up to
# 128 KB on the stack.
linalg_library = static_library('reel_linalg', 'linalg.cpp',
  cpp_args: frame_limit + ['-DEigen=reel_Eigen', '-DEIGEN_STACK_ALLOCATION_LIMIT=4096', '-DEIGEN_NO_DEBUG', '-DEIGEN_DONT_PARALLELIZE']
    + cpp.get_supported_arguments('-fopenmp-simd', '-Wno-maybe-uninitialized') + (is_padded ? ['-fno-sanitize=all'] : []),
  dependencies: dependency('eigen3', version: '>=3.4', include_type: 'system'),
  override_options: ['cpp_std=c++20', 'optimization=2'],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
