#pragma once

// The groups of lines on which softmax and the class losses are written, for any axis. A kernel makes several passes
// over a line, and each must wait for the result of the one before. So a group holds many lines, and each pass goes
// over all of them, which keeps the processor busy.

#include "../../formulas/losses.hpp"
#include "lines.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// What the groups have in common: `count` lines from `position` on, and values that there is one of per line.
template <class T, int64_t kMost>
struct LineGroup {
  using V = Vec<T>;
  static constexpr int64_t kMostLines = kMost;
  int64_t length, position, count;

  /// Only the vectors that hold the group's lines are set. Assigning one copies them all, which `update` avoids.
  struct PerLine {
    alignas(sizeof(V)) T values[kMost];
    REEL_INLINE V vector(int64_t line) const { return V::load(values + line); }
    REEL_INLINE void set_vector(int64_t line, V v) { v.store(values + line); }
  };

  /// Computes a value per line from others, a vector at a time. `result` may be one of them.
  template <class F, class... Values>
  REEL_INLINE void update(PerLine& result, F f, const Values&... values) const {
    for_each_vector([&](int64_t line) REEL_LAMBDA { result.set_vector(line, f(values.vector(line)...)); });
  }
  template <class F, class... Values>
  REEL_INLINE PerLine per_line(F f, const Values&... values) const {
    PerLine result;
    update(result, f, values...);
    return result;
  }
  REEL_INLINE PerLine filled(V value) const {
    return per_line([&]() REEL_LAMBDA { return value; });
  }
  /// `f(line)` for each line.
  template <class F>
  REEL_INLINE PerLine one_by_one(F f) const {
    PerLine result;
    result.set_vector((count - 1) & -V::kWidth, 0);
    for (int64_t line = 0; line < count; ++line) result.values[line] = f(line);
    return result;
  }

  REEL_INLINE PerLine load_positions(const T* array) const {
    PerLine result;
    for_each_vector([&](int64_t line) REEL_LAMBDA {
      result.set_vector(line, V::load(array + position + line, smaller(V::kWidth, count - line)));
    });
    return result;
  }
  REEL_INLINE void store_positions(T* array, const PerLine& v) const {
    for_each_vector([&](int64_t line) REEL_LAMBDA {
      v.vector(line).store(array + position + line, smaller(V::kWidth, count - line));
    });
  }

  /// Calls `f(first line)` for each vector of a PerLine that is in use.
  template <class F>
  REEL_INLINE void for_each_vector(F f) const {
    int64_t line = 0;
    do {
      f(line);
      line += V::kWidth;
    } while (kMost > V::kWidth && line < count);
  }
};

/// See formulas/losses.hpp.
template <class PerLine>
struct Summary {
  PerLine top, rest;
};

/// What a vector of entries adds to `rest`. The first top entry that each lane meets stays out of the sum, and `met`
/// then becomes 1. It also hands exp(shifted(value, top)) to `keep`.
template <class V, class Keep>
REEL_INLINE V rest_term(V value, V top, V& met, Keep keep) {
  const V power = exp(value - top), term = select(value == top, met, power);
  keep(select(value == top, 1, power));
  met = select(value == top, 1, met);
  return term;
}

/// Lines as rows: a vector holds successive classes of one line. They are worked on where they lie, unless they are on
/// an inner axis and have to be transposed into a buffer.
template <class T, class Base = LineGroup<T, Vec<T>::kWidth>>
struct Rows : Base {
  using V = Vec<T>;
  using Base::length, Base::position, Base::count, typename Base::PerLine;
  int64_t inner;
  int64_t first;  ///< Where the first line starts.

  /// One vector's worth of a group.
  struct Cursor {
    typename Along<T>::Cursor classes;
    int64_t line, start;
    REEL_INLINE V load(const T* rows) const { return classes.load(rows + start); }
    REEL_INLINE void store(T* rows, V v) const { classes.store(rows + start, v); }
    REEL_INLINE V per_class(const T* values) const { return classes.load(values); }
    /// The part of a value per line that belongs to the cursor's lanes.
    REEL_INLINE V of(const PerLine& v) const { return v.values[line]; }
  };

