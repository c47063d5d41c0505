// What the machine can do at best, measured in the same run and on the same threads as the workloads.

#include <atomic>
#include <cstring>
#include <memory>
#include <string_view>

#include "../backends/cpu/threads.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

/// A billion floating-point operations, shared among `threads`, in independent chains of multiply-adds.
template <class Vector>
[[gnu::always_inline]] inline float multiply_add(int threads, float factor) {
  constexpr int kChains = 12, kBytes = sizeof(Vector);
  Vector chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + static_cast<float>(i);
  for (int64_t left = 1'000'000'000 / (kChains * kBytes / 2) / threads; left > 0; --left) {
    REEL_UNROLL
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  float total = 0;
  for (const Vector& chain : chains) total += chain[0] + chain[kBytes / 4 - 1];
  return total;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] float on_avx512(int threads, float factor) {
  return multiply_add<Floats16>(threads, factor);
}
[[gnu::target("avx2,fma")]] float on_avx2(int threads, float factor) { return multiply_add<Floats8>(threads, factor); }
#endif

float on_tier(int threads, float factor) {
#ifdef __x86_64__
  if (const std::string_view tier = reel::cpu_tier(); tier != "baseline") {
    return (tier == "avx2" ? on_avx2 : on_avx512)(threads, factor);
  }
#endif
  return multiply_add<Floats4>(threads, factor);
}

Step arithmetic() {
  return [factor = values(1, 0, 0.5)[0]](bool /*check*/) {
    const int threads = reel::get_num_threads();
    std::atomic<double> total = 0;
    reel::detail::cpu::parallel_for(threads, threads,
                                    [&](int64_t, int64_t, int) { total += on_tier(threads, factor); });
    return total.load();
  };
}

/// Reads 32 MB and writes 32 MB: the footprint of the large ops.
Step copying() {
  constexpr int64_t kCount = 8'000'000;
  return [from = reel::rand({kCount}), to = reel::zeros({kCount})](bool /*check*/) {
    const int threads = reel::get_num_threads();
    const float* source = from.data<float>().data();
    float* target = to.mutable_data<float>().data();
    reel::detail::cpu::parallel_for(kCount, threads, [&](int64_t begin, int64_t end, int /*part*/) {
      std::memcpy(target + begin, source + begin, (end - begin) * sizeof(float));
    });
    return 0.0;
  };
}

const bool added_limits = add("limit/gigaflop", 0, arithmetic) && add("limit/64-megabytes", 0, copying);

}  // namespace
}  // namespace bench
