#pragma once

// A depthwise convolution has no product in it to reuse: each channel only meets its own taps. It is bound by memory,
// so these kernels read the images where they lie, with the channels across the vectors, and skip the padding.

#include "stencil.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// For r below kRows, sums[r] += the sum over k of a[r * a_row + k * a_step] b[k * b_step], lane by lane.
template <class T, int kRows, int kVectors>
struct LaneSums {
  using V = Vec<T>;
  int64_t lanes;  ///< Of each vector: all, unless there is only one.
  V sums[kRows][kVectors] = {};

  template <class Visit>
  REEL_INLINE void each(Visit visit) {
    REEL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * V::kWidth);
    }
  }
  template <bool kZeroAbsorbs>
  REEL_INLINE void add(int64_t count, const T* a, int64_t a_row, int64_t a_step, const T* b, int64_t b_step) {
    for (; count > 0; --count, a += a_step, b += b_step) {
      each([&](V& sum, int r, int c) REEL_LAMBDA {
        sum = formula::multiply_add<kZeroAbsorbs>(V::load(a + r * a_row + c, lanes), V::load(b + c, lanes), sum);
      });
    }
  }
  REEL_INLINE bool has_nan() {
    Mask<T> found = V::first_lanes(0);
    each([&](V& sum, int /*row*/, int /*channel*/) REEL_LAMBDA { found = found | isnan(sum); });
    return any(found);
  }
};

/// The stencil has one lane and one channel in each group.
template <class T>
class Depthwise {
 public:
  Depthwise(const Stencil& s, const T* source)
      : rows_(s.rows),
        columns_(s.columns),
        channels_(s.groups),
        stride_(round_up(s.groups, V::kWidth)),
        source_(source),
        all_rows_(s.batch * s.rows.count),
        parts_(parts_for(s.pixels() * stride_ * (2 + s.taps() / 2), all_rows_)),
        zero_absorbs_(s.zero_absorbs) {}