  /// What cursors load the array through.
  REEL_INLINE const T* read(const T* array, V* buffer) const {
    if (inner == 1) return array + first;
    transpose(array + first, inner, length, count, reinterpret_cast<T*>(buffer), length);
    return reinterpret_cast<T*>(buffer);
  }
  /// The same for one pass.
  REEL_INLINE const T* read_once(const T* array, V* buffer) const { return read(array, buffer); }
  /// What cursors store to. The array has the values after `commit`.
  REEL_INLINE T* write(T* array, V* buffer) const { return inner == 1 ? array + first : reinterpret_cast<T*>(buffer); }
  REEL_INLINE void commit(T* array, const V* buffer) const {
    if (inner > 1) transpose(reinterpret_cast<const T*>(buffer), length, count, length, array + first, inner);
  }
  /// Class k of one line, in what `read` or `write` gave.
  template <class Element>
  REEL_INLINE Element& entry(Element* rows, int64_t line, int64_t k) const {
    return rows[line * length + k];
  }

  /// For a pass that is bound by arithmetic, which can meanwhile load the next group of an array.
  REEL_INLINE void fetch_next(const T* rows, Cursor at) const {
    prefetch(rows, count * length + at.start + at.classes.offset);
  }

  template <class F>
  REEL_INLINE void each(F f) const {
    for (int64_t line = 0; line < count; ++line) {
      row().each([&](auto classes) REEL_LAMBDA { f(Cursor{classes, line, line * length}); });
    }
  }
  template <class F>
  REEL_INLINE PerLine sum(F term) const {
    return this->one_by_one([&](int64_t line) REEL_LAMBDA { return row_sum(line, term); });
  }

  /// Also hands each exp(shifted(x, top)) to `keep(cursor, value)`.
  template <class Keep>
  REEL_INLINE Summary<PerLine> summarise(const T* x, Keep keep) const {
    const PerLine tops = this->one_by_one([&](int64_t line) REEL_LAMBDA {
      V top = -formula::kInfinity;
      row().each([&](auto at) REEL_LAMBDA { top = fast_max(top, at.valid(at.load(x + line * length), top)); });
      return top.largest().first();
    });
    return {tops, this->one_by_one([&](int64_t line) REEL_LAMBDA {
              const V top = tops.values[line];
              V met = 0;
              const T others = row_sum(line, [&](Cursor at) REEL_LAMBDA {
                fetch_next(x, at);
                const V value = at.classes.valid(at.load(x), __builtin_nan(""));  // The padding is no top entry.
                return rest_term(value, top, met, [&](V power) REEL_LAMBDA { keep(at, power); });
              });
              return others + (met.total().first() - 1);
            })};
  }

 private:
  REEL_INLINE Along<T> row() const { return {length, 0}; }
  template <class F>
  REEL_INLINE T row_sum(int64_t line, F term) const {
    return row().sum([&](auto classes) REEL_LAMBDA { return term(Cursor{classes, line, line * length}); }).first();
  }
};

/// Lines that lie across memory, or short rows. A vector holds one class of several lines. One vector of lines would
/// use a sliver of many distant pages, and evict itself from the cache between passes. So a panel of many neighbouring
/// lines is copied to a compact buffer, and walked class by class. Its members mean what those of Rows do.
template <class T, class Base = LineGroup<T, 1024 / sizeof(T)>>
struct Panel : Base {
  using V = Vec<T>;
  using Base::length, Base::position, Base::count, typename Base::PerLine;
  int64_t inner;
  int64_t first;   ///< Where the first line starts.
  int64_t stride;  ///< Between the classes in a buffer, or 0 if the lines are too long to copy.
  bool one_run;    ///< Whether each class of all the lines is adjacent in the array.

  /// The panel's part of an array, there or in a buffer.
  struct View {
    T* data;
    int64_t stride;
    const T* origin;  ///< In the array.
  };

  struct Cursor {
    int64_t k, line, lanes;
    REEL_INLINE V load(const View& view) const { return V::load(view.data + k * view.stride + line, lanes); }
    REEL_INLINE void store(const View& view, V v) const { v.store(view.data + k * view.stride + line, lanes); }
    REEL_INLINE V per_class(const T* values) const { return values[k]; }
    REEL_INLINE V of(const PerLine& v) const { return v.vector(line); }
  };

