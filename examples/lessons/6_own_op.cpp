// Lesson 6: your own op, with a bug that gradcheck finds.

#include <iostream>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// The "snake" activation, x + sin(x)^2.
Tensor snake(const Tensors& in) { return in[0] + square(sin(in[0])); }

// A backward gets the gradient of the op's result, and returns that of each input.
Tensors first_try(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
  return {grad * (1 + sin(in[0]) * cos(in[0]))};
}
Tensors second_try(const Tensors& in, const Tensor& /*out*/, const Tensor& /*grad*/) {
  return {1 + 2 * sin(in[0]) * cos(in[0])};
}
Tensors third_try(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
  return {grad * (1 + 2 * sin(in[0]) * cos(in[0]))};
}

}  // namespace

int main() {
  const Tensor x = randn({4, 3}), labels = tensor({0, 1, 1, 0});
  const Tensor w1 = randn({3, 5}, {.requires_grad = true}).set_name("w1");
  const Tensor w2 = randn({5, 2}, {.requires_grad = true}).set_name("w2");

  std::vector<GradcheckReport> reports;
  for (const auto backward : {first_try, second_try, third_try}) {
    const CustomOp activation = custom_op("snake", snake, backward);
    const auto loss = [&](const Tensor& first, const Tensor& second) {
      return nn::cross_entropy(matmul(activation({matmul(x, first)}), second), labels);
    };
    if (reports.empty()) {
      std::cout << tape_table(loss(w1, w2));
      examples::write_file("own_op.dot", tape_dot(loss(w1, w2)));
    }
    // It nudges the weights, and compares how the loss moves with what the backward pass claims.
    std::cout << '\n' << reports.emplace_back(gradcheck(loss, {w1, w2})) << '\n';
  }
  return reports[0].culprit == "snake" && reports[1].culprit == "snake" && reports[2] ? 0 : 1;
}
