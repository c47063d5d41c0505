#pragma once

// Every pass of a convolution is a product with a matrix that has one row per pixel, and one column per tap and
// channel. That matrix is never built. A box of the source is copied to the cache with its padding, and element (i, k)
// is then at the sum of two listed offsets, whatever the stride and dilation.

#include "../tile.hpp"
#include "kernels.hpp"

namespace reel::cpu::REEL_TIER {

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
  bool depthwise;  ///< Then there is one group of one channel, but each lane has a source channel of its own.
  int64_t lane_stride, channel_stride;  ///< In the weight.

  int64_t pixels() const { return batch * rows.count * columns.count; }
  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t kernel() const { return rows.kernel * columns.kernel; }
};

/// A part of the weight that fits the cache. It spans several groups only if it has all their lanes and channels.
struct Block {
  int64_t group, groups, lane, lanes, channel, channels;

  /// The source's channels that it reads, which are adjacent.
  int64_t first_read(const Stencil& s) const { return s.depthwise ? lane : group * s.channels + channel; }
  int64_t read(const Stencil& s) const { return s.depthwise ? lanes : groups * channels; }
};

/// Pixels that follow one another: whole images, whole rows of one image, or a part of one row.
struct Box {
  int64_t image, row, column, images, rows, columns;

  /// The largest that starts at `pixel` and has at most `limit`.
  static Box at(const Stencil& s, int64_t pixel, int64_t limit) {
    const int64_t height = s.rows.count, width = s.columns.count;
    const int64_t column = pixel % width, row = pixel / width % height, image = pixel / width / height;
    if (column > 0 || limit < width) return {image, row, column, 1, 1, smaller(limit, width - column)};
    if (row > 0 || limit < height * width) return {image, row, 0, 1, smaller(limit / width, height - row), width};
    return {image, 0, 0, limit / (height * width), height, width};
  }
  int64_t pixels() const { return images * rows * columns; }
};

/// How one axis of a box is copied: as one run over all that its windows span, or, if that is longer, as one run per
/// tap. So neither a large stride nor a large dilation costs memory.
struct Runs {
  int64_t count, length, source_step;
  int64_t per_pixel, per_tap;  ///< Distances within the copy.

  static Runs of(const StencilAxis& axis, int64_t pixels) {
    const int64_t span = (pixels - 1) * axis.stride + (axis.taps - 1) * axis.spacing + 1;
    if (axis.taps > 0 && span <= axis.taps * pixels) return {1, span, 1, axis.stride, axis.spacing};
    return {axis.taps, pixels, axis.stride, 1, pixels};
  }
  int64_t total() const { return count * length; }
};

/// One thread's copy of a box of the source, and the offsets that make a matrix of it.
template <class T>
class Stage {
 public:
  /// Elements between pixels. Rows that are a large power of two apart would compete for a few sets of the cache.
  static int64_t pitch_of(const Stencil& s, const Block& block) {
    const int64_t pitch = round_up(block.read(s), s.depthwise ? V::kWidth : 1);
    return pitch * sizeof(T) % 512 == 0 ? pitch + 64 / sizeof(T) : pitch;
  }

  Stage(const Stencil& s, const Block& largest, int64_t box_pixels, Arena& arena) : s_(s) {
    const Box box = Box::at(s, 0, box_pixels);
    const int64_t copied = box.images * Runs::of(s.rows, box.rows).total() * Runs::of(s.columns, box.columns).total();
    values = arena.take<T>(copied * (pitch_of(s, largest) + 64 / sizeof(T)) + V::kWidth);
    pixel_offsets = arena.take<int64_t>(box_pixels);
    result_offsets = arena.take<int64_t>(box_pixels);
    tap_offsets = arena.take<int64_t>(s.taps() * largest.channels);
  }

