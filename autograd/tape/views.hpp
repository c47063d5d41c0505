#pragma once

// Views on the tape. A view covers a window of its base, and its gradient is added into the same window of the base's.

#include "backward.hpp"
#include "record.hpp"

namespace reel::detail::tape {

/// Some elements of a whole, by their places in memory.
struct Window {
  Shape shape;
  core::Strides strides;
  int64_t offset = 0;
  /// How the whole must be laid out for those places to be right. Empty stands for row-major.
  core::Strides whole_strides = {};

  /// Where `part` lies in `whole`, whose memory it shares.
  static Window locate(const core::Array& part, const core::Array& whole);
  core::Array of(const core::Array& whole) const { return whole.view(shape, strides, offset); }
};

/// Up to two windows as a node's attributes, in only as many words as they have axes.
class StoredWindows {
 public:
  explicit StoredWindows(const Window& first) { add(first); }
  /// The second lies in the result of `base`, if that is given.
  StoredWindows(const Window& first, const Window& second, const Node* base = nullptr) : base_(base) {
    add(first);
    add(second);
  }
  Attributes attributes() const { return {this, offsetof(StoredWindows, words_) + count_ * sizeof(int64_t)}; }

  Window window(int number = 0) const;
  const Node* base() const { return base_; }

 private:
  void add(const Window& window);

  const Node* base_ = nullptr;
  int64_t words_[2 * (2 + 3 * backend::kMaxRank)];
  std::size_t count_ = 0;  ///< Last, since a node does not store it.
};

/// The tensor whose elements `x` is a view of, or `x` itself.
Tensor base_of(const Tensor& x);

/// `record` for an op whose result shares the elements of `x`.
Tensor record_view(const Op& op, core::Array&& result, const Tensor& x, Attributes attributes = {});

/// The view of `x` through a window that holds for its strides. `in_gradient` holds for those of its gradient.
Tensor slice_view(const Tensor& x, const Window& window, const Window& in_gradient);
inline Tensor slice_view(const Tensor& x, const Window& window) { return slice_view(x, window, window); }

/// The same for a leaf that is dense but not row-major, as its `grad` will be. `row_major` holds for that.
Tensor slice_permuted_leaf(const Tensor& x, const Window& window, const Window& row_major);

/// The same for the window that `cut(strides)` gives. The gradient of a tensor with gaps has none.
template <std::invocable<const core::Strides&> Cut>
Tensor slice_view(const Tensor& x, Cut cut) {
  Window window = cut(x.array().strides());
  if (x.array().is_contiguous() || !needs_grad(x)) return slice_view(x, window);
  const bool is_dense = x.array().is_dense();
  if (is_dense) window.whole_strides = x.array().strides();
  if (is_dense && !x.is_leaf()) return slice_view(x, window);
  const Window row_major = cut(core::row_major_strides(x.shape()));
  return is_dense ? slice_permuted_leaf(x, window, row_major) : slice_view(x, window, row_major);
}

/// `gradient` with a window's `whole_strides` and for the caller alone to change, which takes a copy only the first
/// time. So a loop over n windows costs what the windows do, and not n times the whole.
Tensor writable(Tensor gradient, const core::Strides& strides);

}  // namespace reel::detail::tape
