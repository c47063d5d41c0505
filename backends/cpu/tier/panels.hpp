#pragma once

// Lines that lie across memory. One vector of them would use a sliver of many distant pages, and evict itself from the
// cache between passes. So a panel of many neighbouring lines is copied to a compact buffer, and walked class by class.

#include "lines.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// A group of up to kMostLines lines, which keeps several vectors for each value per line. See lines.hpp.
template <class T>
struct Panel {
  using V = Vec<T>;
  static constexpr int64_t kMostLines = 1024 / sizeof(T), kLongestCopied = 1 << 15;
  int64_t length, inner, position, count;
  int64_t first;   ///< Where the first line starts.
  int64_t stride;  ///< Between the classes in a buffer, or 0 if the lines are too long to copy.
  bool one_run;    ///< Whether each class of all the lines is adjacent in the array.

  struct PerLine {
    V vectors[kMostLines / V::kWidth];
    PerLine() = default;
    REEL_INLINE PerLine(double value) {
      for (V& vector : vectors) vector = value;
    }
  };

  /// The panel's part of an array, there or in a buffer.
  struct Rows {
    T* data;
    int64_t stride;
    const T* origin;  ///< In the array.
  };

  struct Cursor {
    int64_t k, line, lanes;
    REEL_INLINE V load(const Rows& rows) const { return V::load(rows.data + k * rows.stride + line, lanes); }
    REEL_INLINE void store(const Rows& rows, V v) const { v.store(rows.data + k * rows.stride + line, lanes); }
    REEL_INLINE V valid(V v, V /*padding*/) const { return v; }
    REEL_INLINE V& of(PerLine& values) const { return values.vectors[static_cast<uint64_t>(line) / V::kWidth]; }
    REEL_INLINE V of(const PerLine& values) const { return values.vectors[static_cast<uint64_t>(line) / V::kWidth]; }
  };

  REEL_INLINE Rows in_place(const T* array) const { return {const_cast<T*>(array) + first, inner, array + first}; }
  REEL_INLINE Rows in_buffer(const T* array, V* buffer) const {
    return stride == 0 ? in_place(array) : Rows{reinterpret_cast<T*>(buffer), stride, array + first};
  }

  REEL_INLINE Rows read(const T* array, V* buffer) const {
    if (stride > 0) copy<true>(array, reinterpret_cast<T*>(buffer));
    return in_buffer(array, buffer);
  }
  REEL_INLINE Rows read_once(const T* array, V* buffer) const {
    return one_run ? in_place(array) : read(array, buffer);
  }
  REEL_INLINE Rows write(T* array, V* buffer) const { return one_run ? in_place(array) : in_buffer(array, buffer); }
  REEL_INLINE void commit(T* array, const V* buffer) const {
    if (!one_run) copy<false>(reinterpret_cast<const T*>(buffer), array);
  }

