#pragma once

// The element formulas of attention.

#include "../calls/attention.hpp"
#include "../random.hpp"
#include "losses.hpp"

namespace reel::detail::formula {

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

/// The gradient of a score. `dot` is the query's output times that output's gradient. If one key has all the weight,
/// `g` equals `dot` but was summed in another order, and large keys would magnify the difference of their roundings.
template <class V>
REEL_INLINE V score_grad(V g, V weight, V dot) {
  return select(weight == 1, 0, softmax_grad(g, weight, dot));
}

}  // namespace reel::detail::formula

namespace reel::detail::backend {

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

}  // namespace reel::detail::backend
