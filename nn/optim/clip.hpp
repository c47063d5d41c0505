#pragma once

// Gradient clipping. It never waits for a GPU, and skips the parameters that have no gradient.

#include "../../autograd/tensor.hpp"

namespace reel::nn {

/// Scales all gradients by one factor, so that their joint Euclidean norm is at most `max_norm`. Returns the norm that
/// they had.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm);
/// Clamps each element of each gradient to [-limit, limit].
void clip_grad_value_(const Tensors& parameters, double limit);

}  // namespace reel::nn
