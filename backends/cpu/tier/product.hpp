#pragma once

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

/// out (m, n) = a (m, k) b (k, n), plus a row of `bias` or the old `out`. No size is 0, and one stride of b is 1.
template <class T>
struct Product {
  int64_t m, n, k;
  Operand<T> a, b;
  T* out;
  int64_t out_stride;
  const T* bias = nullptr;
  bool accumulate = false;
  const T* packed = nullptr;  ///< If set, b as `pack_for_reuse` left it.
};

/// Computes a product in the calling thread's workspace, for matmul and for the kernels that are built on it.
template <class T>
void multiply(const Product<T>& product);

/// Prepares a b (k, n) that many products share. `packed` has room for k rows of n, rounded up to whole vectors.
template <class T>
void pack_for_reuse(Operand<T> b, int64_t k, int64_t n, T* packed);

}  // namespace reel::detail::cpu::REEL_TIER
