#pragma once

// Elementwise ops. They broadcast as NumPy does. Tensors meet in the wider dtype, and a plain number widens only an
// integer or boolean tensor, to its own kind.

#include <optional>

#include "../tensor.hpp"

namespace reel {

/// The sum. Of booleans, their or.
Tensor operator+(TensorOrNumber a, TensorOrNumber b);
/// The difference.
Tensor operator-(TensorOrNumber a, TensorOrNumber b);
/// The product of matching elements; see `matmul` for that of matrices.
Tensor operator*(TensorOrNumber a, TensorOrNumber b);
/// True division: integers give f32.
Tensor operator/(TensorOrNumber a, TensorOrNumber b);
/// `remainder`.
Tensor operator%(TensorOrNumber a, TensorOrNumber b);
/// The negation.
Tensor operator-(TensorArg x);

/// Where a equals b. Like all comparisons it gives booleans, and false for NaN.
Tensor operator==(TensorOrNumber a, TensorOrNumber b);
/// Where a differs from b, or either is NaN.
Tensor operator!=(TensorOrNumber a, TensorOrNumber b);
/// Where a is below b.
Tensor operator<(TensorOrNumber a, TensorOrNumber b);
/// Where a is at most b.
Tensor operator<=(TensorOrNumber a, TensorOrNumber b);
/// Where a is above b.
Tensor operator>(TensorOrNumber a, TensorOrNumber b);
/// Where a is at least b.
Tensor operator>=(TensorOrNumber a, TensorOrNumber b);
/// Where x is NaN.
Tensor isnan(const Tensor& x);
/// Where x is infinite.
Tensor isinf(const Tensor& x);
/// Where x is neither NaN nor infinite.
Tensor isfinite(const Tensor& x);

/// Where both boolean tensors are true.
Tensor operator&(const Tensor& a, const Tensor& b);
/// Where either boolean tensor is true.
Tensor operator|(const Tensor& a, const Tensor& b);
/// Where a boolean tensor is false.
Tensor operator~(const Tensor& x);

/// The absolute value. Its gradient at 0 is 0.
Tensor abs(TensorArg x);
/// x times x.
Tensor square(TensorArg x);
/// The largest whole number up to x, as a float. Its gradient is 0.
Tensor floor(TensorArg x);
/// The smallest whole number from x up.
Tensor ceil(TensorArg x);
/// The nearest whole number; of two, the even one.
Tensor round(TensorArg x);
/// -1, 0 or 1. NaN stays NaN.
Tensor sign(TensorArg x);
/// What is left of a after whole multiples of b, with the sign of b. For integers, a b of 0 is an error.
Tensor remainder(TensorOrNumber a, TensorOrNumber b);
/// e to the power x.
Tensor exp(TensorArg x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(TensorArg x);
/// The natural logarithm: -inf at 0, and NaN below.
Tensor log(TensorArg x);
/// log(1 + x), accurate near 0.
Tensor log1p(TensorArg x);
/// The logarithm to base 2.
Tensor log2(TensorArg x);
/// The logarithm to base 10.
Tensor log10(TensorArg x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(TensorOrNumber a, TensorOrNumber b);
/// The logarithm of the gamma function's absolute value.
Tensor lgamma(TensorArg x);
/// The square root: NaN below 0.
Tensor sqrt(TensorArg x);
/// 1 / sqrt(x).
Tensor rsqrt(TensorArg x);
/// The sine, of radians.
Tensor sin(TensorArg x);
/// The cosine, of radians.
Tensor cos(TensorArg x);
/// The tangent, of radians.
Tensor tan(TensorArg x);
/// The inverse sine: NaN outside -1 to 1.
Tensor asin(TensorArg x);
/// The inverse cosine: NaN outside -1 to 1.
Tensor acos(TensorArg x);
/// The inverse tangent.
Tensor atan(TensorArg x);
/// The angle of the point (x, y), from -pi to pi. Its gradient at the origin is 0.
Tensor atan2(TensorOrNumber y, TensorOrNumber x);
/// The hyperbolic sine.
Tensor sinh(TensorArg x);
/// The hyperbolic cosine.
Tensor cosh(TensorArg x);
/// The hyperbolic tangent.
Tensor tanh(TensorArg x);
/// The error function.
Tensor erf(TensorArg x);
/// 1 - erf(x), which keeps its digits for a large x.
Tensor erfc(TensorArg x);
/// Integers give integers, but f32 for a plain negative exponent.
Tensor pow(TensorOrNumber base, TensorOrNumber exponent);

/// The larger one. NaN wins, and a tie shares the gradient.
Tensor maximum(TensorOrNumber a, TensorOrNumber b);
/// The smaller one, by the same rules.
Tensor minimum(TensorOrNumber a, TensorOrNumber b);
/// minimum(maximum(x, low), high). On a bound, x has gradient 0.
Tensor clamp(TensorArg x, TensorOrNumber low, TensorOrNumber high);
/// An exact match, so that std::clamp is not chosen.
inline Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  return clamp(TensorArg(x), TensorOrNumber(low), TensorOrNumber(high));
}

/// With only one bound: `clamp(x, {.min = 0})`.
Tensor clamp(TensorArg x, const ClampOptions& bounds);

/// a + weight (b - a).
Tensor lerp(TensorOrNumber a, TensorOrNumber b, TensorOrNumber weight);
/// Replaces NaN and the infinities, those by default with the dtype's largest and lowest numbers.
Tensor nan_to_num(TensorArg x, const NanToNumOptions& options = {});

/// `a` where `condition` is true or nonzero, else `b`.
Tensor where(const Tensor& condition, TensorOrNumber a, TensorOrNumber b);
/// `x`, but `value` where `condition` is true or nonzero. The condition must broadcast to the shape of `x`.
Tensor masked_fill(TensorArg x, const Tensor& condition, detail::core::Number value);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};
/// Whether |a - b| <= atol + rtol |b| everywhere. An infinity is close only to itself.
bool allclose(const Tensor& a, TensorOrNumber b, const AllcloseOptions& options = {});
bool allclose(const Tensor& a, TensorOrNumber b, double rtol, double atol = 1e-8);

}  // namespace reel
