#pragma once

// Ops that follow integer indices. An index out of range, a negative one included, is an error.

#include "../tensor.hpp"

namespace reel {

/// The entries of `axis` that the vector `index` lists.
Tensor index_select(const Tensor& x, Axis axis, const Tensor& index);
/// For axis 1, result[i, j] = x[i, index[i, j]]. `index` has the rank of `x`, and gives the result its shape.
Tensor gather(const Tensor& x, Axis axis, const Tensor& index);
/// A copy of `x` where, for axis 1, result[i, index[i, j]] += source[i, j].
Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& index, const Tensor& source);
/// The same, but it overwrites. Of repeated indices the last wins, and alone gets a gradient. A number is used for all.
Tensor scatter(const Tensor& x, Axis axis, const Tensor& index, TensorOrNumber source);
/// The indices of the true or nonzero elements in row-major order, as a matrix with a column for each axis.
/// As in PyTorch, it is the columns that are contiguous.
Tensor nonzero(const Tensor& x);
/// i64, with a new last axis that is 1 at each label. By default there is a class for the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

namespace detail::tape {

/// Integer indices as contiguous i64, or an error from `op`.
Tensor as_indices(const char* op, const Tensor& index);
/// index_select with indices of any shape, which replaces `axis`. Errors name `op`, a string that lasts.
Tensor select_entries(const char* op, const Tensor& x, int axis, const Tensor& index);
/// For a contiguous index into `length` entries of `axis`: whether no later one on its line names the same entry.
Tensor is_last_write(const Tensor& index, int axis, int64_t length);

}  // namespace detail::tape
}  // namespace reel
