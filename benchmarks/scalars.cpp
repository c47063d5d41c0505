// Long tapes of tiny ops, with no optimizer. The two libraries spell these alike.

#include "both_sides.hpp"

namespace bench {
namespace {

#ifndef BENCH_TORCH
using namespace reel;
#endif

Tensor number(double value) { return floats({}, 0, 0) + value; }

/// The backward pass of `loss()`. The check is the size of the first leaf's gradient.
template <class Loss>
Step gradient_step(const Tensors& leaves, const Loss& loss) {
  return [=](bool check) {
    for (const Tensor& leaf : leaves) clear_gradient(leaf);
    loss().backward();
    return check ? abs(leaves[0].grad()).sum().item<double>() : 0;
  };
}

Step scalar_chain(int length) {
  const Tensor a = variable(number(0.9)), b = variable(number(0.1)), start = number(0.5);
  return gradient_step({a, b}, [=] {
    Tensor h = start;
    for (int i = 0; i < length; ++i) h = tanh(h * a + b);
    return h;
  });
}

/// What L-BFGS asks for in examples/ode_fit: the gradient of a loss through 100 Runge-Kutta steps, in f64.
Step ode_fit() {
  constexpr int kSteps = 100;
  constexpr double kStep = 0.1;
  const Tensor logarithms = variable(as_f64(floats({6}, 1, 0.3))), counts = as_f64(floats({kSteps + 1, 2}, 2) + 2);
  return gradient_step({logarithms}, [=] {
    const Tensor p = exp(logarithms);
    const auto slope = [&](const Tensor& u) { return u * stack(Tensors{p[0] - p[1] * u[1], p[2] * u[0] - p[3]}); };
    Tensors path{p.slice(0, 4, 6)};
    for (int t = 0; t < kSteps; ++t) {
      const Tensor u = path.back();
      const Tensor k1 = slope(u), k2 = slope(u + kStep / 2 * k1), k3 = slope(u + kStep / 2 * k2);
      path.push_back(u + kStep / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + kStep * k3)));
    }
    return square(log(stack(path) / counts)).mean();
  });
}

const bool added_scalars = add("scalar-chain", 30, [] { return scalar_chain(100); }) &&
                           add("tenfold/scalar-chain", 1, [] { return scalar_chain(1000); }) &&
                           add("ode-fit", 1, ode_fit);

}  // namespace
}  // namespace bench
