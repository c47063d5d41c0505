#pragma once

// What the ops of this folder share. Each has kernels for its value and its gradient, and is also written in
// differentiable ops, which give it higher derivatives.

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../autograd/record.hpp"

namespace reel::tape {

/// A backward that differentiates `composite(inputs)`, for an op that saved every input.
template <class Composite>
void give_through(Backward& pass, Composite composite) {
  Tensors inputs, wanted;
  for (int i = 0; i < pass.input_count(); ++i) {
    // One input may be another, or depend on it. With a node of its own, each gets only its partial derivative.
    const Tensor input = pass.input(i);
    inputs.push_back(pass.wants(i) ? reshape(input, input.shape()) : input);
    if (pass.wants(i)) wanted.push_back(inputs.back());
  }
  const Tensors gradients = grad(composite(inputs), wanted, {.grad_outputs = {pass.grad()}, .create_graph = true});
  for (int i = 0, next = 0; i < pass.input_count(); ++i) {
    if (pass.wants(i)) pass.give(i, gradients[next++]);
  }
}

/// `x` as a kernel reads it, or absent if it is.
inline Tensor dense_as(const Tensor& x, DType dtype) { return x.defined() ? contiguous(x.to(dtype)) : x; }

inline void* data_or_null(const core::Array* x) { return x ? x->data() : nullptr; }
inline const core::Array* array_or_null(const Tensor& x) { return x.defined() ? &x.array() : nullptr; }

inline void require_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) core::fail("{}: the dropout probability must be from 0 to 1, got {}", op, p);
}

}  // namespace reel::tape
