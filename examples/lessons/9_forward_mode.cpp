// Lesson 9: forward against reverse mode. One finds a Jacobian column by column, and the other row by row.

#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// Forward mode needs no tape: each value carries how fast it changes as the input moves in one direction.
struct Dual {
  Tensor value, change;
};
Dual operator*(const Dual& a, const Dual& b) { return {a.value * b.value, a.change * b.value + a.value * b.change}; }
Dual sin(const Dual& a) { return {sin(a.value), cos(a.value) * a.change}; }
Dual matmul(const Tensor& constant, const Dual& a) { return {matmul(constant, a.value), matmul(constant, a.change)}; }

// It has an input for each column of w, and an output for each row.
template <class Vector>
Vector f(const Tensor& w, const Vector& x) {
  const Vector h = matmul(w, x);
  return h * sin(h);
}

// A pass moves one input, and finds how all outputs follow.
Tensors columns_by_forward_mode(const Tensor& w, const Tensor& x) {
  Tensors columns;
  for (const Tensor& direction : unbind(eye(x.numel()))) columns.push_back(f(w, Dual{x, direction}).change);
  return columns;
}

// A pass starts from one output, and finds how it depends on all inputs.
Tensors rows_by_reverse_mode(const Tensor& w, const Tensor& x) {
  const Tensor leaf = x.clone().set_requires_grad();
  Tensors rows;
  for (const Tensor& output : unbind(f(w, leaf))) rows.push_back(grad(output, {leaf}, {.retain_graph = true})[0]);
  return rows;
}

}  // namespace

int main() {
  set_default_dtype(DType::f64);
  examples::Series forward{"forward mode"}, reverse{"reverse mode"};
  bool agree = true;
  std::printf("inputs  outputs  forward passes  reverse passes\n");
  for (int inputs = 1; inputs <= 16; ++inputs) {
    constexpr int kOutputs = 4;
    const Tensor w = randn({kOutputs, inputs}), x = randn({inputs});
    const Tensors columns = columns_by_forward_mode(w, x), rows = rows_by_reverse_mode(w, x);
    agree = agree && allclose(stack(columns, 1), stack(rows, 0));
    if (inputs == 1 || inputs == 4 || inputs == 16) {
      std::printf("%6d %8d %15zu %15zu\n", inputs, kOutputs, columns.size(), rows.size());
    }
    forward.x.push_back(inputs);
    forward.y.push_back(static_cast<double>(columns.size()));
    reverse.y.push_back(static_cast<double>(rows.size()));
  }
  std::printf("the Jacobians %s\n", agree ? "agree" : "differ");

  reverse.x = forward.x;
  examples::write_file("modes.svg", examples::to_svg({.title = "The cost of a Jacobian with 4 outputs",
                                                      .x_label = "inputs",
                                                      .y_label = "passes",
                                                      .series = {forward, reverse}}));
  return agree ? 0 : 1;
}
