#pragma once

// What the kernels of batch, layer and RMS normalisation receive. No size is 0, and every dtype is a float.

#include "../calls.hpp"

namespace reel::detail::backend {

/// The channels run along each line. All but x, `grad` and `out` have one entry per channel.
struct BatchNormCall {
  DType dtype;
  Lines lines;
  bool training;  ///< Whether the statistics are those of x, or the running ones.
  double momentum, eps;
  const void* x;
  const void* weight;  ///< May be null, as may the bias.
  const void* bias;
  void* running_mean;  ///< Training updates both, unless they are null.
  void* running_var;
  void* standardizers;  ///< Forward writes and backward reads each channel's formula::Standardizer.
  const void* grad;     ///< Backward only, as are the last two.
  void* out;            ///< Forward: the result. Backward: the gradient of x, or null. It may be `grad`.
  void* weight_grad;
  void* bias_grad;
};

/// Each row, less its mean if `centred`, is divided by its root mean square, scaled by `weight` and shifted by `bias`.
struct RowNormCall {
  DType dtype;
  int64_t rows, length;
  bool centred;
  double eps;
  const void* x;
  const void* weight;  ///< May be null, like `bias`.
  const void* bias = nullptr;
  void* standardizers;  ///< Forward writes and backward reads each row's formula::Standardizer.
  void* out = nullptr;  ///< Forward: the result. Backward: the gradient of x, or null.

  // Backward only.
  const void* grad = nullptr;
  bool accumulate = false;      ///< Adds to `out`.
  void* affine_grad = nullptr;  ///< The gradient of the weight and then that of the bias, or null.

  /// Only on the CPU, for group norm: if above 0, the weight and the bias have one entry for each run of so many
  /// elements of x.
  int64_t run = 0;
};

}  // namespace reel::detail::backend
