#pragma once

// What each pass of a convolution comes down to, and the sums that finish a weight's gradient.

#include "arena.hpp"
#include "tile.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// One axis of a stencil. Pixel o, of `count`, reads source position origin + o * stride + t * spacing with the
/// weight's tap first_tap + t * tap_step, and belongs at first_place + o * place_step of the result.
struct StencilAxis {
  int64_t source, places, kernel;  ///< The lengths of the source, the result and the weight.
  int64_t count, taps;
  int64_t origin, stride = 1, spacing = 1;
  int64_t first_tap = 0, tap_step = 1, first_place = 0, place_step = 1;
};

/// In each group, every one of the result's `lanes` sums over the taps and over the source's `channels`.
struct Stencil {
  int64_t batch;
  StencilAxis rows, columns;
  int64_t groups, lanes, channels;
  int64_t lane_stride, channel_stride;  ///< In the weight.
  bool zero_absorbs;                    ///< As in MatmulCall.

  int64_t pixels() const { return batch * rows.count * columns.count; }
  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t kernel() const { return rows.kernel * columns.kernel; }

  /// Calls `visit(row, element)` for each tap and, within it, for `count` channels. Rows count the calls, and the
  /// element is channel * kernel() + the tap's place in the kernel.
  template <class Visit>
  REEL_INLINE void for_taps(int64_t count, Visit visit) const {
    for (int64_t y = 0, row = 0, size = kernel(); y < rows.taps; ++y) {
      for (int64_t x = 0; x < columns.taps; ++x) {
        const int64_t tap =
            (rows.first_tap + y * rows.tap_step) * columns.kernel + columns.first_tap + x * columns.tap_step;
        for (int64_t c = 0; c < count; ++c) visit(row++, c * size + tap);
      }
    }
  }
  /// A lane's elements are adjacent in the weight over all of `count` channels or, transposed, over each one's taps.
  int64_t weight_runs(int64_t count) const { return lane_stride > channel_stride ? 1 : count; }
};

/// The numbers i below `count` for which origin + i * step is in [0, limit).
struct Inside {
  int64_t begin, end;
  REEL_INLINE Inside(int64_t origin, int64_t step, int64_t count, int64_t limit) {
    const auto steps_in = [&](int64_t distance) REEL_LAMBDA {
      return distance <= 0 ? 0 : smaller(count, step == 1 ? distance : ceil_div(distance, step));
    };
    begin = steps_in(-origin);
    end = larger(begin, steps_in(limit - origin));
  }
  REEL_INLINE int64_t count() const { return end - begin; }
};

/// Writes, or adds to `totals`, the sums of the columns of `b`.
template <class T>
void sum_columns(Operand<T> b, int64_t pixels, int64_t width, T* totals, bool adds) {
  using V = Vec<T>;
  for_vectors<T>(width, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
    V sums[4] = {};
    int64_t p = 0;
    for (; p + 4 <= pixels; p += 4) {
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = sums[i] + V::load(b.from(p + i, j).data, lanes);
    }
    for (; p < pixels; ++p) sums[0] = sums[0] + V::load(b.from(p, j).data, lanes);
    const V total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    (adds ? total + V::load(totals + j, lanes) : total).store(totals + j, lanes);
  });
}

/// Adds `others` arrays, `stride` apart, in their order.
template <class T>
void add_shares(T* totals, int64_t count, const T* first, int64_t stride, int others) {
  using V = Vec<T>;
  parallel_for(count, parts_for(count * others), [&](int64_t begin, int64_t end, int /*part*/) {
    for_vectors<T>(end - begin, [&](int64_t i, int64_t lanes) REEL_LAMBDA {
      V total = V::load(totals + begin + i, lanes);
      for (int other = 0; other < others; ++other) total = total + V::load(first + other * stride + begin + i, lanes);
      total.store(totals + begin + i, lanes);
    });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
