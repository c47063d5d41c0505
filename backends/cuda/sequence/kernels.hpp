#pragma once

#include "../runtime.hpp"

namespace reel::gpu {

inline constexpr SequenceKernels kSequenceKernels{};

}  // namespace reel::gpu
