project('reel', 'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'optimization=2',
    'debug=false',
    'warning_level=2',
    'pkgconfig.relocatable=true',
  ],
)

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  add_project_arguments('-Wno-restrict', language: 'cpp')  # It misfires inside std::string.
endif
if cpp.get_id() == 'clang'
  add_project_arguments('-Wno-bitwise-instead-of-logical', language: 'cpp')  # The formulas are branch-free on purpose.
endif

threads = dependency('threads')
xsimd = dependency('xsimd', version: '>=8.1', include_type: 'system')
fmt = dependency('fmt', version: '>=9', include_type: 'system')
zlib = dependency('zlib')
xxhash = dependency('libxxhash', version: '>=0.8', include_type: 'system').partial_dependency(compile_args: true, includes: true)

# A subproject's own default options are ignored, and reel is of little use unoptimised.
library_options = ['cpp_std=c++20'] + (meson.is_subproject() ? ['optimization=2'] : [])
# Every public function must run on a stack of 64 KB. Sanitizers and unoptimised builds pad their frames.
is_padded = get_option('b_sanitize') != 'none' or get_option('optimization') in ['0', 'g']
large_frames_fail = cpp.get_id() == 'clang' ? '-Werror=frame-larger-than' : '-Werror=frame-larger-than=16384'
frame_limit = is_padded ? [] : ['-Wframe-larger-than=16384', large_frames_fail]
library_flags = frame_limit + cpp.get_supported_arguments('-fno-semantic-interposition', '-fvisibility-inlines-hidden')
if get_option('b_sanitize').contains('address')
  library_flags += '-DREEL_NO_POOL'
endif

# Each folder adds to these. The basic sources are enough to read data and to train a simple network.
basic_sources = []
further_sources = []
private_dependencies = [threads, fmt, zlib, xxhash]

subdir('backends')
subdir('tensor')
subdir('autograd')
subdir('nn')

# The pool's threads never end, so dlclose must leave their code in place.
library_link_flags = cpp.get_supported_link_arguments('-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete')

libreel = library('reel', basic_sources, further_sources,
  cpp_args: library_flags,
  cpp_pch: 'pch/library.hpp',
  link_whole: tier_libraries + [tier_choice, scalars_library, linalg_library],
  link_args: library_link_flags,
  dependencies: private_dependencies,
  override_options: library_options,
  version: meson.project_version(),
  install: true,
)

reel_dep = declare_dependency(link_with: libreel, include_directories: include_directories('include'))
meson.override_dependency('reel', reel_dep)

subdir('backends/cuda')
subdir('nn/distributed')
if not meson.is_subproject()
  # For a quick first run. It is never installed, and libreel reuses its objects.
  libreel_basic = shared_library('reel_basic',
    objects: libreel.extract_objects(basic_sources),
    link_whole: tier_libraries + [tier_choice],
    link_args: library_link_flags,
    dependencies: private_dependencies,
  )

  subdir('scripts/install')
  subdir('examples')
  subdir('tests')
  subdir('benchmarks')
endif