  Status write_image(const Stencil& s, const T* weight, const T* bias, T* result) const {
    T* packed = nullptr;  // By tap and channel, and last the bias.
    if (!cut_scratch([&](Arena& arena) { packed = arena.take<T>((s.taps() + 1) * stride_); }))
      return Status::out_of_memory;
    s.for_taps(1, [&](int64_t row, int64_t tap) {
      for (int64_t c = 0, kernel = s.kernel(); c < channels_; ++c) packed[row * stride_ + c] = weight[c * kernel + tap];
    });
    T* const last_row = packed + s.taps() * stride_;
    const int64_t bytes = channels_ * int64_t{sizeof(T)};
    bias ? __builtin_memcpy(last_row, bias, bytes) : __builtin_memset(last_row, 0, bytes);
    parallel_for(all_rows_, parts_, [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t row = begin; row < end; ++row) write_row(row, packed, result);
    });
    return Status::ok;
  }

  Status write_weight(const T* y, T* weight, T* bias) const {
    const int64_t taps = rows_.taps * columns_.taps, size = (taps + 1) * stride_;
    T* sums = nullptr;  // Per thread, laid out like a packed weight.
    if (!cut_scratch([&](Arena& arena) { sums = arena.take<T>(parts_ * size); })) return Status::out_of_memory;
    sum_rows<false>(y, sums, size);
    if (zero_absorbs_) {
      bool has_nan = false;
      for (int64_t i = 0; i < taps * stride_; i += V::kWidth) has_nan |= any(isnan(V::load(sums + i)));
      if (has_nan) sum_rows<true>(y, sums, size);
    }
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t tap = 0; tap < taps; ++tap) weight[c * taps + tap] = sums[tap * stride_ + c];
      if (bias) bias[c] = sums[taps * stride_ + c];
    }
    return Status::ok;
  }

 private:
  using V = Vec<T>;

  /// The rows of taps that lie inside the source for one row of the result, and the start of the first.
  struct Band {
    Inside taps;
    const T* first;
    int64_t step;
  };
  REEL_INLINE Band band_of(int64_t row) const {
    const int64_t y = rows_.origin + row % rows_.count * rows_.stride, pitch = columns_.source * channels_;
    const Inside taps(y, rows_.spacing, rows_.taps, rows_.source);
    const int64_t first = taps.count() > 0 ? y + taps.begin * rows_.spacing : 0;
    return {taps, source_ + (row / rows_.count * rows_.source + first) * pitch, rows_.spacing * pitch};
  }

  /// Calls `step(sums, first channel)` with empty sums, until all channels are done.
  template <int kRows, class Step>
  REEL_INLINE void for_channels(Step step) const {
    const int64_t channels = channels_;
    int64_t c = 0;
    for (; c + kPanelWidth<T> <= channels; c += kPanelWidth<T>) step(LaneSums<T, kRows, kTileVectors>{V::kWidth}, c);
    if (kTileVectors > 2 && c + 2 * V::kWidth <= channels)
      step(LaneSums<T, kRows, 2>{V::kWidth}, c), c += 2 * V::kWidth;
    for (; c < channels; c += V::kWidth) step(LaneSums<T, kRows, 1>{smaller(V::kWidth, channels - c)}, c);
  }

  /// `kPixels` neighbours from `x` on, which have the same `taps` inside the source.
  template <int kPixels, bool kZeroAbsorbs = false>
  REEL_INLINE void write_pixels(const Band band, const Inside taps, int64_t x, const T* packed, T* row) const {
    const StencilAxis axis = columns_;
    const int64_t channels = channels_, stride = stride_, tap_rows = taps.count() > 0 ? band.taps.count() : 0;
    const int64_t first = (axis.origin + x * axis.stride + taps.begin * axis.spacing) * channels;
    const T *weight = packed + (band.taps.begin * axis.taps + taps.begin) * stride,
            *bias = packed + rows_.taps * axis.taps * stride;
    T* out = row + x * axis.place_step * channels;
    bool redoes = false;
    for_channels<kPixels>([&](auto sums, int64_t c) REEL_LAMBDA {
      sums.each([&](V& sum, int /*pixel*/, int j) REEL_LAMBDA { sum = V::load(bias + c + j, sums.lanes); });
      for (int64_t y = 0; y < tap_rows; ++y) {
        sums.template add<kZeroAbsorbs>(taps.count(), band.first + y * band.step + first + c, axis.stride * channels,
                                        axis.spacing * channels, weight + y * axis.taps * stride + c, stride);
      }
      sums.each([&](V& sum, int pixel, int j)
                    REEL_LAMBDA { sum.store(out + pixel * axis.place_step * channels + c + j, sums.lanes); });
      if (!kZeroAbsorbs && zero_absorbs_) redoes |= sums.has_nan();
    });
    if (redoes) [[unlikely]]
      redo_pixels_absorbing(band, taps, x, x + kPixels, packed, row);
  }

  [[gnu::noinline]] void redo_pixels_absorbing(Band band, Inside taps, int64_t begin, int64_t end, const T* packed,
                                               T* row) const {
    for (int64_t x = begin; x < end; ++x) write_pixels<1, true>(band, taps, x, packed, row);
  }

  [[gnu::noinline]] void write_row(int64_t row, const T* packed, T* result) const {
    constexpr int kPixels = 4;
    const StencilAxis& axis = columns_;
    const Band band = band_of(row);
    const int64_t place = row / rows_.count * rows_.places + rows_.first_place + row % rows_.count * rows_.place_step;
    T* out = result + (place * axis.places + axis.first_place) * channels_;
    const Inside whole(axis.origin, axis.stride, axis.count, axis.source - (axis.taps - 1) * axis.spacing);
    for (int64_t x = 0; x < axis.count;) {
      const Inside taps(axis.origin + x * axis.stride, axis.spacing, axis.taps, axis.source);
      if (x >= whole.begin && x + kPixels <= whole.end) {
        write_pixels<kPixels>(band, taps, x, packed, out);
        x += kPixels;
      } else {
        write_pixels<1>(band, taps, x++, packed, out);
      }
    }
  }

  /// Adds one row of y to the sums of `kRows` rows of taps, from `tap_row` on.
  template <int kRows, bool kZeroAbsorbs>
  REEL_INLINE void sum_taps(const Band band, int64_t tap_row, const T* y, T* totals) const {
    const StencilAxis axis = columns_;
    const int64_t channels = channels_, stride = stride_;
    const T* source = band.first + (tap_row - band.taps.begin) * band.step;
    for_channels<kRows>([&](const auto empty, int64_t c) REEL_LAMBDA {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t origin = axis.origin + tap * axis.spacing;
        const Inside pixels(origin, axis.stride, axis.count, axis.source);
        if (pixels.count() == 0) continue;
        auto sums = empty;
        sums.template add<kZeroAbsorbs>(pixels.count(), source + (origin + pixels.begin * axis.stride) * channels + c,
                                        band.step, axis.stride * channels, y + pixels.begin * channels + c, channels);
        sums.each([&](V& sum, int r, int j) REEL_LAMBDA {
          T* total = totals + ((tap_row + r) * axis.taps + tap) * stride + c + j;
          (V::load(total) + sum).store(total);
        });
      }
    });
  }

  template <bool kZeroAbsorbs>
  [[gnu::noinline]] void sum_row(int64_t row, const T* y, T* totals) const {
    const Band band = band_of(row);
    int64_t tap_row = band.taps.begin;
    if constexpr (!kZeroAbsorbs) {
      for (; tap_row + 3 <= band.taps.end; tap_row += 3) sum_taps<3, false>(band, tap_row, y, totals);
    }
    for (; tap_row < band.taps.end; ++tap_row) sum_taps<1, kZeroAbsorbs>(band, tap_row, y, totals);
    sum_columns<T>({y, channels_, 1}, columns_.count, channels_, totals + rows_.taps * columns_.taps * stride_, true);
  }

  /// Each thread has `size` of the `sums`. The totals end up in the first thread's.
  template <bool kZeroAbsorbs>
  void sum_rows(const T* y, T* sums, int64_t size) const {
    parallel_for(all_rows_, parts_, [&](int64_t begin, int64_t end, int part) {
      for (int64_t i = 0; i < size; ++i) sums[part * size + i] = 0;
      for (int64_t row = begin; row < end; ++row)
        sum_row<kZeroAbsorbs>(row, y + row * columns_.count * channels_, sums + part * size);
    });
    add_shares(sums, size, sums + size, size, parts_ - 1);
  }

  StencilAxis rows_, columns_;
  int64_t channels_, stride_;
  const T* source_;
  int64_t all_rows_;
  int parts_;
  bool zero_absorbs_;
};

}  // namespace reel::detail::cpu::REEL_TIER
