#pragma once

// Lets softmax and the class losses be written once for any axis. A kernel is handed a group of lines, and works on
// vectors that hold either successive classes of one line (Along) or one class of several lines (Across, and
// Panel in panels.hpp).

#include "../../formulas/losses.hpp"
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

/// For the groups in which one vector holds a value for each line.
struct OneVector {
  /// The part of a value per line that belongs to a cursor's lines.
  template <class V>
  REEL_INLINE static V& of(V& values) {
    return values;
  }
  /// Computes a value per line from others.
  template <class F, class... Values>
  REEL_INLINE static auto per_line(F f, Values... values) {
    return f(values...);
  }
};

/// One line of adjacent elements.
template <class T>
struct Along : OneVector {
  using V = Vec<T>;
  using PerLine = V;
  static constexpr int count = 1;
  static constexpr int64_t class_stride = 1;
  int64_t length, position;

  /// One vector's worth of classes.
  struct Cursor : OneVector {
    int64_t offset, lanes;
    REEL_INLINE V load(const T* line) const { return V::load(line + offset, lanes); }
    REEL_INLINE V per_class(const T* values) const { return load(values); }
    REEL_INLINE void store(T* line, V v) const { v.store(line + offset, lanes); }
    /// `v`, but `padding` in lanes past the end of the line.
    REEL_INLINE V valid(V v, V padding) const {
      return lanes == V::kWidth ? v : select(V::first_lanes(lanes), v, padding);
    }
  };

  /// Where line `lane` of the group starts in the array.
  REEL_INLINE int64_t start(int /*lane*/) const { return position * length; }
  /// What cursors load the array through.
  REEL_INLINE const T* read(const T* array, V* /*buffer*/) const { return array + start(0); }
  /// The same for one pass.
  REEL_INLINE const T* read_once(const T* array, V* buffer) const { return read(array, buffer); }
  /// What cursors store to. The array has the values after `commit`.
  REEL_INLINE T* write(T* array, V* /*buffer*/) const { return array + start(0); }
  REEL_INLINE void commit(T* /*array*/, const V* /*buffer*/) const {}

  /// For a pass that is bound by arithmetic, which can meanwhile load the next line of an array.
  REEL_INLINE void fetch_next(const T* line, Cursor at) const { prefetch(line, length + at.offset); }

  template <class F>
  REEL_INLINE void each(F f) const {
    for_vectors<T>(length, [&](int64_t i, int64_t lanes) REEL_LAMBDA { f(Cursor{{}, i, lanes}); });
  }
  template <class F>
  REEL_INLINE V sum(F term) const {
    const int64_t whole = length / V::kWidth;
    V total = blocked_sum<V>(whole, [&](int64_t i) REEL_LAMBDA { return term(Cursor{{}, i * V::kWidth, V::kWidth}); });
    if (const Cursor tail{{}, whole * V::kWidth, length % V::kWidth}; tail.lanes > 0)
      total = total + tail.valid(term(tail), 0);
    return total.total();
  }
  /// From one partial result per lane to one result per line.
  REEL_INLINE V finish_sum(V v) const { return v.total(); }
  REEL_INLINE V finish_max(V v) const { return v.largest(); }

  REEL_INLINE V load_positions(const T* values) const { return values[position]; }
  REEL_INLINE void store_positions(T* values, V v) const { values[position] = v.first(); }
  /// The vector of `f(lane)` for each line of the group.
  template <class F>
  REEL_INLINE V per_position(F f) const {
    return f(0);
  }
};

/// Up to kWidth lines, one per lane.
template <class T>
struct Across : OneVector {
  using V = Vec<T>;
  using PerLine = V;
  int64_t length, position;
  int count;
  int64_t first, class_stride;  ///< Where the first line starts, and the step along it.

  struct Cursor : OneVector {
    int64_t k, offset, lanes;
    REEL_INLINE V load(const T* line) const { return V::load(line + offset, lanes); }
    REEL_INLINE V per_class(const T* values) const { return values[k]; }
    REEL_INLINE void store(T* line, V v) const { v.store(line + offset, lanes); }
    REEL_INLINE V valid(V v, V /*padding*/) const { return v; }
  };

  REEL_INLINE bool buffered() const { return class_stride == 1; }
  REEL_INLINE Cursor at(int64_t k) const {
    return buffered() ? Cursor{{}, k, k * V::kWidth, V::kWidth} : Cursor{{}, k, k * class_stride, count};
  }
  REEL_INLINE int64_t start(int lane) const { return first + lane * (class_stride == 1 ? length : 1); }

