#pragma once

// Ops that depend on the order of values. NaN is largest, and equals keep their order.

#include "../tensor.hpp"

namespace reel {

struct TopkOptions {
  Axis axis = -1;
  bool largest = true;
};
/// The `k` largest, or smallest, entries along `axis`, best first.
Topk topk(const Tensor& x, int64_t k, Axis axis = -1, bool largest = true);
template <std::same_as<TopkOptions> Options = TopkOptions>
Topk topk(const Tensor& x, int64_t k, const Options& options) {
  return topk(x, k, options.axis, options.largest);
}

/// All entries along `axis` in order, and where each came from: `auto [values, indices] = sort(x);`.
Topk sort(const Tensor& x, Axis axis = -1, bool descending = false);
/// Only those indices.
Tensor argsort(const Tensor& x, Axis axis = -1, bool descending = false);

struct SearchsortedOptions {
  /// Puts a value after the entries that equal it, and not before them.
  bool right = false;
};
/// Where each value would go in a sorted vector, or, with the same leading axes, in its own row of `sorted`.
Tensor searchsorted(const Tensor& sorted, TensorOrNumber values, SearchsortedOptions options = {});

}  // namespace reel