  REEL_INLINE View read(const T* array, V* buffer) const {
    if (stride > 0) copy<true>(array, reinterpret_cast<T*>(buffer));
    return in_buffer(array, buffer);
  }
  REEL_INLINE View read_once(const T* array, V* buffer) const {
    return one_run ? in_place(array) : read(array, buffer);
  }
  REEL_INLINE View write(T* array, V* buffer) const { return one_run ? in_place(array) : in_buffer(array, buffer); }
  REEL_INLINE void commit(T* array, const V* buffer) const {
    if (!one_run) copy<false>(reinterpret_cast<const T*>(buffer), array);
  }
  REEL_INLINE T& entry(const View& view, int64_t line, int64_t k) const { return view.data[k * view.stride + line]; }

  REEL_INLINE void fetch_next(const View& view, Cursor at) const {
    prefetch(view.origin, (count < inner ? at.k * inner + count : (length + at.k) * count) + at.line);
  }

  template <class F>
  REEL_INLINE void each(F f) const {
    for (int64_t k = 0; k < length; ++k) at_class(k, f);
  }
  /// Adds in blocks of blocks, as `in_blocks` does.
  template <class F>
  REEL_INLINE PerLine sum(F term) const {
    constexpr int64_t kBlock = 64;
    PerLine block = this->filled(0);
    const auto carry = [&](PerLine& from, PerLine& to, bool is_first) REEL_LAMBDA {
      this->for_each_vector([&](int64_t line) REEL_LAMBDA {
        to.set_vector(line, is_first ? from.vector(line) : to.vector(line) + from.vector(line));
        from.set_vector(line, 0);
      });
    };
    PerLine blocks, total;
    for (int64_t k = 0; k < length; ++k) {
      at_class(k, [&](Cursor at) REEL_LAMBDA { block.set_vector(at.line, at.of(block) + term(at)); });
      const bool last = k + 1 == length;
      if (last || (k + 1) % kBlock == 0) carry(block, blocks, k < kBlock);
      if (last || (k + 1) % (kBlock * kBlock) == 0) carry(blocks, total, k < kBlock * kBlock);
    }
    return total;
  }

  template <class Keep>
  REEL_INLINE Summary<PerLine> summarise(const View& x, Keep keep) const {
    Summary<PerLine> lines{this->filled(-formula::kInfinity), this->filled(0)};
    each([&](Cursor at) REEL_LAMBDA { lines.top.set_vector(at.line, fast_max(at.of(lines.top), at.load(x))); });
    PerLine met = this->filled(0);
    const PerLine others = sum([&](Cursor at) REEL_LAMBDA {
      fetch_next(x, at);
      V seen = at.of(met);
      const V term = rest_term(at.load(x), at.of(lines.top), seen, [&](V power) REEL_LAMBDA { keep(at, power); });
      met.set_vector(at.line, seen);
      return term;
    });
    this->update(lines.rest, [](V sum, V seen) REEL_LAMBDA { return sum + (seen - 1); }, others, met);
    return lines;
  }

 private:
  REEL_INLINE View in_place(const T* array) const { return {const_cast<T*>(array) + first, inner, array + first}; }
  REEL_INLINE View in_buffer(const T* array, V* buffer) const {
    return stride == 0 ? in_place(array) : View{reinterpret_cast<T*>(buffer), stride, array + first};
  }

  template <class F>
  REEL_INLINE void at_class(int64_t k, F f) const {
    for_vectors<T>(count, [&](int64_t line, int64_t lanes) REEL_LAMBDA { f(Cursor{k, line, lanes}); });
  }

