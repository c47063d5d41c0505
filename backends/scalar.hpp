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
  friend REEL_INLINE Scalar log2(Scalar x) { return std::log2(x.value); }
  friend REEL_INLINE Scalar log10(Scalar x) { return std::log10(x.value); }
  friend REEL_INLINE Scalar log1p(Scalar x) { return std::log1p(x.value); }
  friend REEL_INLINE Scalar pow(Scalar a, Scalar b) { return std::pow(a.value, b.value); }
  friend REEL_INLINE Scalar sin(Scalar x) { return std::sin(x.value); }
  friend REEL_INLINE Scalar cos(Scalar x) { return std::cos(x.value); }
  friend REEL_INLINE Scalar tanh(Scalar x) { return std::tanh(x.value); }
  friend REEL_INLINE Scalar tan(Scalar x) { return std::tan(x.value); }
  friend REEL_INLINE Scalar asin(Scalar x) { return std::asin(x.value); }
  friend REEL_INLINE Scalar acos(Scalar x) { return std::acos(x.value); }
  friend REEL_INLINE Scalar atan(Scalar x) { return std::atan(x.value); }
  friend REEL_INLINE Scalar sinh(Scalar x) { return std::sinh(x.value); }
  friend REEL_INLINE Scalar cosh(Scalar x) { return std::cosh(x.value); }
  friend REEL_INLINE Scalar lgamma(Scalar x) { return std::lgamma(x.value); }
  friend REEL_INLINE Scalar atan2(Scalar y, Scalar x) { return std::atan2(y.value, x.value); }
  friend REEL_INLINE Scalar round(Scalar x) { return std::rint(x.value); }
  /// a less a whole multiple of b, exactly, and smaller than b in size. It may have either sign.
  friend REEL_INLINE Scalar residue(Scalar a, Scalar b) {
    if constexpr (std::is_integral_v<T>) {
      return b.value == 0 || (std::is_signed_v<T> && b == -1) ? T{0} : static_cast<T>(a.value % b.value);
    } else {
      return std::fmod(a.value, b.value);
    }
  }
  friend REEL_INLINE Scalar erf(Scalar x) { return std::erf(x.value); }
  friend REEL_INLINE Scalar erfc(Scalar x) { return std::erfc(x.value); }
};

}  // namespace reel::detail::backend

namespace reel::detail::formula {

/// Whether a comparison holds in any lane, for a Scalar's one lane.
REEL_INLINE bool any(bool condition) { return condition; }

}  // namespace reel::detail::formula
