#pragma once

#include <optional>

#include "../module.hpp"
#include "size2d.hpp"

namespace reel::nn {

enum class Interpolation : uint8_t { nearest, bilinear };

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Size2d size = 0;
  std::optional<double> scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  /// For bilinear: whether the centres of the corner pixels stay in place, and not the edges of the image.
  bool align_corners = false;
};

/// Resizes images of shape (N, C, H, W), up or down. It does not smooth them first.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// The module of interpolate.
class Upsample : public Layer<Upsample> {
 public:
  explicit Upsample(const InterpolateOptions& options) : options_(options) {}
  Tensor forward(const Tensor& x) const override { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace reel::nn
