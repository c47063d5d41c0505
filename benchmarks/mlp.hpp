#pragma once

#include "harness.hpp"

namespace bench {

struct Mlp {
  const char* name;
  double target;
  std::vector<int64_t> widths;
  int64_t batch;
  bool adam;
};

/// Registers the perceptrons: the four with targets, and neighbours of theirs with odd sizes.
inline bool add_mlps(Step (*prepare)(const Mlp&)) {
  for (const Mlp& mlp :
       {Mlp{"mlp-tiny", 28, {2, 16, 16, 2}, 32, false}, Mlp{"mlp-digits", 9, {64, 64, 10}, 32, true},
        Mlp{"mlp-mnist", 2.6, {784, 128, 10}, 64, true}, Mlp{"mlp-wide", 1.35, {784, 512, 512, 10}, 256, true},
        Mlp{"near/mlp-tiny-odd", 28, {3, 13, 19, 3}, 29, false}, Mlp{"near/mlp-digits-odd", 9, {61, 70, 3}, 35, true},
        Mlp{"near/mlp-digits-batch-1", 9, {64, 64, 10}, 1, true},
        Mlp{"near/mlp-mnist-odd", 2.6, {777, 121, 11}, 67, true},
        Mlp{"near/mlp-wide-odd", 1.35, {801, 500, 523, 7}, 250, true},
        Mlp{"tenfold/mlp-wide", 1, {784, 512, 512, 10}, 2560, true}}) {
    add(mlp.name, mlp.target, [=] { return prepare(mlp); });
  }
  return true;
}

/// One update of examples/cart_pole: PPO's clipped loss for an actor and a critic, a clipped gradient, and Adam.
struct CartPole {
  static constexpr int64_t kBatch = 256, kWidth = 32;
  static constexpr double kClip = 0.2, kMaxNorm = 0.5, kRate = 3e-3;
};

}  // namespace bench