  const T* read(const T* array, V* buffer) const {
    if (!buffered()) return array + first;
    if (length < 1) __builtin_unreachable();
    T* copy = reinterpret_cast<T*>(buffer);
    for (int64_t k = 0; k < length; k += V::kWidth) {
      transpose_block(array + first + k, length, count, smaller(V::kWidth, length - k), copy + k * V::kWidth, V::kWidth,
                      V::kWidth);
    }
    return copy;
  }
  REEL_INLINE const T* read_once(const T* array, V* buffer) const { return read(array, buffer); }
  REEL_INLINE T* write(T* array, V* buffer) const { return buffered() ? reinterpret_cast<T*>(buffer) : array + first; }
  void commit(T* array, const V* buffer) const {
    for (int64_t k = 0; buffered() && k < length; k += V::kWidth) {
      const int64_t classes = smaller(V::kWidth, length - k);
      transpose_block(reinterpret_cast<const T*>(buffer + k), V::kWidth, classes, count, array + first + k, length,
                      classes);
    }
  }

  REEL_INLINE void fetch_next(const T* /*line*/, Cursor /*at*/) const {}

  template <class F>
  REEL_INLINE void each(F f) const {
    for (int64_t k = 0; k < length; ++k) f(at(k));
  }
  template <class F>
  REEL_INLINE V sum(F term) const {
    return blocked_sum<V>(length, [&](int64_t k) REEL_LAMBDA { return term(at(k)); });
  }
  REEL_INLINE V finish_sum(V v) const { return v; }
  REEL_INLINE V finish_max(V v) const { return v; }

  REEL_INLINE V load_positions(const T* values) const { return V::load(values + position, count); }
  REEL_INLINE void store_positions(T* values, V v) const { v.store(values + position, count); }
  template <class F>
  REEL_INLINE V per_position(F f) const {
    T values[V::kWidth] = {};
    for (int lane = 0; lane < count; ++lane) values[lane] = f(lane);
    return V::load(values);
  }
};

/// The sum over a group's lines of a per-position vector.
template <class Group, class V>
REEL_INLINE double sum_of_positions(const Group& group, V v) {
  return select(V::first_lanes(group.count), v, 0).total().first();
}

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
      for (int64_t row = begin; row < end; ++row) visit(Along<T>{{}, length, row}, part);
    });
  }
  parallel_for(ceil_div(rows, kWidth), parts, [&](int64_t begin, int64_t end, int part) {
    for (int64_t row = begin * kWidth; row < end * kWidth; row += kWidth) {
      visit(Across<T>{{}, length, row, static_cast<int>(smaller(kWidth, rows - row)), row * length, 1}, part);
    }
  });
}

/// See formulas/losses.hpp.
template <class PerLine>
struct Summary {
  PerLine top, rest;
};

/// Also hands each exp(shifted(x, top)) to `keep(cursor, value)`.
template <class T, class Group, class Values, class Keep>
REEL_INLINE Summary<typename Group::PerLine> summarise(const Group& group, const Values& x, Keep keep) {
  using V = Vec<T>;
  typename Group::PerLine tops = -formula::kInfinity;
  group.each([&](auto at) REEL_LAMBDA { at.of(tops) = fast_max(at.of(tops), at.valid(at.load(x), at.of(tops))); });
  tops = group.per_line([&](V top) REEL_LAMBDA { return group.finish_max(top); }, tops);
  typename Group::PerLine met = 0;  // 1 in the lanes that have met a top entry. The first in each stays out of the sum.
  const auto others = group.sum([&](auto at) REEL_LAMBDA {
    const V value = at.load(x), top = at.of(tops), seen = at.of(met), power = exp(value - top);
    group.fetch_next(x, at);
    keep(at, select(value == top, 1, power));
    at.of(met) = at.valid(select(value == top, 1, seen), seen);
    return select(value == top, seen, power);
  });
  return {tops,
          group.per_line([&](V sum, V seen) REEL_LAMBDA { return sum + (group.finish_sum(seen) - 1); }, others, met)};
}

template <class T, class Group, class Values>
REEL_INLINE auto summarise(const Group& group, const Values& x) {
  return summarise<T>(group, x, [](auto, auto) REEL_LAMBDA {});
}

}  // namespace reel::detail::cpu::REEL_TIER
