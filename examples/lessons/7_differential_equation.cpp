// Lesson 7: second derivatives. A network learns a damped spring's motion from its equation alone:
//   u'' + 0.4 u' + 4 u = 0,   u(0) = 1,   u'(0) = 0.

#include <cmath>
#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// Each u[i] depends only on t[i], so the gradient of the sum holds du/dt at every time.
// With create_graph the backward pass itself goes on the tape, so its result can be differentiated again.
Tensor derivative(const Tensor& u, const Tensor& t) { return grad(u.sum(), {t}, {.create_graph = true})[0]; }

}  // namespace

int main() {
  // tanh, since the second derivative of a ReLU is zero.
  const nn::Sequential net{nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(), nn::Linear(32, 1)};
  const auto position = [&](const Tensor& t) { return net(t - 2.5); };
  const Tensor t = linspace(0, 5, 64).reshape({64, 1}).set_requires_grad();

  constexpr int kSteps = 1500;
  optim::Adam optimizer(net.parameters());
  for (int step = 0; step <= kSteps; ++step) {
    const Tensor u = position(t), velocity = derivative(u, t), acceleration = derivative(velocity, t);
    const Tensor residual = acceleration + 0.4 * velocity + 4 * u;
    const Tensor loss = square(residual).mean() + (square(u[0] - 1) + square(velocity[0])).sum();

    // The loss holds second derivatives, so its gradient for the weights is a third.
    optimizer.zero_grad();
    loss.backward();
    optimizer.set_lr(0.01 * (1.01 - 1.0 * step / kSteps));
    optimizer.step();
    if (step % 500 == 0) std::printf("step %4d: loss %.1e\n", step, loss.item());
  }

  const NoGrad guard;
  const double frequency = std::sqrt(4 - 0.2 * 0.2);
  const Tensor exact = exp(-0.2 * t) * (cos(frequency * t) + 0.2 / frequency * sin(frequency * t));
  const double error = abs(position(t) - exact).max().item();
  std::printf("largest difference from the exact solution: %.4f\n", error);

  const std::vector<double> times = t.to_vector<double>();
  examples::write_file("spring.svg",
                       examples::to_svg({
                           .title = "u'' + 0.4 u' + 4 u = 0",
                           .x_label = "time t",
                           .y_label = "position u",
                           .series = {{"exact", times, exact.to_vector<double>()},
                                      {"network", times, position(t).to_vector<double>(), examples::Mark::dots}},
                       }));
  return error < 0.05 ? 0 : 1;
}
