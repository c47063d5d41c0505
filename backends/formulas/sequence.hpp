#pragma once

// The element formulas of layer normalisation and attention.

#include "../random.hpp"
#include "../sequence.hpp"
#include "losses.hpp"

namespace reel::formula {

template <class V>
REEL_INLINE V inverse_deviation(V mean_square, V eps) {
  return 1 / sqrt(mean_square + eps);
}

/// Scales a row whose squares overflow.
template <class T>
inline constexpr double kRowShrink = sizeof(T) == 4 ? 0x1p-80 : 0x1p-600;

/// The same, from the mean square of the shrunk row where the plain one has overflowed.
template <class T, class V>
REEL_INLINE V inverse_deviation(V mean_square, V of_shrunk, V eps) {
  return select(mean_square == kInfinity, kRowShrink<T> / sqrt(of_shrunk), inverse_deviation(mean_square, eps));
}

/// The gradient of a normalised row's input. `g` is that of `normal`, the normalised value. `g_mean` is the row's mean
/// of g, or 0 if rows are not centred, and `product_mean` its mean of g * normal.
template <class V>
REEL_INLINE V row_norm_grad(V g, V normal, V inverse, V g_mean, V product_mean) {
  return (g - g_mean - normal * product_mean) * inverse;
}

/// Where a query's top score starts. It is finite, so that a hidden key's score of -inf always has weight 0.
template <class T>
inline constexpr T kLowestScore = sizeof(T) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;

/// A bias of -inf hides a key, whatever that holds.
template <class V>
REEL_INLINE V biased_score(V dot, V scale, V bias) {
  return select(bias == -kInfinity, bias, fma(dot, scale, bias));
}

/// An attention weight, before the division by the sum of them all.
template <class V>
REEL_INLINE V relative_weight(V score, V top) {
  return exp(shifted(score, top));
}

/// 1 / sum, but 0 for a query that sees no key.
template <class V>
REEL_INLINE V inverse_weight_sum(V sum) {
  return select(sum == 0, 0, 1 / sum);
}

}  // namespace reel::formula

namespace reel::backend {

/// Row `row` of a matrix. `head` counts through the heads of all batch entries.
template <class T>
REEL_INLINE T* head_row(const AttentionCall& call, const HeadMatrices& matrices, int64_t head, int64_t row) {
  return static_cast<T*>(matrices.data) + head / call.heads * matrices.batch_stride +
         head % call.heads * matrices.head_stride + row * matrices.row_stride;
}

/// The random block of a query's keys from 4 * `quad` on.
REEL_INLINE RandomBlock dropout_block(const AttentionCall& call, int64_t head, int64_t query, int64_t quad) {
  return philox(call.seed, call.stream, (head * call.queries + query) * ((call.keys + 3) / 4) + quad);
}

/// What dropout multiplies the elements that it keeps by.
REEL_INLINE double dropout_gain(double dropout) { return dropout < 1 ? 1 / (1 - dropout) : 0; }

}  // namespace reel::backend
