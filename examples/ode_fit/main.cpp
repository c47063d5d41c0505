// Gradients through a solver. L-BFGS finds the rates and the start of the Lotka-Volterra equations from noisy counts:
//   prey' = a prey - b prey predators,   predators' = c prey predators - d predators.

#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

constexpr int kSteps = 100;
constexpr double kStep = 0.1, kNoise = 0.05;

Tensor slope(const Tensor& u, const Tensor& p) { return u * stack({p[0] - p[1] * u[1], p[2] * u[0] - p[3]}); }

// Both populations at each time, by the Runge-Kutta method of order 4. `p` holds a, b, c, d and the two first values.
Tensor solve(const Tensor& p, int steps) {
  const Tensor u = zeros({steps + 1, 2}, {p.dtype()});
  u[0] = p.slice(0, 4, 6);
  for (int t = 0; t < steps; ++t) {
    const Tensor k1 = slope(u[t], p);
    const Tensor k2 = slope(u[t] + kStep / 2 * k1, p);
    const Tensor k3 = slope(u[t] + kStep / 2 * k2, p);
    const Tensor k4 = slope(u[t] + kStep * k3, p);
    // The tape records this write, so gradients flow back through every row.
    u[t + 1] = u[t] + kStep / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
  }
  return u;
}

}  // namespace

int main() {
  manual_seed(0);
  const Tensor truth = tensor({1.5, 1.0, 0.75, 2.0, 1.0, 1.0}, {DType::f64});
  const Tensor counts = solve(truth, kSteps) * exp(kNoise * randn({kSteps + 1, 2}, {DType::f64}));

  // Fitting the logarithms keeps all six positive. Each starts as 1.
  const Tensor logarithms = zeros({6}, {.dtype = DType::f64, .requires_grad = true});
  // Over several cycles, a wrong period is a local minimum. So the fit begins with less than one.
  for (const int steps : {kSteps / 4, kSteps / 2, kSteps}) {
    const auto loss = [&] { return square(log(solve(exp(logarithms), steps) / counts.slice(0, 0, steps + 1))).mean(); };
    optim::LBFGS optimizer({logarithms}, {.max_iter = 100});
    const double before = optimizer.step(loss).item();
    std::printf("first %3d steps: loss %.4f -> %.4f\n", steps, before, loss().item());
  }

  const Tensor fitted = exp(logarithms).detach();
  for (int i = 0; const char* name : {"a", "b", "c", "d", "prey", "predators"}) {
    std::printf("%-9s %.3f, truly %.3f\n", name, fitted[i].item(), truth[i].item());
    ++i;
  }

  const std::vector<double> times = linspace(0, kSteps * kStep, kSteps + 1).to_vector<double>();
  const Tensor curves = solve(fitted, kSteps).T(), dots = counts.T();
  examples::write_file("ode_fit.svg",
                       examples::to_svg({
                           .title = "Lotka-Volterra, fitted by L-BFGS",
                           .x_label = "time",
                           .y_label = "population",
                           .series = {{"prey", times, dots[0].to_vector<double>(), examples::Mark::dots},
                                      {"predators", times, dots[1].to_vector<double>(), examples::Mark::dots},
                                      {"fitted prey", times, curves[0].to_vector<double>()},
                                      {"fitted predators", times, curves[1].to_vector<double>()}},
                       }));
  return abs(fitted / truth - 1).max().item() < 0.05 ? 0 : 1;
}
