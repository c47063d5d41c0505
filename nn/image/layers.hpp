#pragma once

// Layers for images, of shape (N, C, H, W) or (C, H, W). Convolution and pooling take any layout, and their results
// have the channels last in memory: `contiguous()` gives the row-major order that `data()` needs.

#include "batch_norm.hpp"
#include "convolution.hpp"
#include "pooling.hpp"
