#pragma once

// The kernels of convolution, pooling and batch normalisation.

#include "calls.hpp"

namespace reel::backend {

struct ImageKernels {};

}  // namespace reel::backend
