#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>

#include "dtype.hpp"

namespace reel::detail::backend {

/// One number as a formula's value type: CUDA's for every dtype, and the CPU's for integers. Unlike a bare float, it
/// does not turn `0.5 * x` into a double.
template <class T>
struct Scalar {
  static constexpr double kSmallestNormal = sizeof(T) == 4 ? FLT_MIN : DBL_MIN;
  T value;

  Scalar() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  REEL_INLINE Scalar(Number number) : value(static_cast<T>(number)) {}

  // Integers wrap around, which signed types do not promise.
  using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::remove_cv<T>>::type;
  REEL_INLINE Wrapping wrapping() const { return static_cast<Wrapping>(value); }

  friend REEL_INLINE Scalar operator+(Scalar a, Scalar b) { return a.wrapping() + b.wrapping(); }
  friend REEL_INLINE Scalar operator-(Scalar a, Scalar b) { return a.wrapping() - b.wrapping(); }
  friend REEL_INLINE Scalar operator*(Scalar a, Scalar b) { return a.wrapping() * b.wrapping(); }
  friend REEL_INLINE Scalar operator/(Scalar a, Scalar b) { return a.value / b.value; }
  friend REEL_INLINE Scalar operator-(Scalar a) { return -a.wrapping(); }
  friend REEL_INLINE bool operator==(Scalar a, Scalar b) { return a.value == b.value; }
  friend REEL_INLINE bool operator<(Scalar a, Scalar b) { return a.value < b.value; }
  friend REEL_INLINE bool operator<=(Scalar a, Scalar b) { return a.value <= b.value; }
  friend REEL_INLINE bool operator>(Scalar a, Scalar b) { return a.value > b.value; }
  friend REEL_INLINE bool operator>=(Scalar a, Scalar b) { return a.value >= b.value; }

  friend REEL_INLINE Scalar select(bool condition, Scalar a, Scalar b) { return condition ? a.value : b.value; }
  friend REEL_INLINE bool isnan(Scalar x) { return x.value != x.value; }
  friend REEL_INLINE Scalar abs(Scalar x) { return x <= 0 ? 0 - x : x; }
  friend REEL_INLINE Scalar fma(Scalar a, Scalar b, Scalar c) { return std::fma(a.value, b.value, c.value); }
  friend REEL_INLINE Scalar floor(Scalar x) { return std::floor(x.value); }
  friend REEL_INLINE Scalar sqrt(Scalar x) { return std::sqrt(x.value); }
  friend REEL_INLINE Scalar exp(Scalar x) { return std::exp(x.value); }
  friend REEL_INLINE Scalar expm1(Scalar x) { return std::expm1(x.value); }
  friend REEL_INLINE Scalar log(Scalar x) { return std::log(x.value); }
  friend REEL_INLINE Scalar log1p(Scalar x) { return std::log1p(x.value); }
  friend REEL_INLINE Scalar pow(Scalar a, Scalar b) { return std::pow(a.value, b.value); }
  friend REEL_INLINE Scalar sin(Scalar x) { return std::sin(x.value); }
  friend REEL_INLINE Scalar cos(Scalar x) { return std::cos(x.value); }
  friend REEL_INLINE Scalar tanh(Scalar x) { return std::tanh(x.value); }
  friend REEL_INLINE Scalar erf(Scalar x) { return std::erf(x.value); }
  friend REEL_INLINE Scalar erfc(Scalar x) { return std::erfc(x.value); }
};

}  // namespace reel::detail::backend

namespace reel::detail::formula {

/// Whether a comparison holds in any lane, for a Scalar's one lane.
REEL_INLINE bool any(bool condition) { return condition; }

}  // namespace reel::detail::formula
