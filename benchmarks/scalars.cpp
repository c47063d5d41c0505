// Long tapes of tiny ops, with no optimizer. The two libraries spell these alike.

#include "both_sides.hpp"

namespace bench {
namespace {

#ifndef BENCH_TORCH
using namespace reel;
#endif

Tensor number(double value) { return floats({}, 0, 0) + value; }

/// The backward pass of `loss(x, steps)`, which captures nothing. The check is the size of the first input's gradient.
template <class Loss>
Step gradient_step(const Tensors& inputs, int length, Loss /*loss*/) {
  const auto backward = [](const Tensors& x, int steps) {
    for (const Tensor& input : x) clear_gradient(input);
    Loss()(x, steps).backward();
  };
  return [=, step = SIDES(replayable(backward), backward)](bool check) mutable {
    step(inputs, length);
    return check ? abs(inputs[0].grad()).sum().item<double>() : 0;
  };
}

Step scalar_chain(int length) {
  return gradient_step({variable(number(0.9)), variable(number(0.1)), number(0.5)}, length,
                       [](const Tensors& x, int steps) {
                         Tensor h = x[2];
                         for (int i = 0; i < steps; ++i) h = tanh(h * x[0] + x[1]);
                         return h;
                       });
}

/// What L-BFGS asks for in examples/ode_fit: the gradient of a loss through 100 Runge-Kutta steps, in f64.
Step ode_fit() {
  constexpr int kSteps = 100;
  constexpr double kStep = 0.1;
  const Tensor logarithms = variable(as_f64(floats({6}, 1, 0.3))), counts = as_f64(floats({kSteps + 1, 2}, 2) + 2);
  return gradient_step({logarithms, counts}, kSteps, [](const Tensors& x, int steps) {
    const Tensor p = exp(x[0]);
    const auto slope = [&](const Tensor& u) { return u * stack(Tensors{p[0] - p[1] * u[1], p[2] * u[0] - p[3]}); };
    Tensors path{p.slice(0, 4, 6)};
    for (int t = 0; t < steps; ++t) {
      const Tensor u = path.back();
      const Tensor k1 = slope(u), k2 = slope(u + kStep / 2 * k1), k3 = slope(u + kStep / 2 * k2);
      path.push_back(u + kStep / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + kStep * k3)));
    }
    return square(log(stack(path) / x[1])).mean();
  });
}

const bool added_scalars = add("scalar-chain", 33, [] { return scalar_chain(100); }) &&
                           add("tenfold/scalar-chain", 1, [] { return scalar_chain(1000); }) &&
                           add("ode-fit", 1, ode_fit);

}  // namespace
}  // namespace bench
