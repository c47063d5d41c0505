#pragma once

// Ops that rearrange elements. Those called views share the elements of their input.

#include <vector>

#include "subscript.hpp"

namespace reel {

/// A view if the strides allow it, else a copy. One size may be -1.
[[nodiscard]] Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `first` to `last`, as `reshape` does.
[[nodiscard]] Tensor flatten(const Tensor& x, Axis first = 0, Axis last = -1);
/// A view without those of `axes` that have size 1.
[[nodiscard]] Tensor squeeze(const Tensor& x, const Axes& axes = {});
/// A view with a new axis of size 1.
[[nodiscard]] Tensor unsqueeze(const Tensor& x, Axis axis);
/// A view with two axes swapped.
[[nodiscard]] Tensor transpose(const Tensor& x, Axis a, Axis b);
/// A view whose axis i is axis order[i] of `x`.
[[nodiscard]] Tensor permute(const Tensor& x, const Axes& order);
/// A view that repeats the axes of size 1. A size of -1 keeps the old one.
[[nodiscard]] Tensor expand(const Tensor& x, const Shape& shape);
/// A view, with Python's rules: negative bounds count from the end, and all are clipped. The step is positive.
[[nodiscard]] Tensor slice(const Tensor& x, Axis axis, int64_t start, int64_t stop, int64_t step = 1);
/// A view of one entry of `axis`, without that axis.
[[nodiscard]] Tensor select_index(const Tensor& x, Axis axis, int64_t position);
/// Views of `size` entries each; the last may be shorter.
[[nodiscard]] Tensors split(const Tensor& x, int64_t size, Axis axis = 0);
/// Views of the given sizes, which must add up to that of the axis.
[[nodiscard]] Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, Axis axis = 0);
/// Views of each entry of `axis`, without that axis.
[[nodiscard]] Tensors unbind(const Tensor& x, Axis axis = 0);
/// A view of a diagonal of two axes, which becomes the last axis. A positive `offset` lies above the main one.
[[nodiscard]] Tensor diagonal(const Tensor& x, int64_t offset = 0, Axis rows = 0, Axis columns = 1);
/// Views of vectors as the axes of a grid: in result i, axis i runs through vector i.
[[nodiscard]] Tensors meshgrid(const Tensors& vectors);
/// `x` if it is row-major with no gaps, else such a copy.
[[nodiscard]] Tensor contiguous(const Tensor& x);

/// A copy with the entries of these axes in reverse order.
[[nodiscard]] Tensor flip(const Tensor& x, const Axes& axes);
/// Moves the entries of `axis` on by `shift` places, and those that fall off the end to the front.
[[nodiscard]] Tensor roll(const Tensor& x, int64_t shift, Axis axis);
/// Whole copies of `x` side by side, `counts` of them along its last axes.
[[nodiscard]] Tensor tile(const Tensor& x, const Shape& counts);
/// Each entry of `axis`, `count` times in a row.
[[nodiscard]] Tensor repeat_interleave(const Tensor& x, int64_t count, Axis axis);
/// Of a vector, the matrix with it on a diagonal. Of a matrix, a copy of that diagonal.
[[nodiscard]] Tensor diag(const Tensor& x, int64_t offset = 0);
/// The sum of a matrix's diagonal.
[[nodiscard]] Tensor trace(const Tensor& x);
/// Each entry of `axis` less the one before it, `order` times over.
[[nodiscard]] Tensor diff(const Tensor& x, int64_t order = 1, Axis axis = -1);

/// Joins tensors along an existing axis.
[[nodiscard]] Tensor cat(const Tensors& tensors, Axis axis = 0);
/// Joins tensors of one shape along a new axis.
[[nodiscard]] Tensor stack(const Tensors& tensors, Axis axis = 0);
/// `amounts` is {before, after} for the last axis, then for the one before it, and so on. A negative amount crops.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, detail::core::Number value = 0);
/// Zeroes the last two axes above a diagonal. A positive `diagonal` lies above the main one.
[[nodiscard]] Tensor tril(const Tensor& x, int64_t diagonal = 0);
/// The same for what lies below it.
[[nodiscard]] Tensor triu(const Tensor& x, int64_t diagonal = 0);

}  // namespace reel
