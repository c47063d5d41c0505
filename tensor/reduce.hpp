#pragma once

// Reductions and scans of arrays. Axes are not checked.

#include "array.hpp"

namespace reel::detail::core {

using backend::ReduceOp;

/// `shape` with the axes removed, or if `keepdim` of size 1.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim);
/// How many elements go into each result.
int64_t reduced_count(const Shape& shape, AxisSet axes);

/// Over no elements, a sum or norm is 0 and a product 1; the others need some. argmax and argmin take one axis or all.
/// A mean is a sum with a `divisor`.
Array reduce(ReduceOp op, const Array& x, AxisSet axes, bool keepdim, double divisor = 1);

struct ScanOptions {
  bool reverse = false;
  bool exclusive = false;
};

/// Running sums or products. Integers become i64.
Array scan(ReduceOp op, const Array& x, int axis, ScanOptions options = {});

}  // namespace reel::detail::core
