#pragma once

// LibTorch at its best. Only the headers that are needed, since <torch/torch.h> takes 20 seconds to compile.

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/variable.h>

#include <cmath>

#include "harness.hpp"

namespace bench {

using at::Tensor;
using Shape = std::vector<int64_t>;

inline Tensor floats(const Shape& shape, uint64_t seed, double scale = 1) {
  return at::tensor(at::ArrayRef<float>(values(c10::multiply_integers(shape), seed, scale))).reshape(shape);
}

inline Tensor labels(const Shape& shape, uint64_t seed, int64_t classes) {
  return at::tensor(at::ArrayRef<int64_t>(integers(c10::multiply_integers(shape), seed, classes))).reshape(shape);
}

/// A model's parameters, with the values that `initialise` gives reel's if they are made in the same order.
class Parameters {
 public:
  Tensor make(const Shape& shape) {
    const double row = static_cast<double>(c10::multiply_integers(shape)) / static_cast<double>(shape[0]);
    Tensor value = floats(shape, 100 + all_.size(), shape.size() > 1 ? 1 / std::sqrt(row) : 0.1);
    if (shape.size() == 4) value = value.contiguous(at::MemoryFormat::ChannelsLast);
    first_.push_back(at::zeros_like(value));
    second_.push_back(at::zeros_like(value));
    return all_.emplace_back(value.detach().requires_grad_());
  }

  void zero_grad() {
    for (Tensor& parameter : all_) parameter.mutable_grad().reset();
  }

  void sgd_step(double lr) {
    const at::NoGradGuard guard;
    at::_fused_sgd_(all_, gradients(), {}, 0, 0, lr, 0, false, false, false);
  }

  /// AdamW if `weight_decay` is not 0.
  void adam_step(double lr, double weight_decay = 0) {
    const at::NoGradGuard guard;
    *count_.data_ptr<float>() += 1;
    const std::vector<Tensor> counts(all_.size(), count_);
    if (weight_decay == 0) {
      at::_fused_adam_(all_, gradients(), first_, second_, {}, counts, lr, 0.9, 0.999, 0, 1e-8, false, false);
    } else {
      at::_fused_adamw_(all_, gradients(), first_, second_, {}, counts, lr, 0.9, 0.999, weight_decay, 1e-8, false,
                        false);
    }
  }

 private:
  std::vector<Tensor> gradients() const {
    std::vector<Tensor> result;
    result.reserve(all_.size());
    for (const Tensor& parameter : all_) result.push_back(parameter.grad());
    return result;
  }

  std::vector<Tensor> all_, first_, second_;
  Tensor count_ = at::zeros({});
};

}  // namespace bench