  template <bool kToBuffer>
  void copy(const T* from, T* to) const {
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

  REEL_INLINE void fetch_next(const Rows& rows, Cursor at) const {
    prefetch(rows.origin, count < inner ? at.k * inner + at.line + count : (length + at.k) * count + at.line);
  }

  template <class F>
  REEL_INLINE void at_class(int64_t k, F f) const {
    for_vectors<T>(count, [&](int64_t line, int64_t lanes) REEL_LAMBDA { f(Cursor{k, line, lanes}); });
  }
  template <class F>
  REEL_INLINE void each(F f) const {
    for (int64_t k = 0; k < length; ++k) at_class(k, f);
  }
  template <class F>
  REEL_INLINE PerLine sum(F term) const {
    const auto add = [&](PerLine& total, auto addend, int64_t k = 0) REEL_LAMBDA {
      at_class(k, [&](Cursor at) REEL_LAMBDA { at.of(total) = at.of(total) + addend(at); });
    };
    return in_blocks<PerLine>(
        length, [&](PerLine& total, int64_t k) REEL_LAMBDA { add(total, term, k); },
        [&](PerLine& total, const PerLine& part)
            REEL_LAMBDA { add(total, [&](Cursor at) REEL_LAMBDA { return at.of(part); }); });
  }
  template <class F, class... Values>
  REEL_INLINE PerLine per_line(F f, const Values&... values) const {
    PerLine result = 0;
    for (Cursor at{}; at.line < count; at.line += V::kWidth) at.of(result) = f(at.of(values)...);
    return result;
  }
  REEL_INLINE static V finish_sum(V v) { return v; }
  REEL_INLINE static V finish_max(V v) { return v; }

  REEL_INLINE void store_positions(T* values, const PerLine& v) const {
    at_class(0, [&](Cursor at) REEL_LAMBDA { at.of(v).store(values + position + at.line, at.lanes); });
  }
};

/// Calls `visit(panel, buffer, second buffer, part)` until every line has been in one panel.
template <class T, class Visit>
REEL_INLINE Status for_panels(const Lines& lines, int parts, Visit visit) {
  constexpr int64_t kWidth = Vec<T>::kWidth, kBufferElements = (24 << 10) / sizeof(T), kShortestRun = 64;
  const int64_t length = lines.length, inner = lines.inner, positions = lines.outer * inner;
  const int64_t fitting = ceil_div(kBufferElements / length + 1, kWidth) * kWidth;
  const int64_t least = length <= 1024 ? kShortestRun : kWidth;
  const int64_t width = fitting < least ? least : smaller(fitting, Panel<T>::kMostLines);
  // An odd count of vectors spreads a buffer's rows over the cache.
  const int64_t stride = length <= Panel<T>::kLongestCopied ? width | kWidth : 0;
  const bool joins_runs = stride > 0 && inner < smaller(kShortestRun, width);
  bool starved = false;
  parallel_for(ceil_div(positions, kWidth), parts, [&](int64_t begin, int64_t end, int part) {
    auto* buffer = static_cast<Vec<T>*>(scratch((2 * length * stride + 1) * int64_t{sizeof(T)}));
    if (!buffer) return __atomic_store_n(&starved, true, __ATOMIC_RELAXED);
    for (int64_t position = begin * kWidth, stop = smaller(end * kWidth, positions); position < stop;) {
      const int64_t i = position % inner;
      const int64_t count = smaller(joins_runs ? width : smaller(width, inner - i), stop - position);
      visit(Panel<T>{length, inner, position, count, (position - i) * length + i, stride, i + count <= inner}, buffer,
            buffer + length * stride / kWidth, part);
      position += count;
    }
  });
  return starved ? Status::out_of_memory : Status::ok;
}

/// What a kernel reads and writes, all shaped like its lines. Any but `x` may be null.
template <class T>
struct Arrays {
  const T* x;
  const T* other;
  T* out;
};

/// For kernels that work on one vector of lines at a time. Calls `visit(group, arrays, part)` until every line has been
/// in one group. The group's places are in those arrays.
template <class T, class Visit>
REEL_INLINE Status for_lines(const Lines& lines, int parts, const Arrays<T>& arrays, Visit visit) {
  using V = Vec<T>;
  if (lines.inner == 1) {
    for_groups<T>(lines, parts, [&](const auto& group, int part) { visit(group, arrays, part); });
    return Status::ok;
  }
  return for_panels<T>(lines, parts, [&](const Panel<T>& panel, V* buffer, V* second_buffer, int part) {
    const auto x = panel.read(arrays.x, buffer);
    const auto other = arrays.other ? panel.read(arrays.other, second_buffer) : x;
    V* last = arrays.other ? second_buffer : buffer;  // The result overwrites it, element by element.
    const auto out = arrays.out ? panel.in_buffer(arrays.out, last) : x;
    const Arrays<T> seen{x.data, arrays.other ? other.data : nullptr, arrays.out ? out.data : nullptr};
    for_vectors<T>(panel.count, [&](int64_t line, int64_t lanes) {
      for (int64_t k = 0; k < panel.length; ++k) {
        panel.fetch_next(x, {k, line, lanes});
        if (arrays.other) panel.fetch_next(other, {k, line, lanes});
        if (arrays.out) panel.fetch_next(out, {k, line, lanes});
      }
      visit(Across<T>{{}, panel.length, panel.position + line, static_cast<int>(lanes), line, x.stride}, seen, part);
    });
    if (arrays.out && panel.stride > 0) panel.template copy<false>(out.data, arrays.out);
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
