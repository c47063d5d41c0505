#pragma once

// For speed only: when a buffer that nobody else can see may be overwritten, in place of allocating another.

#include "backward.hpp"

namespace reel::detail::tape {

/// Whether `x` may be overwritten without anyone seeing. A view may be, once it alone holds its base.
inline bool is_exclusive(const Tensor& x) {
  const State& state = x.state();
  const State* base = state.history.base();
  return state.unshared() && (!base || (base->unshared() && !(base->node && base->node->is_leaf()))) &&
         state.array.is_exclusive(base && &base->array.storage() == &state.array.storage() ? 2 : 1);
}

/// Whether a backward may overwrite the gradient that it was given.
inline bool owns_grad(const Backward& pass) { return !pass.builds_graph() && is_exclusive(pass.grad()); }

/// The gradient that a wanted input has so far, if a kernel may add to it directly: contiguous, in the result's dtype.
const core::Array* accumulator(Backward& pass, int input);
/// Gives an input the product of two matrices, which is added to its gradient in place if it can be. A factor
/// of 0 beats an infinite or NaN one.
void give_product(Backward& pass, int input, const core::Array& a, const core::Array& b, bool transpose_a);

}  // namespace reel::detail::tape
