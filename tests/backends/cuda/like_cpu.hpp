#pragma once

// Runs a function and its backward on the GPU and on the CPU, and compares the two.

#include "../../support/checks.hpp"

namespace test {

using Function = std::function<Tensor(const Tensors&)>;

/// The result, and the gradient of each input that asks for one.
inline Tensors evaluate(const Function& f, Tensors inputs, Device on) {
  for (Tensor& input : inputs) input = input.detach().to(on).set_requires_grad(input.requires_grad());
  Tensors results{f(inputs)};
  if (!results[0].requires_grad()) return results;
  manual_seed(1);
  results[0].backward(rand(results[0].shape(), {results[0].dtype()}).to(on));
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) results.push_back(input.grad());
  }
  return results;
}

/// Within `tolerance` times the largest value.
inline void check_like_cpu(const Function& f, const Tensors& inputs, double tolerance = 0) {
  const Tensors expected = evaluate(f, inputs, Device::cpu()), actual = evaluate(f, inputs, device());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result (0) or gradient: ", i);
    const Tensor values = expected[i].detach().to(DType::f64);
    const double largest = where(isfinite(values), abs(values), 0).max().item();
    CHECK(actual[i].dtype() == expected[i].dtype());
    CHECK(close(actual[i], expected[i], 0, tolerance * largest));
  }
}

inline Tensor variable(const Shape& shape, DType dtype = DType::f32) { return randn(shape, {dtype, {}, true}); }
inline double rounding(DType dtype) { return dtype == DType::f32 ? 3e-6 : 1e-13; }

}  // namespace test
