#pragma once

// Lines that lie across memory. One group of them would use a sliver of many distant pages, and evict itself from the
// cache between passes. So a panel of many neighbouring lines is copied to a compact buffer first, and back after.

#include "lines.hpp"

namespace reel::cpu::REEL_TIER {

/// What a kernel reads and writes, all shaped like its lines. Any but `x` may be null.
template <class T>
struct Arrays {
  const T* x;
  const T* other;
  T* out;
};

/// Copies `count` lines, from `position` on, between an array and a panel whose rows are `stride` apart.
template <class T, bool kToPanel>
void copy_panel(const Lines& lines, int64_t position, int64_t count, const T* from, T* to, int64_t stride) {
  const int64_t length = lines.length, inner = lines.inner;
  for (int64_t column = 0, o = position / inner, i = position % inner; column < count; ++o, i = 0) {
    const int64_t run = smaller(count - column, inner - i), start = o * length * inner + i;
    for (int64_t k = 0; k < length; ++k) {
      const int64_t in_array = start + k * inner, in_panel = k * stride + column;
      for_vectors<T>(run, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
        Vec<T>::load(from + (kToPanel ? in_array : in_panel) + j, lanes)
            .store(to + (kToPanel ? in_panel : in_array) + j, lanes);
      });
    }
    column += run;
  }
}

/// Calls `visit(group, arrays, part)` until every line has been in one group. The group's places are in those arrays.
template <class T, class Visit>
REEL_INLINE Status for_lines(const Lines& lines, int parts, const Arrays<T>& arrays, Visit visit) {
  constexpr int64_t kWidth = Vec<T>::kWidth, kPanelElements = (24 << 10) / sizeof(T), kLongestCopied = 1 << 15;
  const int64_t length = lines.length, inner = lines.inner;
  if (inner == 1) {
    for_groups<T>(lines, parts, [&](const auto& group, int part) { visit(group, arrays, part); });
    return Status::ok;
  }
  // Lines that share one compact stretch of memory, or that are too long to copy, stay where they are.
  const bool copies = length <= kLongestCopied && (inner < kWidth || length * inner > kPanelElements);
  const int64_t fitting = ceil_div(kPanelElements / length + 1, kWidth) * kWidth, least = length <= 1024 ? 64 : kWidth;
  const int64_t width = fitting < least ? least : smaller(fitting, 1024);
  const int64_t stride = width | kWidth;  // An odd count of vectors spreads the rows over the cache.
  const int64_t positions = lines.outer * inner;
  bool starved = false;
  parallel_for(ceil_div(positions, kWidth), parts, [&](int64_t begin, int64_t end, int part) {
    T* room = copies ? static_cast<T*>(scratch(2 * length * stride * int64_t{sizeof(T)})) : nullptr;
    if (copies && !room) return __atomic_store_n(&starved, true, __ATOMIC_RELAXED);
    // The result overwrites the last input, element by element.
    T* last = room + (copies && arrays.other ? length * stride : 0);
    const Arrays<T> seen =
        copies ? Arrays<T>{room, arrays.other ? last : nullptr, arrays.out ? last : nullptr} : arrays;
    for (int64_t position = begin * kWidth, stop = smaller(end * kWidth, positions); position < stop;) {
      const int64_t count = smaller(copies ? width : inner - position % inner, stop - position);
      const int64_t start = position / inner * length * inner + position % inner, first = copies ? 0 : start;
      if (copies) copy_panel<T, true>(lines, position, count, arrays.x, room, stride);
      if (copies && arrays.other) copy_panel<T, true>(lines, position, count, arrays.other, last, stride);
      for (int64_t i = 0; i < count; i += kWidth) {
        // Memory works during the arithmetic, on the next panel's inputs and this one's result.
        for (int64_t k = 0; copies && inner >= width && k < length; ++k) {
          prefetch(arrays.x, start + k * inner + i + count);
          if (arrays.other) prefetch(arrays.other, start + k * inner + i + count);
          if (arrays.out) prefetch(arrays.out, start + k * inner + i);
        }
        const auto lanes = static_cast<int>(smaller(kWidth, count - i));
        visit(Across<T>{length, position + i, lanes, first + i, copies ? stride : inner}, seen, part);
      }
      if (copies && arrays.out) copy_panel<T, false>(lines, position, count, last, arrays.out, stride);
      position += count;
    }
  });
  return starved ? Status::out_of_memory : Status::ok;
}

}  // namespace reel::cpu::REEL_TIER
