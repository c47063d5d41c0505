#pragma once

#include <cmath>
#include <memory>
#include <reel/reel.hpp>

#include "harness.hpp"

namespace bench {

using reel::Shape;
using reel::Tensor;

inline Tensor floats(const Shape& shape, uint64_t seed, double scale = 1) {
  return reel::from_data(values(shape.product(0, shape.rank()), seed, scale), shape);
}

inline Tensor labels(const Shape& shape, uint64_t seed, int64_t classes) {
  return reel::from_data(integers(shape.product(0, shape.rank()), seed, classes), shape);
}

/// Gives parameters the same values as on the other side, within 1 / sqrt(the size of one row).
inline void initialise(const reel::Tensors& parameters) {
  const reel::NoGrad guard;
  for (uint64_t seed = 100; const Tensor& parameter : parameters) {
    const double row = static_cast<double>(parameter.numel()) / static_cast<double>(parameter.size(0));
    parameter.copy_(floats(parameter.shape(), seed++, parameter.ndim() > 1 ? 1 / std::sqrt(row) : 0.1));
  }
}

/// One step of a classifier, on inputs of shape `batch`.
inline Step training_step(const std::shared_ptr<reel::nn::Sequential>& net,
                          const std::shared_ptr<reel::optim::Optimizer>& optimizer, const Shape& batch,
                          int64_t classes) {
  reel::Tensors x, y;
  for (int i = 0; i < kBatches; ++i) {
    x.push_back(floats(batch, i));
    y.push_back(labels({batch[0]}, i + kBatches, classes));
  }
  return [=, turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    optimizer->zero_grad();
    const Tensor loss = reel::nn::cross_entropy(net->forward(x[turn]), y[turn]);
    loss.backward();
    optimizer->step();
    return check ? loss.item() : 0;
  };
}

}  // namespace bench
