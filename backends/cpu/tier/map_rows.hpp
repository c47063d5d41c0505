#pragma once

#include "../../formulas.hpp"
#include "kernels.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// Applies one kernel to `count` adjacent elements. An input whose bit is set in `repeated` is a single element.
using RowFunction = void (*)(int64_t count, void* out, const void* const* in, unsigned repeated);

/// A further bit of `repeated`: the result is aligned, and too large to stay in the cache.
inline constexpr unsigned kStreams = 1U << kMaxMapInputs;
inline constexpr int64_t kStreamedBytes = 12 << 20;

struct RowKernels {
  RowFunction function[formula::kKernelCount][5];  ///< By kernel and dtype.
  int cost[formula::kKernelCount];
};

extern const RowKernels row_kernels;

}  // namespace reel::detail::cpu::REEL_TIER
