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

/// The strip whose corner is at (i, j) of the result, over the depths [front, front + depth).
template <class T>
REEL_INLINE Strip<T> strip_at(const Product<T>& p, int64_t i, int64_t j, int64_t width, int64_t front, int64_t depth,
                              Operand<T> a, Operand<T> b) {
  T* out = p.out + i * p.out_stride + j;
  const bool adds = p.accumulate || front > 0;
  return {depth,
          width,
          a,
          b.data,
          b.row_stride,
          out,
          p.out_stride,
          adds ? out : (p.bias ? p.bias + j : nullptr),
          adds ? p.out_stride : 0,
          p.zero_absorbs,
          nullptr,
          nullptr,
          nullptr,
          front + depth == p.k ? p.rectifier : Rectifier{}};
}

template <class T>
void multiply_packed(const Product<T>& p) {
  for (int64_t j = 0; j < p.n; j += kPanelWidth<T>) {
    const int64_t stride = padded_panel<T>(p.n - j);
    for (int64_t front = 0; front < p.k; front += kBlockDepth) {
      const Operand<T> b{p.packed + j * p.k + front * stride, stride, 1};
      strip<T>(strip_at(p, 0, j, smaller(kPanelWidth<T>, p.n - j), front, smaller(kBlockDepth, p.k - front),
                        p.a.from(0, front), b),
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
  // A single row has too few sums in one panel to keep the multipliers busy.
  constexpr int kRowVectors = 8;
  for (; p.m == 1 && in_place && left + kRowVectors * Vec<T>::kWidth <= right; left += kRowVectors * Vec<T>::kWidth) {
    tile<T, Addressing::strided, 1, kRowVectors>(
        strip_at(p, 0, left, kRowVectors * Vec<T>::kWidth, front, depth, p.a.from(0, front), p.b.from(front, left)), 0);
  }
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
      const Operand<T> b = is_packed(j) ? Operand<T>{packed + (j - left) * depth, padded(j), 1} : p.b.from(front, j);
      strip<T>(strip_at(p, i, j, smaller(kPanel, right - j), front, depth, a, b), rows);
    }
  }
}

template <class T>
[[gnu::noinline]] void multiply_in_tiles(const Product<T>& p) {
  constexpr int64_t kPanel = kPanelWidth<T>;
  T* packed = workspace<T>();
  const int64_t deepest = p.a.column_stride == 1 ? kBlockDepth : kTransposedDepth;
  if (p.k <= deepest && p.n * p.k * int64_t{sizeof(T)} <= kPackedBytes / 2) return block(p, 0, p.n, 0, p.k, packed);
  const int64_t blocks = ceil_div(p.k, deepest);
  const int64_t depth = smaller(p.k, ceil_div(ceil_div(p.k, blocks), 16) * 16);
  const int64_t width = kPackedBytes / int64_t{sizeof(T)} / depth / kPanel * kPanel;
  for (int64_t left = 0; left < p.n; left += width) {
    for (int64_t front = 0; front < p.k; front += depth) {
      block(p, left, smaller(left + width, p.n), front, smaller(depth, p.k - front), packed);
    }
  }
}

/// Dot products of one row with `kCount` others, all adjacent along the depth, with their lanes not yet added up.
template <class T, int kCount, bool kZeroAbsorbs = false>
REEL_INLINE void dots(const T* one, const T* others, int64_t stride, int64_t depth, Vec<T>* results) {
  using V = Vec<T>;
  V totals[kCount] = {};
  for (int64_t front = 0; front < depth; front += kBlockDepth * V::kWidth) {
    V sums[kCount] = {};
    for_vectors<T>(smaller(kBlockDepth * V::kWidth, depth - front), [&](int64_t k, int64_t lanes) REEL_LAMBDA {
      const V factor = V::load(one + front + k, lanes);
      REEL_UNROLL
      for (int c = 0; c < kCount; ++c) {
        sums[c] = formula::multiply_add<kZeroAbsorbs>(factor, V::load(others + c * stride + front + k, lanes), sums[c]);
      }
    });
    REEL_UNROLL
    for (int c = 0; c < kCount; ++c) totals[c] = totals[c] + sums[c];
  }
  REEL_UNROLL
  for (int c = 0; c < kCount; ++c) results[c] = totals[c];
}

/// Computes again those of `count` dot products that are NaN, so that a factor of 0 beats an infinite or NaN one.
template <class T>
[[gnu::noinline]] Vec<T> redo_dots_absorbing(Vec<T> results, const T* one, Operand<T> others, int64_t count,
                                             int64_t depth) {
  for (int64_t c = 0; c < count; ++c) {
    if (!__builtin_isnan(results.lanes[c])) continue;
    Vec<T> sum;
    dots<T, 1, true>(one, others.from(c, 0).data, 0, depth, &sum);
    results.lanes[c] = sum.total().first();
  }
  return results;
}

/// Finds kWidth dot products before it adds up their lanes, since that takes fewer shuffles for all of them together.
template <class T>
void multiply_by_dots(const Product<T>& p) {
  using V = Vec<T>;
  constexpr int kCount = smaller(4, V::kWidth);
  const bool few_rows = p.m <= p.n;
  const Operand<T> few = few_rows ? p.a : p.b.transposed(), many = few_rows ? p.b.transposed() : p.a;
  const int64_t few_step = few_rows ? p.out_stride : 1, many_step = few_rows ? 1 : p.out_stride;
  for (int64_t x = 0, many_count = few_rows ? p.n : p.m; x < many_count; x += V::kWidth) {
    const int64_t count = smaller(V::kWidth, many_count - x);
    for (int64_t y = 0; y < smaller(p.m, p.n); ++y) {
      V sums[V::kWidth];
      const T* one = few.from(y, 0).data;
      int64_t c = 0;
      for (; c + kCount <= count; c += kCount)
        dots<T, kCount>(one, many.from(x + c, 0).data, many.row_stride, p.k, sums + c);
      for (; c < count; ++c) dots<T, 1>(one, many.from(x + c, 0).data, 0, p.k, sums + c);
      V results = 0;
      if (count > V::kWidth / 4) {
        for (; c < V::kWidth; ++c) sums[c] = 0;
        results = V::totals(sums);
      } else {
        for (c = 0; c < count; ++c) results = select(V::iota() == static_cast<double>(c), sums[c].total(), results);
      }
      if (p.zero_absorbs && any(isnan(results))) [[unlikely]]
        results = redo_dots_absorbing(results, one, many.from(x, 0), count, p.k);
      if (p.bias) results = results + (few_rows ? V::load(p.bias + x, count) : V(p.bias[y]));
      T* out = p.out + x * many_step + y * few_step;
      if (many_step == 1) {
        (p.accumulate ? results + V::load(out, count) : results).store(out, count);
        continue;
      }
      for (c = 0; c < count; ++c) out[c * many_step] = results.lanes[c] + (p.accumulate ? out[c * many_step] : T{});
    }
  }
}

/// For a result of at most kColumns columns, which would leave most lanes of a tile idle. Here the vectors run down the
/// columns. Each sum has the same order as in a tile.
template <class T, int kColumns>
[[gnu::noinline]] void multiply_narrow(const Product<T>& given) {
  using V = Vec<T>;
  const Product<T> p = given;
  for_vectors<T>(p.m, [&](int64_t i, int64_t rows) REEL_LAMBDA {
    V sums[V::kPiece] = {};
    const auto for_columns = [&](auto update) REEL_LAMBDA {
      REEL_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[j] = update(sums[j], smaller(j, p.n - 1));
    };
    read_columns(p.a.from(i, 0).data, p.a.row_stride, rows, p.k, [&](int64_t k, V column) REEL_LAMBDA {
      for_columns([&](V sum, int64_t j) REEL_LAMBDA { return fma(column, *p.b.from(k, j).data, sum); });
    });
    T* out = p.out + i * p.out_stride;
    if (p.zero_absorbs) {
      V total = sums[0];
      REEL_UNROLL
      for (int j = 1; j < kColumns; ++j) total = total + sums[j];
      if (any(isnan(total))) [[unlikely]]
        return multiply_in_tiles<T>(
            {rows, p.n, p.k, p.a.from(i, 0), p.b, out, p.out_stride, p.bias, p.accumulate, true});
    }
    if (p.bias) for_columns([&](V sum, int64_t j) REEL_LAMBDA { return sum + p.bias[j]; });
    if (kColumns == 1) return (p.accumulate ? sums[0] + V::load(out, rows) : sums[0]).store(out, rows);
    if (p.accumulate) {
      V old[V::kPiece];
      load_columns(out, p.out_stride, rows, p.n, old);
      REEL_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[j] = sums[j] + old[j];
    }
    store_columns(sums, p.n, rows, out, p.out_stride);
  });
}

}  // namespace

