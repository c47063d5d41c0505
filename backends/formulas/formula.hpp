#pragma once

// A formula is a struct of branch-free templates over a value type V: a SIMD vector on the CPU, one number on CUDA, and
// a Tensor when the graph of a gradient is wanted. Every V has arithmetic and comparisons, also with plain numbers,
// `&` and `|` on comparisons, `select`, and the maths functions that scalar.hpp lists.

#include <cfloat>
#include <cstdint>

#include "../dtype.hpp"

#define REEL_FORMULA \
  template <class V> \
  REEL_INLINE static V

namespace reel::detail::formula {

inline constexpr int kMaxArity = 4;

/// What a derivative reads besides the upstream gradient `g`. It takes them as arguments in this order.
enum Reads : uint8_t {
  kA = 1,
  kB = 2,
  kC = 4,
  kD = 8,
  kResult = 16,
  kOnlyGrad = 32,
  kPassesGrad = 64,  ///< The derivative is `g` itself, and needs no function.
};

enum class Domain : uint8_t {
  floats,      ///< Integer inputs are converted to f32.
  numbers,     ///< Integers stay integers.
  comparison,  ///< Any inputs, a boolean result.
};

struct Traits {
  const char* name;
  int arity;
  /// Per input, what `grad_a` to `grad_d` read. 0 means that the input has no derivative.
  unsigned reads[kMaxArity] = {};
  Domain domain = Domain::floats;
  int cost = 1;  ///< Time per element, in additions. It decides when threads pay.
};

/// Whether V holds f32 in a kernel, where a short polynomial can replace a general function.
template <class V>
concept SinglePrecision = V::kSmallestNormal == FLT_MIN;

inline constexpr double kInfinity = __builtin_huge_val();

/// factor * value, where a zero factor beats an infinite or NaN value. Call it unqualified: on tensors it is an op of
/// its own, since this select would hide the derivative for a zero factor.
template <class V>
REEL_INLINE V scaled(V factor, V value) {
  return select(factor == 0, 0, factor * value);
}

/// The same for a quotient. A derivative takes the upstream gradient through one of these two, or through `select`. So
/// a branch that `where` did not take gives 0, even where its own derivative is infinite or NaN.
template <class V>
REEL_INLINE V divided(V numerator, V divisor) {
  return select(numerator == 0, 0, numerator / divisor);
}

/// a * b, where either zero beats an infinite or NaN factor.
template <class V>
REEL_INLINE V absorbing_product(V a, V b) {
  return select((a == 0) | (b == 0), 0, a * b);
}

/// scaled(factor, value) + sum, rounded as by fma.
template <class V>
REEL_INLINE V scaled_fma(V factor, V value, V sum) {
  return select(factor == 0, sum, fma(factor, value, sum));
}

/// absorbing_product(a, b) + sum. Wherever fma gives a number, this gives the same bits, down to the sign of a zero. So
/// a kernel may redo any part of its work with it, and the result does not depend on how the work was cut up.
template <class V>
REEL_INLINE V absorbing_fma(V a, V b, V sum) {
  return select(isnan(a * b) & ((a == 0) | (b == 0)), sum, fma(a, b, sum));
}

/// One step of a sum of products, for a kernel that is compiled in both forms.
template <bool kZeroAbsorbs, class V>
REEL_INLINE V multiply_add(V a, V b, V sum) {
  return kZeroAbsorbs ? absorbing_fma(a, b, sum) : fma(a, b, sum);
}

}  // namespace reel::detail::formula
