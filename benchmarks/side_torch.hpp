#pragma once

// LibTorch at its best. Only the headers that are needed, since <torch/torch.h> takes 20 seconds to compile.

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/variable.h>

#include "harness.hpp"

namespace bench {

using at::Tensor;
using Shape = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

inline at::Device device() { return on_gpu() ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU); }

inline Tensor floats(const Shape& shape, uint64_t seed, double scale = 1) {
  return at::tensor(at::ArrayRef<float>(values(c10::multiply_integers(shape), seed, scale)))
      .reshape(shape)
      .to(device());
}

inline Tensor labels(const Shape& shape, uint64_t seed, int64_t classes) {
  return at::tensor(at::ArrayRef<int64_t>(integers(c10::multiply_integers(shape), seed, classes)))
      .reshape(shape)
      .to(device());
}

enum class Rule : uint8_t { sgd, adam, adamw };

/// A model's parameters, with the values that `initialise` gives reel's if they are made in the same order.
class Parameters {
 public:
  Tensor make(const Shape& shape);
  void zero_grad();
  /// One step of the fused optimizer. Gradients are clipped to `max_norm` first, unless that is 0.
  void step(Rule rule, double lr, double max_norm);

 private:
  Tensors all_, first_, second_;
  Tensor count_ = at::zeros({}, device());
};

/// A weight and a bias, for a linear layer or a layer norm.
struct Affine {
  Tensor weight, bias;

  Affine(Parameters& parameters, const Shape& shape)
      : weight(parameters.make(shape)), bias(parameters.make({shape[0]})) {}
  Tensor operator()(const Tensor& x) const {
    return weight.dim() == 2 ? at::linear(x, weight, bias) : at::layer_norm(x, weight.sizes(), weight, bias);
  }
};

/// One step on `loss(x)`, where x rotates over `batch(0)`, `batch(1)` and so on.
Step training(Parameters parameters, Rule rule, double lr, const std::function<Tensors(int)>& batch,
              const std::function<Tensor(const Tensors&)>& loss, double max_norm = 0);

/// The same for cross-entropy, on inputs of shape `input`.
Step train_classifier(const Parameters& parameters, const std::function<Tensor(Tensor)>& net, const Shape& input,
                      int64_t classes, Rule rule = Rule::adam, double lr = 1e-3);

}  // namespace bench
