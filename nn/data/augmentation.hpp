#pragma once

// Random changes to images of shape (N, C, H, W) or (C, H, W). Each image of a batch gets its own.

#include "../../autograd/tensor.hpp"
#include "../layers/size2d.hpp"

namespace reel::data {

struct CropOptions {
  /// Zeros that are first put on each side.
  nn::Size2d padding = 0;
};
/// A window of the given size, at a random place.
Tensor random_crop(const Tensor& images, nn::Size2d size, const CropOptions& options = {});
/// Mirrors left and right, with probability `p`.
Tensor random_flip(const Tensor& images, double p = 0.5);

}  // namespace reel::data
