#pragma once

// Work on all parameters of a model at once.

#include "module.hpp"

namespace reel::nn {

/// target += rate (source - target), off the tape, for target networks and moving averages. Float buffers move in the
/// same way, and the others are copied. Both modules need the same names and shapes, or nothing changes.
void move_toward(const Module& target, const Module& source, double rate);
void move_toward(const Tensors& target, const Tensors& source, double rate);

/// All elements in one vector, through which gradients flow.
Tensor parameters_to_vector(const Tensors& parameters);
/// Copies such a vector back, off the tape.
void vector_to_parameters(const Tensor& vector, const Tensors& parameters);

}  // namespace reel::nn
