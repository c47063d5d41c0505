// The matrix product on one thread. a may have any strides, and b is packed when it must be.

#include "product.hpp"

#include "tile.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

constexpr int64_t kBlockDepth = 512;
constexpr int64_t kTransposedDepth = 256;    // Each step down a transposed a takes a cache line of its own.
constexpr int64_t kPackedBytes = 256 << 10;  // Stays in the L2 cache beside the other operands.
constexpr int64_t kTransposedBytes = 384;    // Of each row of a transposed a that one block reads.
static_assert(kPackedBytes + kTransposedDepth * kTransposedBytes <= kWorkspaceBytes);

/// Copies `depth` rows of `width` columns to rows `stride` apart, padded with zeros to whole vectors.
template <class T>
void pack(Operand<T> b, int64_t depth, int64_t width, T* packed, int64_t stride) {
  using V = Vec<T>;
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for_vectors<T>(width, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
        prefetch(b.from(k, j).data, 8 * b.row_stride);
        V::load(b.from(k, j).data, lanes).store(packed + k * stride + j);
      });
    }
    return;
  }
  for_vectors<T>(width, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
    for_vectors<T>(depth, [&](int64_t k, int64_t count) REEL_LAMBDA {
      for (int64_t row = 0; row < lanes && depth > 4 * V::kWidth; ++row)
        prefetch(b.from(k, j + row).data, V::kWidth * b.column_stride);
      transpose_block(b.from(k, j).data, b.column_stride, lanes, count, packed + k * stride + j, stride, V::kWidth);
    });
  });
}

template <class T>
REEL_INLINE int64_t padded_panel(int64_t columns) {
  return ceil_div(smaller(kPanelWidth<T>, columns), Vec<T>::kWidth) * Vec<T>::kWidth;
}

template <class T>
void multiply_packed(const Product<T>& p) {
  for (int64_t j = 0; j < p.n; j += kPanelWidth<T>) {
    const int64_t stride = padded_panel<T>(p.n - j);
    for (int64_t front = 0; front < p.k; front += kBlockDepth) {
      const bool adds = p.accumulate || front > 0;
      strip<T>({smaller(kBlockDepth, p.k - front), smaller(kPanelWidth<T>, p.n - j), p.a.from(0, front),
                p.packed + j * p.k + front * stride, stride, p.out + j, p.out_stride,
                adds ? p.out + j : (p.bias ? p.bias + j : nullptr), adds ? p.out_stride : 0},
               p.m);
    }
  }
}

/// Columns [left, right) of the result, over the depths [front, front + depth).
template <class T>
REEL_INLINE void block(const Product<T>& p, int64_t left, int64_t right, int64_t front, int64_t depth, T* packed) {
  constexpr int64_t kPanel = kPanelWidth<T>, kTransposedRows = kTransposedBytes / sizeof(T);
  // b is used where it lies if each row is read only a few times, or if it stays in the L1 cache: all of it, or one
  // panel whose rows start on whole lines and spread over the cache's sets.
  const int64_t row_bytes = p.b.row_stride * int64_t{sizeof(T)};
  const bool panel_stays = depth * kPanel * sizeof(T) <= 24 << 10 && row_bytes % 64 == 0 && row_bytes % 512 != 0;
  const bool in_place =
      p.b.column_stride == 1 && (p.m <= 8 || depth * row_bytes <= 32 << 10 || (panel_stays && p.m <= kTransposedRows));
  const auto padded = [&](int64_t j) REEL_LAMBDA { return padded_panel<T>(right - j); };
  const auto is_packed = [&](int64_t j) REEL_LAMBDA { return !in_place || j + padded(j) > right; };
  for (int64_t j = left; j < right; j += kPanel) {
    if (is_packed(j))
      pack(p.b.from(front, j), depth, smaller(kPanel, right - j), packed + (j - left) * depth, padded(j));
  }

  // A transposed a is read where it lies, so that its cache misses overlap the arithmetic. But lines that are whole
  // pages apart evict each other, and are gathered if several panels will read them.
  const bool transposed = p.a.column_stride != 1, several = right - left > kPanel;
  const bool gathers = transposed && several && p.a.row_stride == 1 && p.a.column_stride * sizeof(T) % 4096 == 0;
  T* gathered = packed + kPackedBytes / sizeof(T);
  const int64_t rows_at_once = several ? (transposed ? kTransposedRows : 24) : p.m;
  for (int64_t i = 0; i < p.m; i += rows_at_once) {
    const int64_t rows = smaller(rows_at_once, p.m - i);
    Operand<T> a = p.a.from(i, front);
    if (gathers) {
      pack(a.transposed(), depth, rows, gathered, kTransposedRows);
      a = {gathered, 1, kTransposedRows};
    }
    for (int64_t j = left; j < right; j += kPanel) {
      T* out = p.out + i * p.out_stride + j;
      const bool adds = p.accumulate || front > 0;
      strip<T>(
          {depth, smaller(kPanel, right - j), a, is_packed(j) ? packed + (j - left) * depth : p.b.from(front, j).data,
           is_packed(j) ? padded(j) : p.b.row_stride, out, p.out_stride, adds ? out : (p.bias ? p.bias + j : nullptr),
           adds ? p.out_stride : 0},
          rows);
    }
  }
}

