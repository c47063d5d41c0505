#pragma once

// Lets a kernel over lines be written once. It is handed a group of lines, and works on vectors that hold either
// successive elements of one line (Along) or one element of several lines (Across). panels.hpp has larger groups.

#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// Rows up to this long are transposed into a buffer, one row per lane, so that they fill their vectors.
inline constexpr int64_t kShortLine = 48;

template <class T>
using LineBuffer = Vec<T>[kShortLine];

/// Adds up `count` terms in blocks of blocks, so that long lines keep their accuracy.
template <class Sum, class AddTerm, class AddSum>
REEL_INLINE Sum in_blocks(int64_t count, AddTerm add_term, AddSum add_sum) {
  constexpr int64_t kBlock = 64;
  Sum total = 0;
  for (int64_t i = 0; i < count;) {
    Sum blocks = 0;
    for (const int64_t blocks_end = smaller(count, i + kBlock * kBlock); i < blocks_end;) {
      Sum block = 0;
      for (const int64_t end = smaller(blocks_end, i + kBlock); i < end; ++i) add_term(block, i);
      add_sum(blocks, block);
    }
    add_sum(total, blocks);
  }
  return total;
}

template <class V, class Term>
REEL_INLINE V blocked_sum(int64_t count, Term term) {
  return in_blocks<V>(
      count, [&](V& total, int64_t i) REEL_LAMBDA { total = total + term(i); },
      [](V& total, V part) REEL_LAMBDA { total = total + part; });
}

/// One line of adjacent elements.
template <class T>
struct Along {
  using V = Vec<T>;
  int64_t length, position;

  /// One vector's worth of classes.
  struct Cursor {
    int64_t offset, lanes;
    REEL_INLINE V load(const T* line) const { return V::load(line + offset, lanes); }
    REEL_INLINE V per_class(const T* values) const { return load(values); }
    REEL_INLINE void store(T* line, V v) const { v.store(line + offset, lanes); }
    /// `v`, but `padding` in lanes past the end of the line.
    REEL_INLINE V valid(V v, V padding) const {
      return lanes == V::kWidth ? v : select(V::first_lanes(lanes), v, padding);
    }
  };

  /// What cursors load the array through.
  REEL_INLINE const T* read(const T* array, V* /*buffer*/) const { return array + position * length; }
  /// What cursors store to. The array has the values after `commit`.
  REEL_INLINE T* write(T* array, V* /*buffer*/) const { return array + position * length; }
  REEL_INLINE void commit(T* /*array*/, const V* /*buffer*/) const {}

  template <class F>
  REEL_INLINE void each(F f) const {
    for_vectors<T>(length, [&](int64_t i, int64_t lanes) REEL_LAMBDA { f(Cursor{i, lanes}); });
  }
  template <class F>
  REEL_INLINE V sum(F term) const {
    const int64_t whole = length / V::kWidth;
    V total = blocked_sum<V>(whole, [&](int64_t i) REEL_LAMBDA { return term(Cursor{i * V::kWidth, V::kWidth}); });
    if (const Cursor tail{whole * V::kWidth, length % V::kWidth}; tail.lanes > 0)
      total = total + tail.valid(term(tail), 0);
    return total.total();
  }

  REEL_INLINE V load_positions(const T* values) const { return values[position]; }
  REEL_INLINE void store_positions(T* values, V v) const { values[position] = v.first(); }
};

/// Up to kWidth short rows, one per lane.
template <class T>
struct Across {
  using V = Vec<T>;
  int64_t length, position;
  int count;

  struct Cursor {
    int64_t k;
    REEL_INLINE V load(const T* buffer) const { return V::load(buffer + k * V::kWidth); }
    REEL_INLINE V per_class(const T* values) const { return values[k]; }
    REEL_INLINE void store(T* buffer, V v) const { v.store(buffer + k * V::kWidth); }
  };

  REEL_INLINE const T* read(const T* array, V* buffer) const {
    gather_columns(array + position * length, length, count, length, reinterpret_cast<T*>(buffer), V::kWidth);
    return reinterpret_cast<const T*>(buffer);
  }
  REEL_INLINE T* write(T* /*array*/, V* buffer) const { return reinterpret_cast<T*>(buffer); }
  REEL_INLINE void commit(T* array, const V* buffer) const {
    scatter_columns(reinterpret_cast<const T*>(buffer), V::kWidth, count, length, array + position * length, length);
  }

  template <class F>
  REEL_INLINE void each(F f) const {
    for (int64_t k = 0; k < length; ++k) f(Cursor{k});
  }
  template <class F>
  REEL_INLINE V sum(F term) const {
    return blocked_sum<V>(length, [&](int64_t k) REEL_LAMBDA { return term(Cursor{k}); });
  }

  REEL_INLINE V load_positions(const T* values) const { return V::load(values + position, count); }
  REEL_INLINE void store_positions(T* values, V v) const { v.store(values + position, count); }
};

/// How many threads a pass over `lines` deserves, at `cost` additions per element.
REEL_INLINE int parts_for_lines(const Lines& lines, int cost) {
  const int64_t positions = lines.outer * lines.inner;
  return parts_for(positions * (lines.length * cost + 16), lines.inner == 1 ? positions : ceil_div(positions, 16));
}

/// Calls `visit(group, part)` until every line has been in one group. The lines are rows.
template <class T, class Visit>
REEL_INLINE void for_groups(const Lines& lines, int parts, Visit visit) {
  constexpr int kWidth = Vec<T>::kWidth;
  const int64_t length = lines.length, rows = lines.outer;
  if (length > kShortLine) {
    return parallel_for(rows, parts, [&](int64_t begin, int64_t end, int part) {
      for (int64_t row = begin; row < end; ++row) visit(Along<T>{length, row}, part);
    });
  }
  parallel_for(ceil_div(rows, kWidth), parts, [&](int64_t begin, int64_t end, int part) {
    for (int64_t row = begin * kWidth; row < end * kWidth; row += kWidth) {
      visit(Across<T>{length, row, static_cast<int>(smaller(kWidth, rows - row))}, part);
    }
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
