#pragma once

// What batch, layer and RMS normalisation share above their kernels.

#include "../../autograd/tensor.hpp"

namespace reel::detail::tape {

/// Room for the formula::Standardizer of each of `count` rows or channels.
core::Array new_standardizers(int64_t count, DType dtype, const core::Backend& on);

struct Standardizing {
  Axes axes;      ///< Those that the statistics are taken over.
  bool centred;   ///< Whether the mean is subtracted.
  bool measured;  ///< Whether the statistics are those of x, and so have derivatives.
  double eps;

  /// (x - mean) / sqrt(variance + eps) in differentiable ops. It starts from the `standardizers` that the kernel found,
  /// as constants that cancel, so it keeps the kernel's digits and range.
  Tensor operator()(const Tensor& x, const core::Array& standardizers) const;
};

}  // namespace reel::detail::tape
