#pragma once

// Elementwise ops. They broadcast as NumPy does. Tensors meet in the wider dtype, and a plain number widens only an
// integer or boolean tensor, to its own kind.

#include <optional>

#include "../tensor.hpp"

namespace reel {

Tensor operator+(TensorOrNumber a, TensorOrNumber b);
Tensor operator-(TensorOrNumber a, TensorOrNumber b);
Tensor operator*(TensorOrNumber a, TensorOrNumber b);
/// True division: integers give f32.
Tensor operator/(TensorOrNumber a, TensorOrNumber b);
Tensor operator-(TensorArg x);

// Comparisons give boolean tensors.
Tensor operator==(TensorOrNumber a, TensorOrNumber b);
Tensor operator!=(TensorOrNumber a, TensorOrNumber b);
Tensor operator<(TensorOrNumber a, TensorOrNumber b);
Tensor operator<=(TensorOrNumber a, TensorOrNumber b);
Tensor operator>(TensorOrNumber a, TensorOrNumber b);
Tensor operator>=(TensorOrNumber a, TensorOrNumber b);
Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);

// And, or and not, of boolean tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator~(const Tensor& x);

Tensor abs(TensorArg x);
Tensor square(TensorArg x);
Tensor floor(TensorArg x);
Tensor exp(TensorArg x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(TensorArg x);
Tensor log(TensorArg x);
/// log(1 + x), accurate near 0.
Tensor log1p(TensorArg x);
Tensor sqrt(TensorArg x);
/// 1 / sqrt(x).
Tensor rsqrt(TensorArg x);
Tensor sin(TensorArg x);
Tensor cos(TensorArg x);
Tensor tanh(TensorArg x);
Tensor erf(TensorArg x);
/// Integers give integers, but f32 for a plain negative exponent.
Tensor pow(TensorOrNumber base, TensorOrNumber exponent);

/// NaN wins, and a tie shares the gradient.
Tensor maximum(TensorOrNumber a, TensorOrNumber b);
Tensor minimum(TensorOrNumber a, TensorOrNumber b);
/// minimum(maximum(x, low), high). On a bound, x has gradient 0.
Tensor clamp(TensorArg x, TensorOrNumber low, TensorOrNumber high);
/// An exact match, so that std::clamp is not chosen.
inline Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  return clamp(TensorArg(x), TensorOrNumber(low), TensorOrNumber(high));
}

struct ClampOptions {
  std::optional<core::Number> min = {};
  std::optional<core::Number> max = {};
};
/// With only one bound: `clamp(x, {.min = 0})`.
Tensor clamp(TensorArg x, const ClampOptions& bounds);

/// `a` where `condition` is true or nonzero, else `b`.
Tensor where(const Tensor& condition, TensorOrNumber a, TensorOrNumber b);
/// `x`, but `value` where `condition` is true or nonzero. The condition must broadcast to the shape of `x`.
Tensor masked_fill(TensorArg x, const Tensor& condition, core::Number value);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};
/// Whether |a - b| <= atol + rtol |b| everywhere. An infinity is close only to itself.
bool allclose(const Tensor& a, TensorOrNumber b, const AllcloseOptions& options = {});
bool allclose(const Tensor& a, TensorOrNumber b, double rtol, double atol = 1e-8);

}  // namespace reel
