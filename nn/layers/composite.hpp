#pragma once

// The ops of this folder have kernels for their value and their gradient. Each is also written as a composite of
// differentiable ops, which gives it higher derivatives.

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/ops/shape.hpp"

namespace reel::detail::tape {

/// The backward of an op whose result is empty.
inline void give_zeros(Backward& pass) {
  const core::Array& grad = pass.grad().array();
  for (int i = 0; i < pass.input_count(); ++i) {
    if (pass.wants(i)) pass.give(i, core::full(pass.input_shape(i), 0, grad.dtype(), grad.backend()));
  }
}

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

}  // namespace reel::detail::tape
