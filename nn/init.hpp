#pragma once

// Initialisers, with PyTorch's names and scales. Each overwrites `x`, off the tape, and returns it.

#include <cstdint>

#include "../autograd/tensor.hpp"

namespace reel::nn::init {

/// One value everywhere.
Tensor constant_(const Tensor& x, double value);
/// 0 everywhere.
inline Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
/// 1 everywhere.
inline Tensor ones_(const Tensor& x) { return constant_(x, 1); }
/// Uniform from `low` to `high`.
Tensor uniform_(const Tensor& x, double low = 0, double high = 1);
/// Normally distributed.
Tensor normal_(const Tensor& x, double mean = 0, double stddev = 1);

enum class Nonlinearity : uint8_t { linear, sigmoid, tanh, relu, leaky_relu };
/// The factor on a layer's weights that makes up for the activation after it.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

// These take a weight of shape (out, in, kernel...). Its fan-in is in times the kernel's size; its fan-out likewise.

/// Variance gain^2 * 2 / (fan-in + fan-out) (Glorot and Bengio, 2010).
Tensor xavier_uniform_(const Tensor& x, double gain = 1);
/// The same, normally distributed.
Tensor xavier_normal_(const Tensor& x, double gain = 1);

/// Orthonormal rows or columns, whichever are fewer, times `gain` (Saxe, McClelland and Ganguli, 2014).
Tensor orthogonal_(const Tensor& x, double gain = 1);

enum class FanMode : uint8_t { fan_in, fan_out };
struct KaimingOptions {
  /// The negative slope of a leaky_relu.
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};
/// Variance gain^2 / fan (He, Zhang, Ren and Sun, 2015). The defaults suit a ReLU.
Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options = {});
/// The same, normally distributed.
Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options = {});

}  // namespace reel::nn::init