/// Dot products of one row with `kCount` others, all adjacent along the depth. Nothing is packed.
template <class T, int kCount>
REEL_INLINE void dots(const T* one, const T* others, int64_t stride, int64_t depth, T* results) {
  using V = Vec<T>;
  V totals[kCount] = {};
  for (int64_t front = 0; front < depth; front += kBlockDepth * V::kWidth) {
    V sums[kCount] = {};
    for_vectors<T>(smaller(kBlockDepth * V::kWidth, depth - front), [&](int64_t k, int64_t lanes) REEL_LAMBDA {
      const V factor = V::load(one + front + k, lanes);
      REEL_UNROLL
      for (int c = 0; c < kCount; ++c) sums[c] = fma(factor, V::load(others + c * stride + front + k, lanes), sums[c]);
    });
    REEL_UNROLL
    for (int c = 0; c < kCount; ++c) totals[c] = totals[c] + sums[c];
  }
  REEL_UNROLL
  for (int c = 0; c < kCount; ++c) results[c] = totals[c].total().first();
}

/// For a result with very few rows or columns, where a tile would be mostly padding or packing.
template <class T>
void multiply_by_dots(const Product<T>& p) {
  constexpr int kCount = 4;
  const bool few_rows = p.m <= p.n;
  const Operand<T> few = few_rows ? p.a : p.b.transposed(), many = few_rows ? p.b.transposed() : p.a;
  const int64_t few_count = few_rows ? p.m : p.n, many_count = few_rows ? p.n : p.m;
  for (int64_t x = 0; x < many_count;) {
    const int count = x + kCount <= many_count ? kCount : 1;
    for (int64_t y = 0; y < few_count; ++y) {
      T results[kCount];
      const T *one = few.from(y, 0).data, *others = many.from(x, 0).data;
      count == 1 ? dots<T, 1>(one, others, 0, p.k, results)
                 : dots<T, kCount>(one, others, many.row_stride, p.k, results);
      for (int c = 0; c < count; ++c) {
        const int64_t i = few_rows ? y : x + c, j = few_rows ? x + c : y;
        T& out = p.out[i * p.out_stride + j];
        out = results[c] + (p.accumulate ? out : (p.bias ? p.bias[j] : T{}));
      }
    }
    x += count;
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& p) {
  constexpr int64_t kPanel = kPanelWidth<T>;
  if (p.packed) return multiply_packed(p);
  if (p.a.column_stride == 1 && p.b.row_stride == 1 && smaller(p.m, p.n) <= 3 && p.k >= 32 * smaller(p.m, p.n)) {
    return multiply_by_dots(p);
  }
  if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && p.out_stride == 1 && !p.bias) {
    // A column of results is also a row, which fills the vectors.
    return multiply<T>({1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.out, p.m, nullptr, p.accumulate});
  }
  T* packed = workspace<T>();
  if (p.k <= kBlockDepth && p.n <= kPanel) return block(p, 0, p.n, 0, p.k, packed);
  const int64_t blocks = ceil_div(p.k, p.a.column_stride == 1 ? kBlockDepth : kTransposedDepth);
  const int64_t depth = smaller(p.k, ceil_div(ceil_div(p.k, blocks), 16) * 16);
  const int64_t width = kPackedBytes / int64_t{sizeof(T)} / depth / kPanel * kPanel;
  for (int64_t left = 0; left < p.n; left += width) {
    for (int64_t front = 0; front < p.k; front += depth) {
      block(p, left, smaller(left + width, p.n), front, smaller(depth, p.k - front), packed);
    }
  }
}

template <class T>
void pack_for_reuse(Operand<T> b, int64_t k, int64_t n, T* packed) {
  for (int64_t j = 0; j < n; j += kPanelWidth<T>) {
    pack(b.from(0, j), k, smaller(kPanelWidth<T>, n - j), packed + j * k, padded_panel<T>(n - j));
  }
}

template void pack_for_reuse(Operand<float> b, int64_t k, int64_t n, float* packed);
template void pack_for_reuse(Operand<double> b, int64_t k, int64_t n, double* packed);
template void multiply(const Product<float>& p);
template void multiply(const Product<double>& p);

}  // namespace reel::detail::cpu::REEL_TIER
