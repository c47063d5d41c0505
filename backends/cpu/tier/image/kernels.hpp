#pragma once

#include "../kernels.hpp"

namespace reel::cpu::REEL_TIER {

inline constexpr ImageKernels kImageKernels{};

}  // namespace reel::cpu::REEL_TIER
