#pragma once

#include <memory>
#include <reel/reel.hpp>

#include "harness.hpp"

namespace bench {

using reel::Shape;
using reel::Tensor;
using reel::Tensors;

inline reel::Device device() { return on_gpu() ? reel::Device::cuda() : reel::Device::cpu(); }

inline Tensor floats(const Shape& shape, uint64_t seed, double scale = 1) {
  return reel::from_data(values(shape.product(0, shape.rank()), seed, scale), shape).to(device());
}

inline Tensor labels(const Shape& shape, uint64_t seed, int64_t classes) {
  return reel::from_data(integers(shape.product(0, shape.rank()), seed, classes), shape).to(device());
}

/// Moves a model to the device, and returns its parameters. They get the same values as on the other side, within
/// 1 / sqrt(the size of one row).
Tensors initialise(reel::nn::Module& net);

/// One step of `optimizer` on `loss(x)`, where x rotates over `batch(0)`, `batch(1)` and so on. Gradients are clipped
/// to `max_norm`, unless that is 0.
template <class Optimizer, class Net, class Batch, class Loss>
Step training(const std::shared_ptr<Net>& net, double lr, const Batch& batch, const Loss& loss, double max_norm = 0) {
  const Tensors parameters = initialise(*net);
  const auto optimizer = std::make_shared<Optimizer>(parameters);
  optimizer->set_lr(lr);
  std::vector<Tensors> batches(kBatches);
  for (int i = 0; i < kBatches; ++i) batches[i] = batch(i);
  return [=, owner = net, turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    optimizer->zero_grad();
    const Tensor value = loss(batches[turn]);
    value.backward();
    if (max_norm > 0) reel::nn::clip_grad_norm_(parameters, max_norm);
    optimizer->step();
    return check ? value.item() : 0;
  };
}

/// The same for cross-entropy, on inputs of shape `input`.
template <class Optimizer = reel::optim::Adam>
Step train_classifier(const std::shared_ptr<reel::nn::Sequential>& net, const Shape& input, int64_t classes,
                      double lr = 1e-3) {
  return training<Optimizer>(
      net, lr, [&](int i) { return Tensors{floats(input, i), labels({input[0]}, i + kBatches, classes)}; },
      [=](const Tensors& x) { return reel::nn::cross_entropy(net->forward(x[0]), x[1]); });
}

}  // namespace bench