template <class T>
void rectify(const Product<T>& p) {
  if (!p.rectifier.is_on) return;
  const bool is_one_row = p.out_stride == p.n;
  for (int64_t i = 0; i < (is_one_row ? 1 : p.m); ++i) {
    for_vectors<T>(is_one_row ? p.m * p.n : p.n, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
      T* const place = p.out + i * p.out_stride + j;
      p.rectifier.apply(Vec<T>::load(place, lanes), place, lanes).store(place, lanes);
    });
  }
}

template <class T>
void multiply_part(const Product<T>& p, bool by_dots) {
  if (p.packed) return multiply_packed(p);
  if (by_dots) return multiply_by_dots(p), rectify(p);
  if (p.n <= Vec<T>::kPiece && p.m >= Vec<T>::kWidth && p.k <= kBlockDepth && p.a.column_stride == 1) {
    p.n == 1 && p.out_stride == 1 ? multiply_narrow<T, 1>(p) : multiply_narrow<T, Vec<T>::kPiece>(p);
    return rectify(p);
  }
  if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && p.out_stride == 1 && !p.bias) {
    // A column of results is also a row, which fills the vectors.
    return multiply_part<T>({1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.out, p.m, nullptr, p.accumulate,
                             p.zero_absorbs, nullptr, p.rectifier},
                            false);
  }
  multiply_in_tiles(p);
}

template <class T>
void pack_for_reuse(Operand<T> b, int64_t k, int64_t n, T* packed) {
  for (int64_t j = 0; j < n; j += kPanelWidth<T>) {
    pack(b.from(0, j), k, smaller(kPanelWidth<T>, n - j), packed + j * k, padded_panel<T>(n - j));
  }
}

template void pack_for_reuse(Operand<float> b, int64_t k, int64_t n, float* packed);
template void pack_for_reuse(Operand<double> b, int64_t k, int64_t n, double* packed);
template void rectify(const Product<float>& p);
template void rectify(const Product<double>& p);
template void multiply_part(const Product<float>& p, bool by_dots);
template void multiply_part(const Product<double>& p, bool by_dots);

}  // namespace reel::detail::cpu::REEL_TIER
