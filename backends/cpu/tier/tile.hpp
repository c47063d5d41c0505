#pragma once

// The inner loop of every matrix product and convolution. A tile of the result stays in registers: each step loads a
// few vectors from a row of b, and broadcasts one element from each row of a.

#include "product.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {

inline constexpr int kTileVectors = kVectorRegisters == 32 ? 4 : 2;

template <class T>
inline constexpr int64_t kPanelWidth = kTileVectors * Vec<T>::kWidth;

/// Where a strip finds a(i, k), and row i of its result.
enum class Addressing : uint8_t {
  strided,
  listed,  ///< At a_rows[i] + a_depths[k], and at out_rows[i]. So a convolution reads its windows where they lie.
};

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
  bool zero_absorbs;                                                          ///< As in MatmulCall.
  const int64_t *a_rows = nullptr, *a_depths = nullptr, *out_rows = nullptr;  ///< Unless the addressing is strided.
  Rectifier rectifier = {};
};

/// Whether a factor of these sums may have been infinite or NaN. Such an element of b spoils a whole column of them,
/// and one of a a whole row. So it is enough to look at one row and one column.
template <class V, int kRows, int kVectors>
REEL_INLINE bool met_non_finite(const V (&sums)[kRows][kVectors]) {
  V total = sums[0][0];
  REEL_UNROLL
  for (int v = 1; v < kVectors; ++v) total = total + sums[0][v];
  REEL_UNROLL
  for (int r = 1; r < kRows; ++r) total = total + sums[r][0];
  return any(isnan(total - total));
}

template <class T, Addressing kHow>
[[gnu::noinline]] void redo_absorbing(const Strip<T>& s, int64_t begin, int64_t end);

/// The first `done` of its rows are computed, but not stored.
template <class T, Addressing kHow, int kRows, int kVectors, bool kZeroAbsorbs = false>
REEL_INLINE void tile(const Strip<T>& s, int64_t row, int64_t done = 0) {
  using V = Vec<T>;
  constexpr bool kListed = kHow != Addressing::strided;
  V sums[kRows][kVectors];
  REEL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = 0;
  }
  const int64_t row_stride = s.a.row_stride, step = s.a.column_stride, b_stride = s.b_stride;
  const T* a = s.a.data + row * row_stride;
  const T* b = s.b;
  const T* listed[kRows];
  REEL_UNROLL
  for (int r = 0; r < kRows && kListed; ++r) listed[r] = s.a.data + s.a_rows[row + r];
#pragma GCC unroll 2
  for (int64_t k = -s.depth; k < 0; ++k, a += kListed ? 0 : step, b += b_stride) {
    V columns[kVectors];
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = V::load(b + v * V::kWidth);
    REEL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const T* factor = kListed ? listed[r] + s.a_depths[s.depth + k] : a + r * row_stride;
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = formula::multiply_add<kZeroAbsorbs>(V(*factor), columns[v], sums[r][v]);
      }
    }
  }
  if (!kZeroAbsorbs && s.zero_absorbs && met_non_finite(sums)) [[unlikely]]
    return redo_absorbing<T, kHow>(s, row + done, row + kRows);
  const auto finish = [&](int64_t first_row, int64_t last_lanes) REEL_LAMBDA {
    if (s.addend) {
      REEL_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const T* addend = s.addend + (kListed && s.addend_stride ? s.out_rows[row + r] : (row + r) * s.addend_stride);
        REEL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = sums[r][v] + V::load(addend + v * V::kWidth, v + 1 < kVectors ? V::kWidth : last_lanes);
        }
      }
    }
    T* const out = s.out;
    const int64_t out_stride = s.out_stride;
    if (const Rectifier rectifier = s.rectifier; !kListed && rectifier.is_on) {
      REEL_UNROLL
      for (int r = 0; r < kRows; ++r) {
        REEL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = rectifier.apply(sums[r][v], out + (row + r) * out_stride + v * V::kWidth,
                                       v + 1 < kVectors ? V::kWidth : last_lanes);
        }
      }
    }
    REEL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r < first_row) continue;
      T* const to = out + (kListed ? s.out_rows[row + r] : (row + r) * out_stride);
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v].store(to + v * V::kWidth, v + 1 < kVectors ? V::kWidth : last_lanes);
    }
  };
  // With constants, no row has to test them again.
  done == 0 && s.width == kVectors* V::kWidth ? finish(0, V::kWidth)
                                              : finish(done, s.width - (kVectors - 1) * V::kWidth);
}

/// Computes the rows [begin, end) of a strip the slow way, in which a factor of 0 beats an infinite or NaN one.
template <class T, Addressing kHow>
void redo_absorbing(const Strip<T>& s, int64_t begin, int64_t end) {
  for (int64_t j = 0; j < s.width; j += Vec<T>::kWidth) {
    Strip<T> part = s;
    part.width = smaller(Vec<T>::kWidth, s.width - j);
    part.b += j;
    part.out += j;
    if (part.addend) part.addend += j;
    int64_t row = begin;
    for (; row + 3 <= end; row += 3) tile<T, kHow, 3, 1, true>(part, row);
    for (; row < end; ++row) tile<T, kHow, 1, 1, true>(part, row);
  }
}

/// Covers a strip from `row` on with tiles of kRows, and returns where they end. A tile with few sums waits for its
/// multiply-adds. So if at least `least` rows are left of a narrow strip, one more tile takes them, which overlaps
/// others.
template <class T, Addressing kHow, int kRows, int kVectors>
REEL_INLINE int64_t tiles(const Strip<T>& s, int64_t row, int64_t rows, int64_t least) {
  constexpr bool kNarrow = kVectors * sizeof(Vec<T>) <= 64;
  for (const int64_t needed = kNarrow && rows >= kRows ? least : kRows; rows - row >= needed; row += kRows) {
    const int64_t start = kNarrow ? smaller(row, rows - kRows) : row;
    tile<T, kHow, kRows, kVectors>(s, start, row - start);
  }
  return row;
}

template <class T, Addressing kHow, int kVectors>
[[gnu::noinline]] void strip_of(const Strip<T>& s, int64_t rows) {
  // A listed tile takes as many rows as there are registers to point at them.
  constexpr int kRows =
      kHow == Addressing::listed && kVectors < kTileVectors ? 9 : (2 * kVectors <= kTileVectors ? 8 : 6);
  int64_t row = tiles<T, kHow, kRows, kVectors>(s, 0, rows, 5);
  row = tiles<T, kHow, 4, kVectors>(s, row, rows, 3);
  if (row + 2 <= rows) tile<T, kHow, 2, kVectors>(s, row), row += 2;
  if (row < rows) tile<T, kHow, 1, kVectors>(s, row);
}

template <class T, Addressing kHow = Addressing::strided, int kVectors = 1>
REEL_INLINE void strip(const Strip<T>& s, int64_t rows) {
  if constexpr (kVectors < kTileVectors) {
    if (s.width > kVectors * Vec<T>::kWidth) return strip<T, kHow, kVectors + 1>(s, rows);
  }
  strip_of<T, kHow, kVectors>(s, rows);
}

}  // namespace reel::detail::cpu::REEL_TIER
