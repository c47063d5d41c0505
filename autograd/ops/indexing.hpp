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
/// i64, with a new last axis that is 1 at each label. By default there is a class for the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

struct TopkOptions {
  Axis axis = -1;
  bool largest = true;
};
/// The `k` largest, or smallest, entries along `axis`, best first. NaN is largest, and equals keep their order.
Topk topk(const Tensor& x, int64_t k, Axis axis = -1, bool largest = true);
template <std::same_as<TopkOptions> Options = TopkOptions>
Topk topk(const Tensor& x, int64_t k, const Options& options) {
  return topk(x, k, options.axis, options.largest);
}

namespace detail::tape {

/// Integer indices as contiguous i64, or an error from `op`.
Tensor as_indices(const char* op, const Tensor& index);
/// index_select with indices of any shape, which replaces `axis`. Errors name `op`, a string that lasts.
Tensor select_entries(const char* op, const Tensor& x, int axis, const Tensor& index);
/// For a contiguous index into `length` entries of `axis`: whether no later one on its line names the same entry.
Tensor is_last_write(const Tensor& index, int axis, int64_t length);

}  // namespace detail::tape
}  // namespace reel
