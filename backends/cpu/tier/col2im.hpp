#pragma once

// A transposed convolution into a few channels, such as a picture's three, would leave most of each vector idle. So
// there the product has all the taps of a window across its vectors, and its rows are then added into x.

#include "stencil.hpp"

namespace reel::detail::cpu::REEL_TIER {

template <class T>
class Scatter {
 public:
  /// Adding an element into x takes about as long as six vectors' multiply-adds.
  static bool pays(const ConvolutionCall& call) {
    const int64_t in = call.x_channels, out = call.y_channels,
                  depth = in * call.windows.rows.size * call.windows.columns.size;
    return out * round_up(depth, kWidth) + 6 * kWidth * depth < out * round_up(in, kWidth) * (depth / in);
  }

  explicit Scatter(const ConvolutionCall& call)
      : call_(call),
        rows_(call.windows.rows),
        columns_(call.windows.columns),
        channels_(call.groups * call.x_channels),
        depth_(call.x_channels * rows_.size * columns_.size),
        chunk_(larger(24, smaller(512, (64 << 10) / (depth_ * int64_t{sizeof(T)})))) {}

  /// Each thread owns some rows of x. The windows that straddle two threads' rows are computed by both.
  Status run() const {
    const int64_t height = rows_.input, all_rows = call_.windows.batch * height, slot = round_up(chunk_ * depth_, 16);
    const int64_t windows = call_.windows.batch * rows_.output * columns_.output * call_.groups;
    const int parts = parts_for(windows * depth_ * (8 + call_.y_channels / 8), all_rows);
    T* patches = nullptr;
    if (!cut_scratch([&](Arena& arena) { patches = arena.take<T>(parts * slot); })) return Status::out_of_memory;
    parallel_for(all_rows, parts, [&](int64_t begin, int64_t end, int part) {
      for (int64_t image = begin / height; image * height < end; ++image) {
        write_rows(image, larger(0, begin - image * height), smaller(height, end - image * height),
                   patches + part * slot);
      }
    });
    return Status::ok;
  }

 private:
  static constexpr int64_t kWidth = Vec<T>::kWidth;

  void write_rows(int64_t image, int64_t top, int64_t bottom, T* patches) const {
    const int64_t out = call_.y_channels, lanes = call_.groups * out, width = columns_.output;
    const T *weight = static_cast<const T*>(call_.weight), *bias = static_cast<const T*>(call_.bias);
    const T* y = static_cast<const T*>(call_.y) + image * rows_.output * width * lanes;
    T* x = static_cast<T*>(call_.x) + (image * rows_.input + top) * columns_.input * channels_;
    const int64_t size = (bottom - top) * columns_.input * channels_;
    for (int64_t i = 0; i < size; ++i) x[i] = 0;
    for (int64_t i = 0; bias && i < size; i += channels_) {
      for (int64_t c = 0; c < channels_; ++c) x[i + c] = bias[c];
    }
    const int64_t reach = rows_.extent() - 1;
    const Inside windows(reach - rows_.padding - top, rows_.stride, rows_.output, bottom - top + reach);
    for (int64_t first = windows.begin * width; first < windows.end * width; first += chunk_) {
      const int64_t count = smaller(chunk_, windows.end * width - first);
      for (int64_t g = 0; g < call_.groups; ++g) {
        multiply<T>({count,
                     depth_,
                     out,
                     {y + first * lanes + g * out, lanes, 1},
                     {weight + g * out * depth_, depth_, 1},
                     patches,
                     depth_,
                     nullptr,
                     false,
                     call_.zero_absorbs});
        for (int64_t i = 0, row = first / width, column = first % width; i < count; ++i) {
          add_patch(patches + i * depth_, row * rows_.stride - rows_.padding - top,
                    column * columns_.stride - columns_.padding, bottom - top, x + g * call_.x_channels);
          if (++column == width) column = 0, ++row;
        }
      }
    }
  }

  /// The window's corner is at (top, left) of `x`, which has `height` rows.
  REEL_INLINE void add_patch(const T* patch, int64_t top, int64_t left, int64_t height, T* x) const {
    const Inside down(top, rows_.dilation, rows_.size, height),
        across(left, columns_.dilation, columns_.size, columns_.input);
    const int64_t step = columns_.dilation * channels_;
    for (int64_t c = 0; c < call_.x_channels; ++c) {
      for (int64_t i = down.begin; i < down.end; ++i) {
        const T* taps = patch + (c * rows_.size + i) * columns_.size;
        const int64_t first = ((top + i * rows_.dilation) * columns_.input + left) * channels_ + c;
        for (int64_t j = across.begin; j < across.end; ++j) x[first + j * step] += taps[j];
      }
    }
  }

  const ConvolutionCall& call_;
  WindowAxis rows_, columns_;
  int64_t channels_, depth_, chunk_;  ///< A chunk is the windows of one product.
};

}  // namespace reel::detail::cpu::REEL_TIER
