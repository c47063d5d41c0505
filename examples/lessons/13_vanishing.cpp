// Lesson 13: vanishing and exploding gradients.

#include <cmath>
#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

constexpr int kDepth = 20, kWidth = 64;

Tensor with_sigmoid(const Tensor& h, const Tensor& w) { return nn::sigmoid(matmul(h, w)); }
Tensor with_relu(const Tensor& h, const Tensor& w) { return nn::relu(matmul(h, w)); }
Tensor with_shortcut(const Tensor& h, const Tensor& w) { return h + nn::sigmoid(matmul(h, w)); }

// Sends a gradient back through a new network, whose weights have the variance gain / width.
// Returns how large it is at the input, compared with the output.
double follow(const char* name, Tensor (*layer)(const Tensor&, const Tensor&), double gain, examples::Chart& chart) {
  Tensors values{randn({32, kWidth}, {.requires_grad = true})};
  for (int depth = 0; depth < kDepth; ++depth) {
    values.push_back(layer(values.back(), std::sqrt(gain / kWidth) * randn({kWidth, kWidth})));
  }
  // Unlike backward(), grad() also gives the gradients of tensors that are no leaves.
  const Tensor upstream = randn({32, kWidth});
  const Tensors grads = grad((values.back() * upstream).sum(), values);

  examples::Series curve{name};
  for (int depth = 0; depth <= kDepth; ++depth) {
    curve.x.push_back(depth);
    curve.y.push_back((norm(grads[depth]) / norm(upstream)).item());
  }
  chart.series.push_back(curve);
  const double left = curve.y.front();
  std::printf("%-17s %.2f times per layer, %.0e at the input\n", name, std::pow(left, 1.0 / kDepth), left);
  return left;
}

}  // namespace

int main() {
  examples::Chart chart{.title = "The gradient on its way back, from right to left",
                        .x_label = "layer",
                        .y_label = "size of the gradient",
                        .log_y = true};
  const double vanished = follow("sigmoid", with_sigmoid, 1, chart);
  // A ReLU stops half of the gradient's entries, and a gain of 2 makes up for that.
  const double kept = follow("ReLU, gain 2", with_relu, 2, chart);
  const double exploded = follow("ReLU, gain 8", with_relu, 8, chart);
  const double bypassed = follow("sigmoid, shortcut", with_shortcut, 1, chart);
  examples::write_file("vanishing.svg", examples::to_svg(chart));

  const auto healthy = [](double size) { return size > 0.1 && size < 10; };
  return vanished < 1e-10 && exploded > 1e4 && healthy(kept) && healthy(bypassed) ? 0 : 1;
}
