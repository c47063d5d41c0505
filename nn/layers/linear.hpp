#pragma once

#include "../../autograd/ops/creation.hpp"
#include "../module.hpp"

namespace reel::nn {

/// x weight^T + bias, for x of shape (..., in), weight (out, in) and bias (out) or absent.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

struct LinearOptions {
  bool bias = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// Its weight and bias start uniform within 1 / sqrt(in), as in PyTorch.
class Linear : public Layer<Linear> {
 public:
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});
  /// Uses the given tensors, which another module may share.
  explicit Linear(const Tensor& weight_value, const Tensor& bias_value = {});
  Tensor forward(const Tensor& x) const override { return linear(x, weight, bias); }

  const Tensor weight;
  const Tensor bias;  ///< May be absent.

 protected:
  std::string describe() const override;
};

/// PyTorch's default for a layer in which each output has `fan_in` inputs.
Tensor default_weights(const Shape& shape, int64_t fan_in, const TensorOptions& options = {});

}  // namespace reel::nn
