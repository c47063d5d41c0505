#pragma once

// A reduction combines the `term` of each element, in any order, starting from `identity`.

#include <type_traits>

#include "../calls.hpp"
#include "../scalar.hpp"
#include "arithmetic.hpp"

namespace reel::detail::formula {

template <class T>
inline constexpr T kHighest = backend::convert<T>(kInfinity);
template <class T>
inline constexpr T kLowest = backend::convert<T>(-kInfinity);

template <class T>
using SumType = std::conditional_t<std::is_floating_point_v<T>, T, int64_t>;

struct SumFold {
  template <class T>
  using Accumulator = SumType<T>;
  template <class T>
  static constexpr T identity = 0;
  REEL_FORMULA term(V x) { return x; }
  REEL_FORMULA combine(V a, V b) { return a + b; }
};

/// In f32 the roundings of factors near 1 all lean one way.
struct ProdFold : SumFold {
  template <class T>
  using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
  template <class T>
  static constexpr T identity = 1;
  REEL_FORMULA combine(V a, V b) { return a * b; }
};

/// For `squares` and `norm`.
struct SquaresFold : SumFold {
  template <class T>
  using Accumulator = double;
  REEL_FORMULA term(V x) { return x * x; }
};

struct MaxFold {
  template <class T>
  using Accumulator = T;
  template <class T>
  static constexpr T identity = kLowest<T>;
  REEL_FORMULA term(V x) { return x; }
  REEL_FORMULA combine(V a, V b) { return Maximum::value(a, b); }
  /// Whether `a` comes strictly before `b` for argmax and topk.
  template <class T>
  REEL_INLINE static bool beats(T a, T b) {
    return (a > b) | ((a != a) & (b == b));
  }
};

struct MinFold : MaxFold {
  template <class T>
  static constexpr T identity = kHighest<T>;
  REEL_FORMULA combine(V a, V b) { return Minimum::value(a, b); }
  template <class T>
  REEL_INLINE static bool beats(T a, T b) {
    return (a < b) | ((a != a) & (b == b));
  }
};

// Totals that cannot leave the range of floats. A GPU always uses them, since it waits for memory anyway. The CPU goes
// over a line again with one if its plain result is doubtful. Each has `none()`, `of(x)`, `+` and `result(call)`.

/// A sum, and the sum of the terms shrunk, for when the first overflows.
template <class T>
struct SafeSum {
  static constexpr T kShrink = 0x1p-64;
  T plain, shrunk;

  REEL_INLINE static SafeSum none() { return {0, 0}; }
  REEL_INLINE static SafeSum of(T x) { return {x, x * kShrink}; }
  friend REEL_INLINE SafeSum operator+(SafeSum a, SafeSum b) { return {a.plain + b.plain, a.shrunk + b.shrunk}; }
  REEL_INLINE T result(const backend::ReduceCall& call) const {
    const auto divisor = static_cast<T>(call.divisor);
    return plain - plain == 0 ? plain / divisor : shrunk / divisor / kShrink;
  }
};

/// Squares in three units, as in Blue's algorithm. Those of an f32 always fit the first.
template <class T>
struct SafeSquares {
  static constexpr double kUnit = 0x1p600, kLeast = 0x1p-900;
  double plain, shrunk, grown;

  REEL_INLINE static SafeSquares none() { return {0, 0, 0}; }
  REEL_INLINE static SafeSquares of(double x) {
    if constexpr (sizeof(T) == 4) return {x * x, 0, 0};
    return {x * x, x / kUnit * (x / kUnit), x * kUnit * (x * kUnit)};
  }
  friend REEL_INLINE SafeSquares operator+(SafeSquares a, SafeSquares b) {
    if constexpr (sizeof(T) == 4) return {a.plain + b.plain, 0, 0};
    return {a.plain + b.plain, a.shrunk + b.shrunk, a.grown + b.grown};
  }
  REEL_INLINE double result(const backend::ReduceCall& call) const {
    const bool large = sizeof(T) == 8 && plain == kInfinity, small = sizeof(T) == 8 && plain < kLeast;
    const double mean = (large ? shrunk : (small ? grown : plain)) / call.divisor;
    const double unit = large ? kUnit : (small ? 1 / kUnit : 1);
    return call.op == backend::ReduceOp::norm ? __builtin_sqrt(mean) * unit : mean * unit * unit;
  }
};

/// A product, as a moderate number times a power of two. `+` joins two, and so multiplies.
struct SafeProduct {
  static constexpr double kUnit = 0x1p500;
  double digits;
  int64_t units;

  REEL_INLINE static SafeProduct none() { return {1, 0}; }
  REEL_INLINE static SafeProduct of(double x) { return SafeProduct{x, 0}.moderated().moderated(); }
  friend REEL_INLINE SafeProduct operator+(SafeProduct a, SafeProduct b) {
    return SafeProduct{a.digits * b.digits, a.units + b.units}.moderated();
  }
  REEL_INLINE double result(const backend::ReduceCall& /*call*/) const {
    double value = digits;
    for (int64_t i = 0; i < 4 && (i < units || i < -units); ++i) value *= units > 0 ? kUnit : 1 / kUnit;
    return value;
  }

 private:
  REEL_INLINE SafeProduct moderated() const {
    const double size = digits < 0 ? -digits : digits;
    if (size > kUnit) return {digits / kUnit, units + 1};
    return size < 1 / kUnit ? SafeProduct{digits * kUnit, units - 1} : *this;
  }
};

/// How many of the sorted entries come before `value`, by bisection.
template <class T>
REEL_INLINE int64_t count_before(const T* sorted, int64_t length, T value, bool after_equals) {
  int64_t low = 0;
  for (; length > 0; length /= 2) {
    const T entry = sorted[low + length / 2];
    const bool is_before = after_equals ? !MaxFold::beats(entry, value) : MaxFold::beats(value, entry);
    low += is_before ? (length + 1) / 2 : 0;
  }
  return low;
}

/// A smaller term is lost in the rounding of the largest float, so no sum of such terms overflows.
template <class T>
inline constexpr T kHugeTerm = sizeof(T) == 4 ? 0x1p103 : 0x1p970;

}  // namespace reel::detail::formula
