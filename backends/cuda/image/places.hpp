#pragma once

// Where a thread is in a batch of images, and which pixels of the other batch its windows reach.

#include "../../formulas/image.hpp"
#include "../thread.hpp"

namespace reel::gpu {

struct PixelPlace {
  int64_t image, row, column, channel;
};

/// Numbers the elements of x or of y, with `channels` to a pixel.
class Places {
 public:
  static Places of_x(const Windows& w, int64_t channels) { return {w.batch, w.rows.input, w.columns.input, channels}; }
  static Places of_y(const Windows& w, int64_t channels) {
    return {w.batch, w.rows.output, w.columns.output, channels};
  }

  REEL_DEVICE PixelPlace operator[](int64_t index) const {
    const auto pixel = channels_.divide(index), row = columns_.divide(pixel.quotient),
               image = rows_.divide(row.quotient);
    return {image.quotient, image.remainder, row.remainder, pixel.remainder};
  }

  int64_t count;

 private:
  Places(int64_t batch, int64_t rows, int64_t columns, int64_t channels)
      : count(batch * rows * columns * channels), rows_(rows), columns_(columns), channels_(channels) {}

  Divisor rows_, columns_, channels_;
};

/// Calls `visit(pixel of x, down, across)` for each tap of a window, where the last two count from its corner.
template <class Visit>
REEL_DEVICE void for_window(const Windows& w, const PixelPlace& window, Visit visit) {
  const formula::Reach rows = formula::window_at(w.rows, window.row),
                       columns = formula::window_at(w.columns, window.column);
  for (int64_t i = 0; i < rows.count * w.rows.dilation; i += w.rows.dilation) {
    const int64_t first = (window.image * w.rows.input + rows.first + i) * w.columns.input + columns.first;
    for (int64_t j = 0; j < columns.count * w.columns.dilation; j += w.columns.dilation) {
      visit(first + j, rows.offset + i, columns.offset + j);
    }
  }
}

/// Calls `visit(pixel of y, down, across, its row, its column)` for each window that spans a pixel of x.
template <class Visit>
REEL_DEVICE void for_windows_over(const Windows& w, const PixelPlace& pixel, Visit visit) {
  const formula::Reach rows = formula::windows_over(w.rows, pixel.row),
                       columns = formula::windows_over(w.columns, pixel.column);
  for (int64_t i = 0; i < rows.count; ++i) {
    const int64_t first = (pixel.image * w.rows.output + rows.first + i) * w.columns.output + columns.first;
    for (int64_t j = 0; j < columns.count; ++j) {
      visit(first + j, rows.offset - i * w.rows.stride, columns.offset - j * w.columns.stride, rows.first + i,
            columns.first + j);
    }
  }
}

}  // namespace reel::gpu
