#pragma once

// A reduction combines the `term` of each element, in any order, starting from `identity`.

#include <type_traits>

#include "../calls.hpp"
#include "arithmetic.hpp"

namespace reel::formula {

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

/// The kernel takes the root at the end.
struct NormFold : SumFold {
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

}  // namespace reel::formula
