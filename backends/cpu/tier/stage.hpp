#pragma once

// Every pass of a convolution is a product with a matrix that has one row per pixel, and one column per tap and
// channel. That matrix is never built. A box of the source is copied to the cache with its padding, and element (i, k)
// is then at the sum of two listed offsets, whatever the stride and dilation.

#include "stencil.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// A part of the weight that fits the cache. It spans several groups only if it has all their lanes and channels.
struct Block {
  int64_t group, groups, lane, lanes, channel, channels;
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
  static int64_t pitch_of(const Block& block) {
    const int64_t pitch = block.groups * block.channels;
    return pitch * sizeof(T) % 512 == 0 ? pitch + 64 / sizeof(T) : pitch;
  }

  Stage(const Stencil& s, const Block& largest, int64_t box_pixels, Arena& arena) : s_(s) {
    const Box box = Box::at(s, 0, box_pixels);
    const int64_t copied = box.images * Runs::of(s.rows, box.rows).total() * Runs::of(s.columns, box.columns).total();
    values = arena.take<T>(copied * (pitch_of(largest) + 64 / sizeof(T)) + V::kWidth);
    pixel_offsets = arena.take<int64_t>(box_pixels);
    result_offsets = arena.take<int64_t>(box_pixels);
    tap_offsets = arena.take<int64_t>(s.taps() * largest.channels);
  }

  void load(const T* source, const Block& block, const Box& box) {
    const Runs down = Runs::of(s_.rows, box.rows), across = Runs::of(s_.columns, box.columns);
    const int64_t pitch = pitch_of(block);
    if (box.images != listed_.images || box.rows != listed_.rows || box.columns != listed_.columns ||
        pitch != listed_pitch_ || block.channels != listed_channels_) {
      list_offsets(box, down, across, pitch, block.channels);
    }
    const StencilAxis& axis = s_.columns;
    const int64_t step = across.source_step, from_pitch = s_.groups * s_.channels;
    T* to = values;
    for (int64_t run = 0; run < across.count; ++run) {
      const int64_t x = axis.origin + box.column * axis.stride + run * axis.spacing;
      const auto [begin, end] = Inside(x, step, across.length, axis.source);
      RowCopy row{begin * pitch,     (across.length - end) * pitch,
                  end - begin,       block.groups * block.channels,
                  step * from_pitch, pitch};
      if (row.length == pitch && row.from_step == pitch)
        row = {row.before, row.after, 1, row.pieces * pitch, 0, row.pieces * pitch};
      const T* first =
          source + block.group * s_.channels + block.channel + (begin < end ? x + begin * step : 0) * from_pitch;
      to = load_rows(first, axis.source * from_pitch, box, down, row, to);
    }
  }

  T* values;
  int64_t* pixel_offsets;
  int64_t* tap_offsets;     ///< By tap, and within each by channel.
  int64_t* result_offsets;  ///< Of each pixel in the result, from the box's first.

 private:
  using V = Vec<T>;

  /// One row of a run, in elements: zeros, pieces of the source, and zeros.
  struct RowCopy {
    int64_t before, after, pieces, length, from_step, to_step;
  };

  /// It writes whole vectors: what one spoils past its end is written next. Returns the end of the copy.
  T* load_rows(const T* source, int64_t row_stride, const Box box, const Runs down, const RowCopy row, T* to) const {
    const StencilAxis axis = s_.rows;
    const auto clear = [&](int64_t count) REEL_LAMBDA {
      // Most paddings take one store, which a call of memset would dwarf.
      V(0).store(to);
      for (int64_t i = V::kWidth; i < count; i += V::kWidth) V(0).store(to + i);
      to += count;
    };
    for (int64_t image = box.image; image < box.image + box.images; ++image) {
      for (int64_t run = 0; run < down.count; ++run) {
        int64_t y = axis.origin + box.row * axis.stride + run * axis.spacing;
        for (int64_t i = 0; i < down.length; ++i, y += down.source_step) {
          if (y < 0 || y >= axis.source) {
            clear(row.before + row.pieces * row.to_step + row.after);
            continue;
          }
          clear(row.before);
          const T* from = source + (image * axis.source + y) * row_stride;
          for (int64_t piece = 0; piece < row.pieces; ++piece, to += row.to_step) {
            for_vectors<T>(row.length, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
              V::load(from + piece * row.from_step + j, lanes).store(to + j);
            });
          }
          clear(row.after);
        }
      }
    }
    return to;
  }

  void list_offsets(const Box& box, const Runs& down, const Runs& across, int64_t pitch, int64_t channels) {
    const StencilAxis rows = s_.rows, columns = s_.columns;
    const int64_t width = across.length, lanes = s_.groups * s_.lanes;
    const int64_t pixel_step = across.per_pixel * pitch, result_step = columns.place_step * lanes, count = box.columns;
    // Each run of columns has all the images and rows to itself.
    const int64_t tap_across = across.count > 1 ? box.images * down.total() * width : across.per_tap;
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
        const int64_t first = (y * down.per_tap * width + x * tap_across) * pitch;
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

}  // namespace reel::detail::cpu::REEL_TIER
