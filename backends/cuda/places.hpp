#pragma once

// Where a thread is in a batch of images, and which pixels of the other batch its windows reach.

#include <algorithm>

#include "../formulas/windows.hpp"
#include "thread.hpp"

namespace reel::detail::gpu {

/// How an image kernel is compiled: its element, its type of index, and how many channels a thread takes.
template <class Element, class IndexType, int kChannels>
struct Variant {
  using T = Element;
  using Index = IndexType;
  using Channels = Pack<Element, kChannels>;
  static constexpr int kSize = kChannels;
};

/// Calls `f(variant, windows in its index type)`. Indices have 32 bits if the windows and the `largest` array allow it,
/// which makes divisions several times as fast. Then a thread takes a pack of `channels`, if they come in whole ones.
template <class F>
void on_variant(DType dtype, const Windows& w, int64_t largest, int64_t channels, bool is_aligned, F f) {
  for (const WindowAxis& s : {w.rows, w.columns}) {
    largest = std::max(largest,
                       s.size == 0 ? (s.input + 1) * (s.output + 1) : s.input + 2 * s.padding + s.extent() + s.stride);
  }
  const auto narrow = [](const WindowAxis& s) {
    const auto to_int = [](int64_t value) { return static_cast<int>(value); };
    return WindowAxisOf<int>{to_int(s.input),  to_int(s.output),  to_int(s.size),
                             to_int(s.stride), to_int(s.padding), to_int(s.dilation)};
  };
  on_float(dtype, [&]<class T>(T) {
    if (std::max({largest, w.rows.dilation, w.columns.dilation}) > INT32_MAX / 2) return f(Variant<T, int64_t, 1>{}, w);
    const WindowsOf<int> windows{static_cast<int>(w.batch), narrow(w.rows), narrow(w.columns)};
    if (is_aligned && channels % kPackSize<T> == 0) return f(Variant<T, int, kPackSize<T>>{}, windows);
    f(Variant<T, int, 1>{}, windows);
  });
}

inline int64_t input_pixels(const Windows& w) { return w.batch * w.rows.input * w.columns.input; }
inline int64_t output_pixels(const Windows& w) { return w.batch * w.rows.output * w.columns.output; }

template <class Index>
struct PixelPlace {
  Index image, row, column, channel;
};

/// Numbers the packs of x or of y, with `channels` to a pixel.
template <class K>
class Places {
  using Index = typename K::Index;

 public:
  static Places of_x(const WindowsOf<Index>& w, Index channels) {
    return {w.batch, w.rows.input, w.columns.input, channels};
  }
  static Places of_y(const WindowsOf<Index>& w, Index channels) {
    return {w.batch, w.rows.output, w.columns.output, channels};
  }

  REEL_DEVICE PixelPlace<Index> operator[](Index index) const {
    const auto pixel = packs_.divide(index), row = columns_.divide(pixel.quotient), image = rows_.divide(row.quotient);
    return {image.quotient, image.remainder, row.remainder, pixel.remainder * K::kSize};
  }

  Index count;

 private:
  Places(Index batch, Index rows, Index columns, Index channels)
      : count(batch * rows * columns * (channels / K::kSize)),
        rows_(rows),
        columns_(columns),
        packs_(channels / K::kSize) {}

  Divisor rows_, columns_, packs_;
};

/// Calls `visit(pixel of x, down, across)` for each tap of a window, where the last two count from its corner.
template <class Index, class Visit>
REEL_DEVICE void for_window(const WindowsOf<Index>& w, const PixelPlace<Index>& window, Visit visit) {
  const auto rows = formula::window_at(w.rows, window.row), columns = formula::window_at(w.columns, window.column);
  for (Index i = 0; i < rows.count * w.rows.dilation; i += w.rows.dilation) {
    const Index first = (window.image * w.rows.input + rows.first + i) * w.columns.input + columns.first;
    for (Index j = 0; j < columns.count * w.columns.dilation; j += w.columns.dilation) {
      visit(first + j, rows.offset + i, columns.offset + j);
    }
  }
}

/// Calls `visit(pixel of y, down, across, its row, its column)` for each window that spans a pixel of x.
template <class Index, class Visit>
REEL_DEVICE void for_windows_over(const WindowsOf<Index>& w, const PixelPlace<Index>& pixel, Visit visit) {
  const auto rows = formula::windows_over(w.rows, pixel.row), columns = formula::windows_over(w.columns, pixel.column);
  for (Index i = 0; i < rows.count; ++i) {
    const Index first = (pixel.image * w.rows.output + rows.first + i) * w.columns.output + columns.first;
    for (Index j = 0; j < columns.count; ++j) {
      visit(first + j, rows.offset - i * w.rows.stride, columns.offset - j * w.columns.stride, rows.first + i,
            columns.first + j);
    }
  }
}

}  // namespace reel::detail::gpu
