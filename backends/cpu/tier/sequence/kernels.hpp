#pragma once

#include "../kernels.hpp"

namespace reel::cpu::REEL_TIER {

inline constexpr SequenceKernels kSequenceKernels{};

}  // namespace reel::cpu::REEL_TIER