  void load(const T* source, const Block& block, const Box& box) {
    const Runs down = Runs::of(s_.rows, box.rows), across = Runs::of(s_.columns, box.columns);
    const int64_t pitch = pitch_of(s_, block), row_pitch = across.total() * pitch;
    if (box.images != listed_.images || box.rows != listed_.rows || box.columns != listed_.columns ||
        pitch != listed_pitch_ || block.channels != listed_channels_) {
      list_offsets(box, down, across, pitch, block.channels);
    }
    T* to = values;
    for (int64_t image = box.image; image < box.image + box.images; ++image) {
      for (int64_t run = 0; run < down.count; ++run) {
        int64_t y = s_.rows.origin + box.row * s_.rows.stride + run * s_.rows.spacing;
        for (int64_t i = 0; i < down.length; ++i, y += down.source_step, to += row_pitch) {
          if (y < 0 || y >= s_.rows.source) {
            clear(to, row_pitch);
            continue;
          }
          const T* row = source + (image * s_.rows.source + y) * s_.columns.source * source_pitch();
          load_row(row + block.first_read(s_), block.read(s_), box.column, across, pitch, to);
        }
      }
    }
  }

  T* values;
  int64_t* pixel_offsets;
  int64_t* tap_offsets;     ///< By tap, and within each by channel.
  int64_t* result_offsets;  ///< Of each pixel in the result, from the box's first.

 private:
  using V = Vec<T>;

  int64_t source_pitch() const { return s_.depthwise ? s_.lanes : s_.groups * s_.channels; }

  // These two write whole vectors. What they spoil past their end is written next.
  static REEL_INLINE void clear(T* to, int64_t count) {
    for_vectors<T>(count, [&](int64_t i, int64_t /*lanes*/) REEL_LAMBDA { V(0).store(to + i); });
  }
  static REEL_INLINE void copy(const T* from, T* to, int64_t count) {
    for_vectors<T>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA { V::load(from + i, lanes).store(to + i); });
  }

  REEL_INLINE void load_row(const T* row, int64_t channels, int64_t column, const Runs& across, int64_t pitch,
                            T* to) const {
    const StencilAxis& axis = s_.columns;
    const int64_t step = across.source_step, from_pitch = source_pitch(), length = across.length;
    const auto steps_in = [&](int64_t distance) REEL_LAMBDA {
      return distance <= 0 ? 0 : smaller(length, step == 1 ? distance : ceil_div(distance, step));
    };
    for (int64_t run = 0; run < across.count; ++run, to += length * pitch) {
      const int64_t x = axis.origin + column * axis.stride + run * axis.spacing;
      const int64_t begin = steps_in(-x), end = steps_in(axis.source - x);
      clear(to, begin * pitch);
      if (begin < end && channels == pitch && step * from_pitch == pitch) {
        copy(row + (x + begin) * pitch, to + begin * pitch, (end - begin) * pitch);
      } else {
        for (int64_t i = begin; i < end; ++i) copy(row + (x + i * step) * from_pitch, to + i * pitch, channels);
      }
      clear(to + end * pitch, (length - end) * pitch);
    }
  }

  void list_offsets(const Box& box, const Runs& down, const Runs& across, int64_t pitch, int64_t channels) {
    const StencilAxis rows = s_.rows, columns = s_.columns;
    const int64_t width = across.total(), lanes = s_.groups * s_.lanes;
    const int64_t pixel_step = across.per_pixel * pitch, result_step = columns.place_step * lanes, count = box.columns;
    int64_t *pixel = pixel_offsets, *result = result_offsets, *tap = tap_offsets;
    for (int64_t image = 0; image < box.images; ++image) {
      for (int64_t y = 0; y < box.rows; ++y) {
        const int64_t copied = (image * down.total() + y * down.per_pixel) * width * pitch;
        const int64_t placed = (image * rows.places + y * rows.place_step) * columns.places * lanes;
        for (int64_t x = 0; x < count; ++x) {
          *pixel++ = copied + x * pixel_step;
          *result++ = placed + x * result_step;
        }
      }
    }
    for (int64_t y = 0; y < rows.taps; ++y) {
      for (int64_t x = 0; x < columns.taps; ++x) {
        const int64_t first = (y * down.per_tap * width + x * across.per_tap) * pitch;
        for (int64_t c = 0; c < channels; ++c) *tap++ = first + c;
      }
    }
    listed_ = box;
    listed_pitch_ = pitch;
    listed_channels_ = channels;
  }

  const Stencil& s_;
  Box listed_{};
  int64_t listed_pitch_ = 0, listed_channels_ = 0;
};

}  // namespace reel::cpu::REEL_TIER
