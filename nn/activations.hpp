#pragma once

// Activations keep NaN, and take their limits at infinity.

#include <optional>

#include "../autograd/ops/elementwise.hpp"
#include "../autograd/ops/reductions.hpp"
#include "module.hpp"

namespace reel::nn {

using reel::log_softmax;
using reel::softmax;

/// max(x, 0). Its gradient at 0 is 0.
Tensor relu(TensorArg x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(TensorArg x);
/// `relu` in place, also while training.
Tensor& relu_(Tensor& x);
/// `sigmoid` in place, also while training.
Tensor& sigmoid_(Tensor& x);

struct GeluOptions {
  /// Uses the tanh approximation.
  bool approximate = false;
};
/// x times the standard normal distribution function of x.
Tensor gelu(TensorArg x, GeluOptions options = {});
/// x sigmoid(x).
Tensor silu(TensorArg x);

struct SoftplusOptions {
  double beta = 1;
};
/// log(1 + exp(beta x)) / beta. It never overflows, so it needs no threshold.
Tensor softplus(TensorArg x, SoftplusOptions options = {});

struct LeakyReluOptions {
  double negative_slope = 0.01;
};
/// x above 0, else negative_slope x.
Tensor leaky_relu(TensorArg x, LeakyReluOptions options = {});
inline Tensor leaky_relu(TensorArg x, std::floating_point auto slope) { return leaky_relu(x, LeakyReluOptions{slope}); }

struct EluOptions {
  double alpha = 1;
};
/// x above 0, else alpha (exp(x) - 1).
Tensor elu(TensorArg x, EluOptions options = {});
inline Tensor elu(TensorArg x, std::floating_point auto alpha) { return elu(x, EluOptions{alpha}); }

struct InplaceOptions {
  /// Overwrites the input, and returns that same tensor.
  bool inplace = false;
};

struct ReLU final : Configured<ReLU, InplaceOptions> {
  using Configured::Configured;
  Tensor forward(TensorArg x) const;
};

struct Sigmoid final : Configured<Sigmoid, InplaceOptions> {
  using Configured::Configured;
  Tensor forward(TensorArg x) const;
};

struct SoftmaxOptions {
  Axis axis = -1;
  /// The input is cast to it first.
  std::optional<DType> dtype = {};
};

struct LogSoftmax final : Configured<LogSoftmax, SoftmaxOptions> {
  using Configured::Configured;
  Tensor forward(const Tensor& x) const { return log_softmax(x, options_.axis, options_.dtype.value_or(x.dtype())); }
};

struct Softmax final : Configured<Softmax, SoftmaxOptions> {
  using Configured::Configured;
  Tensor forward(const Tensor& x) const { return softmax(x.to(options_.dtype.value_or(x.dtype())), options_.axis); }
};

struct Tanh final : Callable<Tanh> {
  Tanh() = default;
  static Tensor forward(TensorArg x) { return tanh(x); }
};

struct SiLU final : Callable<SiLU> {
  SiLU() = default;
  static Tensor forward(TensorArg x) { return silu(x); }
};

struct GELU final : Configured<GELU, GeluOptions> {
  using Configured::Configured;
  Tensor forward(TensorArg x) const { return gelu(x, options_); }
};

struct Softplus final : Configured<Softplus, SoftplusOptions> {
  using Configured::Configured;
  Tensor forward(TensorArg x) const { return softplus(x, options_); }
};

struct LeakyReLU final : Configured<LeakyReLU, LeakyReluOptions> {
  using Configured::Configured;
  explicit LeakyReLU(std::floating_point auto slope) : Configured({slope}) {}
  Tensor forward(TensorArg x) const { return leaky_relu(x, options_); }
};

struct ELU final : Configured<ELU, EluOptions> {
  using Configured::Configured;
  explicit ELU(std::floating_point auto alpha) : Configured({alpha}) {}
  Tensor forward(TensorArg x) const { return elu(x, options_); }
};

}  // namespace reel::nn
