// The matrix product on one thread. A tile of the result stays in registers: each step loads a few vectors from a row
// of b, and broadcasts one element from each row of a. So a may have any strides, and b is packed when it must be.

#include "product.hpp"

#include "simd.hpp"

namespace reel::cpu::REEL_TIER {
namespace {

constexpr int kTileVectors = kVectorRegisters == 32 ? 4 : 2;
constexpr int64_t kBlockDepth = 512;
constexpr int64_t kPackedBytes = 256 << 10;  // Stays in the L2 cache beside the other operands, and fits any stack.

template <class T>
constexpr int64_t kPanelWidth = kTileVectors * Vec<T>::kWidth;

/// A strip of the result, at most one panel wide. b has whole vectors in each row.
template <class T>
struct Strip {
  int64_t depth, width;
  Operand<T> a;
  const T* b;
  int64_t b_stride;
  T* out;
  int64_t out_stride;
  const T* addend;  ///< Null, the bias (stride 0) or `out`.
  int64_t addend_stride;
};

template <class T, int kRows, int kVectors>
REEL_INLINE void tile(const Strip<T>& s, int64_t row) {
  using V = Vec<T>;
  V sums[kRows][kVectors];
  REEL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = 0;
  }
  const int64_t row_stride = s.a.row_stride, step = s.a.column_stride, b_stride = s.b_stride;
  const T* a = s.a.data + row * row_stride;
  const T* b = s.b;
#pragma GCC unroll 2
  for (int64_t left = s.depth; left > 0; --left, a += step, b += b_stride) {
    V columns[kVectors];
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = V::load(b + v * V::kWidth);
    REEL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factor = a[r * row_stride];
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(factor, columns[v], sums[r][v]);
    }
  }
  const int64_t last_lanes = s.width - (kVectors - 1) * V::kWidth, out_stride = s.out_stride;
  if (s.addend) {
    REEL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const T* addend = s.addend + (row + r) * s.addend_stride;
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = sums[r][v] + V::load(addend + v * V::kWidth, v + 1 < kVectors ? V::kWidth : last_lanes);
      }
    }
  }
  T* out = s.out + row * out_stride;
  REEL_UNROLL
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v].store(out + v * V::kWidth, v + 1 < kVectors ? V::kWidth : last_lanes);
  }
}

template <class T, int kVectors>
[[gnu::noinline]] void strip_of(const Strip<T>& s, int64_t rows) {
  constexpr int kRows = 2 * kVectors <= kTileVectors ? 8 : 6;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) tile<T, kRows, kVectors>(s, row);
  if (row + 4 <= rows) tile<T, 4, kVectors>(s, row), row += 4;
  if (row + 2 <= rows) tile<T, 2, kVectors>(s, row), row += 2;
  if (row < rows) tile<T, 1, kVectors>(s, row);
}

template <class T, int kVectors = 1>
REEL_INLINE void strip(const Strip<T>& s, int64_t rows) {
  if constexpr (kVectors < kTileVectors) {
    if (s.width > kVectors * Vec<T>::kWidth) return strip<T, kVectors + 1>(s, rows);
  }
  strip_of<T, kVectors>(s, rows);
}

/// Copies `depth` rows of `width` columns to rows `stride` apart, padded with zeros to whole vectors.
template <class T>
void pack(Operand<T> b, int64_t depth, int64_t width, T* packed, int64_t stride) {
  using V = Vec<T>;
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for_vectors<T>(width, [&](int64_t j, int64_t lanes)
                                REEL_LAMBDA { V::load(b.from(k, j).data, lanes).store(packed + k * stride + j); });
    }
    return;
  }
  for_vectors<T>(width, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
    for_vectors<T>(depth, [&](int64_t k, int64_t count) REEL_LAMBDA {
      transpose_block(b.from(k, j).data, b.column_stride, lanes, count, packed + k * stride + j, stride, V::kWidth);
    });
  });
}

/// Columns [left, right) of the result, over the depths [front, front + depth).
template <class T>
REEL_INLINE void block(const Product<T>& p, int64_t left, int64_t right, int64_t front, int64_t depth, T* packed) {
  constexpr int64_t kWidth = Vec<T>::kWidth, kPanel = kPanelWidth<T>, kRowsAtOnce = 24;
  // b is used where it lies if each row is read only a few times, or if it all fits in the L1 cache.
  const bool in_place = p.b.column_stride == 1 && (p.m <= 8 || depth * p.b.row_stride * int64_t{sizeof(T)} <= 32 << 10);
  const auto padded = [&](int64_t j) REEL_LAMBDA { return ceil_div(smaller(kPanel, right - j), kWidth) * kWidth; };
  const auto is_packed = [&](int64_t j) REEL_LAMBDA { return !in_place || j + padded(j) > right; };
  for (int64_t j = left; j < right; j += kPanel) {
    if (is_packed(j))
      pack(p.b.from(front, j), depth, smaller(kPanel, right - j), packed + (j - left) * depth, padded(j));
  }

  // Rows of a that lie across memory are gathered if several panels will read them.
  const bool gathers = p.a.row_stride == 1 && p.a.column_stride > 64 && right - left > kPanel;
  constexpr int64_t kGatheredStride = ceil_div(kRowsAtOnce, kWidth) * kWidth;
  alignas(64) T gathered[kBlockDepth * kGatheredStride];
  const int64_t rows_at_once = right - left > kPanel ? kRowsAtOnce : p.m;
  for (int64_t i = 0; i < p.m; i += rows_at_once) {
    const int64_t rows = smaller(rows_at_once, p.m - i);
    Operand<T> a = p.a.from(i, front);
    if (gathers) {
      pack(a.transposed(), depth, rows, gathered, kGatheredStride);
      a = {gathered, 1, kGatheredStride};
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
  if (p.a.column_stride == 1 && p.b.row_stride == 1 && smaller(p.m, p.n) <= 3 && p.k >= 32 * smaller(p.m, p.n)) {
    return multiply_by_dots(p);
  }
  if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && p.out_stride == 1 && !p.bias) {
    // A column of results is also a row, which fills the vectors.
    return multiply<T>({1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.out, p.m, nullptr, p.accumulate});
  }
  alignas(64) T packed[kPackedBytes / sizeof(T)];
  if (p.k <= kBlockDepth && p.n <= kPanel) return block(p, 0, p.n, 0, p.k, packed);
  const int64_t depth = smaller(p.k, ceil_div(ceil_div(p.k, ceil_div(p.k, kBlockDepth)), 16) * 16);
  const int64_t width = kPackedBytes / int64_t{sizeof(T)} / depth / kPanel * kPanel;
  for (int64_t left = 0; left < p.n; left += width) {
    for (int64_t front = 0; front < p.k; front += depth) {
      block(p, left, smaller(left + width, p.n), front, smaller(depth, p.k - front), packed);
    }
  }
}

template void multiply(const Product<float>& p);
template void multiply(const Product<double>& p);

}  // namespace reel::cpu::REEL_TIER
