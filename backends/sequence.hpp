#pragma once

// The kernels of attention, the recurrent gates and layer normalisation.

#include "calls.hpp"

namespace reel::backend {

struct SequenceKernels {};

}  // namespace reel::backend
