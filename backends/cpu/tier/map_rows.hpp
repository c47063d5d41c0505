#pragma once

#include "../../formulas.hpp"
#include "kernels.hpp"

namespace reel::cpu::REEL_TIER {

/// Applies one kernel to `count` adjacent elements. An input whose bit is set in `repeated` is a single element.
using RowFunction = void (*)(int64_t count, void* out, const void* const* in, unsigned repeated);

struct RowKernels {
  RowFunction function[formula::kKernelCount][5];  ///< By kernel and dtype.
  int cost[formula::kKernelCount];
};

extern const RowKernels row_kernels;

}  // namespace reel::cpu::REEL_TIER
