#include "cpu.hpp"

#include "portable.hpp"

namespace reel::detail::cpu {
namespace {

thread_local backend::Failure last_failure{"", 0, 0, 0};

}  // namespace

const backend::Failure& failure() { return last_failure; }

Status bad_index(const char* op, int64_t value, int64_t position, int64_t limit) {
  last_failure = {op, value, position, limit};
  return Status::bad_index;
}

// Each is tier/table.cpp, compiled with other flags.
namespace baseline {
extern const backend::Backend table;
}
namespace avx2 {
extern const backend::Backend table;
}
namespace avx512 {
extern const backend::Backend table;
}

std::vector<const backend::Backend*> supported_tiers() {
  std::vector<const backend::Backend*> tiers;
#ifdef __x86_64__
  __builtin_cpu_init();
#endif
#ifdef REEL_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512cd")) {
    tiers.push_back(&avx512::table);
  }
#endif
#ifdef REEL_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) tiers.push_back(&avx2::table);
#endif
#ifdef REEL_HAS_BASELINE
  tiers.push_back(&baseline::table);
#endif
  return tiers;
}

}  // namespace reel::detail::cpu
