// Lesson 2: fitting a line by gradient descent.

#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

int main() {
  // Noisy samples of y = 2x - 1.
  const Tensor x = 4 * rand({60}) - 2;
  const Tensor y = 2 * x - 1 + 0.4 * randn({60});

  const Tensor slope = tensor(0.0, {.requires_grad = true});
  const Tensor offset = tensor(0.0, {.requires_grad = true});
  examples::Chart chart{.title = "Gradient descent moves the line to the data", .x_label = "x", .y_label = "y"};
  chart.series.push_back({"data", x.to_vector<double>(), y.to_vector<double>(), examples::Mark::dots});

  for (int step = 0; step <= 40; ++step) {
    // The scalars broadcast over the 60 samples, so the backward pass sums their gradients over them.
    const Tensor loss = square(slope * x + offset - y).mean();
    loss.backward();

    if (step == 0 || step == 2 || step == 6 || step == 40) {
      std::printf("step %2d: loss %.3f, y = %.3f x %+.3f\n", step, loss.item(), slope.item(), offset.item());
      const Tensor ends = slope * tensor({-2.0, 2.0}) + offset;
      chart.series.push_back({"step " + std::to_string(step), {-2, 2}, ends.to_vector<double>()});
    }

    // A small step against the gradient. The step is no part of the model, so it stays off the tape.
    const NoGrad guard;
    for (const Tensor& parameter : {slope, offset}) {
      parameter -= 0.1 * parameter.grad();
      parameter.zero_grad();  // Or the next backward pass would add to it.
    }
  }
  examples::write_file("line.svg", examples::to_svg(chart));

  // Least squares has a formula, which the descent should have found.
  const Tensor centred = x - x.mean();
  const Tensor best = (centred * y).sum() / square(centred).sum();
  std::printf("least squares:       y = %.3f x %+.3f\n", best.item(), (y.mean() - best * x.mean()).item());
  return allclose(slope, best, 1e-3) ? 0 : 1;
}
