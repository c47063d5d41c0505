#pragma once

// What convolution and pooling have in common: the checks of their windows, and the layout of their images.

#include <string>

#include "../../autograd/ops/op.hpp"
#include "size2d.hpp"

namespace reel::detail::core {

/// How a window is shaped, and how it moves.
struct Sliding {
  nn::Size2d size, stride, padding, dilation;
  bool ceil_mode = false;

  /// Throws unless all are in range.
  void check(const char* op) const;
  /// The windows over checked images. Throws if not even one fits.
  backend::Windows over(const char* op, const Shape& images) const;
  /// For a printed module: the size, and what differs from the defaults.
  std::string describe(nn::Size2d default_stride) const;
};

/// Throws unless both numbers are from `least` to a limit that keeps their products from overflowing.
void require_range(const char* op, const char* name, nn::Size2d value, int64_t least);
/// "3", or "(3, 5)".
std::string text_of(nn::Size2d value);

/// `x` as a batch, if it is a batch of images or a single one. Else an error from `op`.
Tensor as_images(const char* op, const Tensor& x);
/// Undoes as_images for the result of an op on `x`.
Tensor batched_like(const Tensor& x, Tensor result);

/// Images of shape (N, C, H, W) that are not initialised, with their channels last in memory. They are the input of
/// `windows`, or its output.
Array new_images(const backend::Windows& windows, bool input, int64_t channels, const Array& model);
/// `images` in that layout, copied only if they must be.
Tensor channels_last(const Tensor& images);

}  // namespace reel::detail::core
