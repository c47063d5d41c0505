#pragma once

#include "../runtime.hpp"

namespace reel::gpu {

inline constexpr ImageKernels kImageKernels{};

}  // namespace reel::gpu
