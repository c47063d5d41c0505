#pragma once

#include "../../autograd/tensor.hpp"
#include "../layers/layout.hpp"

namespace reel::nn {

/// Stacks sequences of shape (time, ...) into one batch, with `value` after the end of the shorter ones.
Tensor pad_sequence(const Tensors& sequences, Layout layout, detail::core::Number value = 0);

}  // namespace reel::nn
