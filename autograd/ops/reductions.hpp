#pragma once

// Reductions over one axis, several, or by default all. With `keepdim` the reduced axes stay, with size 1.

#include "../tensor.hpp"

namespace reel {

/// Floats are added pairwise. Integers and booleans give i64.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// Integers and booleans give f32, so `mean(a == b)` is a share.
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The product. Its gradient is right where entries are 0.
Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The largest values, without their indices. NaN wins, and ties share the gradient equally.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The smallest values, by the same rules.
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The index of the first largest entry. Over several axes it counts through them in row-major order.
Tensor argmax(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The same for the first smallest entry.
Tensor argmin(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// The variance. By default the divisor is the count less 1.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdim = false, VarianceOptions options = {});
/// The root of `var`.
Tensor stddev(const Tensor& x, const Axes& axes = {}, bool keepdim = false, VarianceOptions options = {});
/// The Euclidean norm. Its gradient at 0 is 0.
Tensor norm(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// Whether any entry is true or nonzero.
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
/// Whether every entry is.
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdim = false);

/// Running sums.
Tensor cumsum(const Tensor& x, Axis axis);
/// Running products. The gradient is right where entries are 0.
Tensor cumprod(const Tensor& x, Axis axis);

/// exp(x) / sum(exp(x)) along `axis`. Equal infinities count as equal numbers, so a line of only -inf is uniform.
Tensor softmax(const Tensor& x, Axis axis = -1);
/// The logarithm of softmax, which never clips.
Tensor log_softmax(const Tensor& x, Axis axis = -1);
/// The same after casting to `dtype`.
Tensor log_softmax(const Tensor& x, Axis axis, DType dtype);

}  // namespace reel
