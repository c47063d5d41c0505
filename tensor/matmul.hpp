#pragma once

// Matrix products of arrays of one float dtype on one device. Shapes are not checked.

#include "array.hpp"

namespace reel::detail::core {

struct MatmulOptions {
  bool transpose_a = false;  ///< Swaps the last two axes, without the cost of a view.
  bool transpose_b = false;
  const Array* bias = nullptr;  ///< Contiguous, one entry per column.
  bool accumulate = false;      ///< Adds to `out`.
  bool zero_absorbs = false;    ///< For gradients: a factor of 0 beats an infinite or NaN one.
};

/// The batch axes of `a` and `b` broadcast to those of `out`, which is contiguous. When both are matrices, `out` may
/// have any shape of the right count.
void matmul_into(const Array& out, const Array& a, const Array& b, const MatmulOptions& options = {});

}  // namespace reel::detail::core
