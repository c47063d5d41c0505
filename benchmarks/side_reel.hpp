#pragma once

#include <memory>
#include <reel/reel.hpp>
#include <stdexcept>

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

/// `f`, compiled if BENCH_REPLAY is set. It throws rather than let plain calls be timed as replays.
template <class F>
auto replayable(F f) {
  return [f, compiled = reel::compile(f), wanted = setting("BENCH_REPLAY") != 0, calls = 0](auto&... args) mutable {
    constexpr int kCallsToReplay = 8;
    if (!wanted) return f(args...);
    if (compiled.replays() == 0 && ++calls > kCallsToReplay) throw std::runtime_error(compiled.program());
    return compiled(args...);
  };
}

/// One step of `optimizer` on `loss(*net, x)`, where x rotates over `batch(0)`, `batch(1)` and so on. `loss` captures
/// nothing. Gradients are clipped to `max_norm`, unless that is 0.
template <class Optimizer, class Net, class Batch, class Loss>
Step training(const std::shared_ptr<Net>& net, double lr, const Batch& batch, Loss /*loss*/, double max_norm = 0) {
  const auto optimizer = std::make_shared<Optimizer>(initialise(*net));
  optimizer->set_lr(lr);
  std::vector<Tensors> batches(kBatches);
  for (int i = 0; i < kBatches; ++i) batches[i] = batch(i);
  auto step = replayable([](Net& model, Optimizer& rule, const Tensors& x, double limit) {
    rule.zero_grad();
    Tensor value = Loss()(model, x);
    value.backward();
    if (limit > 0) reel::nn::clip_grad_norm_(model.parameters(), limit);
    rule.step();
    return value;
  });
  return [=, turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    const Tensor value = step(*net, *optimizer, batches[turn], max_norm);
    return check ? value.item() : 0;
  };
}

/// The same for cross-entropy, on inputs of shape `input`.
template <class Optimizer = reel::optim::Adam>
Step train_classifier(const std::shared_ptr<reel::nn::Sequential>& net, const Shape& input, int64_t classes,
                      double lr = 1e-3) {
  return training<Optimizer>(
      net, lr, [&](int i) { return Tensors{floats(input, i), labels({input[0]}, i + kBatches, classes)}; },
      [](const reel::nn::Sequential& model, const Tensors& x) {
        return reel::nn::cross_entropy(model.forward(x[0]), x[1]);
      });
}

}  // namespace bench