  template <bool kToBuffer>
  void copy(const T* from, T* to) const {
    if (inner == 1 && kToBuffer) return gather_columns(from + first, length, count, length, to, stride);
    if (inner == 1) return scatter_columns(from, stride, count, length, to + first, length);
    const int64_t classes = length, step = inner, buffer_step = stride;
    for (int64_t line = 0, start = first, run = smaller(count, step - position % step); line < count;) {
      const auto move = [&](int64_t k, int64_t j, int64_t lanes) REEL_LAMBDA {
        const int64_t in_array = start + k * step + j, in_buffer = k * buffer_step + line + j;
        V::load(from + (kToBuffer ? in_array : in_buffer), lanes).store(to + (kToBuffer ? in_buffer : in_array), lanes);
      };
      for (int64_t k = 0; k < classes && run < V::kWidth; ++k) move(k, 0, run);
      for (int64_t k = 0; k < classes && run >= V::kWidth; ++k) {
        for_vectors<T>(run, [&](int64_t j, int64_t lanes) REEL_LAMBDA { move(k, j, lanes); });
      }
      start += (classes - 1) * step + run;
      line += run;
      run = smaller(count - line, step);
    }
  }
};

/// How lines are put into groups.
template <class T>
struct Grouping {
  static constexpr int64_t kWidth = Vec<T>::kWidth, kShortestRun = 64, kShortestRow = 32, kLongestCopied = 1 << 15;
  static constexpr int64_t kRowsElements = (8 << 10) / sizeof(T), kPanelElements = (24 << 10) / sizeof(T);

  explicit Grouping(const Lines& lines) {
    const int64_t length = lines.length, inner = lines.inner, positions = lines.outer * inner;
    const int64_t fitting = ceil_div(kPanelElements / length + 1, kWidth) * kWidth;
    const int64_t least = length <= 1024 ? kShortestRun : kWidth;
    width = fitting < least ? least : smaller(fitting, Panel<T>::kMostLines);
    // A panel of only a vector of lines would wait for its own sums. But it fetches distant lines better than Rows do.
    const bool narrow = smaller(width, positions) < 2 * kWidth && inner <= kShortestRun && length >= 4 * kShortestRow &&
                        length <= kLongestCopied;
    as_rows = inner == 1 ? length >= kShortestRow || positions < 4 : narrow;
    if (as_rows) width = smaller(kWidth, inner == 1 ? ceil_div(kRowsElements, length) : inner);
    // An odd count of vectors spreads a panel's rows over the cache.
    stride = length <= kLongestCopied ? width | kWidth : 0;
    buffer_vectors = as_rows ? (inner == 1 ? 0 : ceil_div(length * width, kWidth)) : length * stride / kWidth;
    joins_runs = as_rows ? inner == 1 : stride > 0 && inner < smaller(kShortestRun, width);
  }

  bool as_rows;
  bool joins_runs;  ///< Whether a group may span several indices of the outer axes.
  int64_t width;    ///< The most lines in a group.
  int64_t stride;   ///< Of a Panel.
  int64_t buffer_vectors;
};

/// Calls `visit(group, buffer, second buffer, part)` until every line has been in one group.
template <class T, class Visit>
REEL_INLINE Status for_panels(const Lines& lines, int parts, Visit visit) {
  const int64_t length = lines.length, inner = lines.inner, positions = lines.outer * inner;
  const Grouping<T> plan(lines);
  const int64_t grain = plan.as_rows && inner == 1 ? 1 : Vec<T>::kWidth;
  bool starved = false;
  parallel_for(ceil_div(positions, grain), parts, [&](int64_t begin, int64_t end, int part) {
    auto* buffer = static_cast<Vec<T>*>(scratch((2 * plan.buffer_vectors + 1) * int64_t{sizeof(Vec<T>)}));
    if (!buffer) return __atomic_store_n(&starved, true, __ATOMIC_RELAXED);
    Vec<T>* second = buffer + plan.buffer_vectors;
    for (int64_t position = begin * grain, stop = smaller(end * grain, positions); position < stop;) {
      const int64_t i = inner == 1 ? 0 : position % inner, first = (position - i) * length + i;
      const int64_t count = smaller(plan.joins_runs ? plan.width : smaller(plan.width, inner - i), stop - position);
      if (plan.as_rows) {
        visit(Rows<T>{{length, position, count}, inner, first}, buffer, second, part);
      } else {
        visit(Panel<T>{{length, position, count}, inner, first, plan.stride, i + count <= inner}, buffer, second, part);
      }
      position += count;
    }
  });
  return starved ? Status::out_of_memory : Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
