#pragma once

#include "../../formulas/activations.hpp"
#include "kernels.hpp"

namespace reel::detail::cpu::REEL_TIER {

template <class T>
struct Operand {
  const T* data;
  int64_t row_stride, column_stride;
  REEL_INLINE Operand from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  REEL_INLINE Operand transposed() const { return {data, column_stride, row_stride}; }
};

/// A ReLU, or its derivative, that is applied as the result is stored.
struct Rectifier {
  bool is_on = false;
  /// The bytes from each element of the result to the one that gates it; so it holds for any part. 0 for a ReLU.
  intptr_t to_gate = 0;

  template <class V, class T>
  REEL_INLINE V apply(V sum, const T* place, int64_t lanes) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
    const auto* gate = reinterpret_cast<const T*>(reinterpret_cast<intptr_t>(place) + to_gate);
    return to_gate == 0 ? formula::Relu::value(sum) : formula::Relu::grad_a(sum, V::load(gate, lanes));
  }
};

/// out (m, n) = a (m, k) b (k, n), plus a row of `bias` or the old `out`. No size is 0, and one stride of b is 1.
template <class T>
struct Product {
  int64_t m, n, k;
  Operand<T> a, b;
  T* out;
  int64_t out_stride;
  const T* bias = nullptr;
  bool accumulate = false;
  bool zero_absorbs = false;  ///< As in MatmulCall.
  const T* packed = nullptr;  ///< If set, b as `pack_for_reuse` left it.
  Rectifier rectifier = {};
};

template <class T>
REEL_INLINE bool suits_dots(const Product<T>& p) {
  return multiplies_by_dots(p.m, p.n, p.k, p.a.column_stride, p.b.row_stride);
}

/// Computes some rows or columns of a product. Dot products add their terms in another order than tiles do, so
/// `by_dots` is what `suits_dots` says of the whole. Then, for k below 512 and parts of several rows, no split changes
/// a bit of the result.
template <class T>
void multiply_part(const Product<T>& part, bool by_dots);

/// Computes a product in the calling thread's workspace, for matmul and for the kernels that are built on it.
template <class T>
REEL_INLINE void multiply(const Product<T>& product) {
  multiply_part(product, suits_dots(product));
}

/// Applies the rectifier in a pass of its own, to a result that was not made in tiles.
template <class T>
void rectify(const Product<T>& product);

/// Prepares a b (k, n) that many products share. `packed` has room for k rows of n, rounded up to whole vectors.
template <class T>
void pack_for_reuse(Operand<T> b, int64_t k, int64_t n, T* packed);

}  // namespace reel::detail::cpu::REEL_TIER
