#pragma once

// What the kernels of convolution and pooling receive. No size is 0, and every dtype is a float.

#include "../calls.hpp"

namespace reel::detail::backend {

/// How windows slide along one axis: tap t of window o reads position o * stride - padding + t * dilation.
template <class Index>
struct WindowAxisOf {
  Index input, output;  ///< How many positions, and how many windows.
  Index size = 0;       ///< Taps per window. 0 is for adaptive pooling, whose windows share the input out evenly.
  Index stride = 1, padding = 0, dilation = 1;

  /// The distance from a window's first tap to just past its last.
  REEL_INLINE Index extent() const { return (size - 1) * dilation + 1; }
};
using WindowAxis = WindowAxisOf<int64_t>;

/// Images have their channels last: x is (batch, rows.input, columns.input, channels), and y likewise with `output`.
template <class Index>
struct WindowsOf {
  Index batch;
  WindowAxisOf<Index> rows, columns;
};
using Windows = WindowsOf<int64_t>;

/// The sum of y * convolution(x, weight) is linear in all three. Each kernel writes its gradient by one of them, and
/// reads the other two.
struct ConvolutionCall {
  DType dtype;
  Windows windows;
  int64_t groups, x_channels, y_channels;  ///< Channels per group.
  void* x;
  void* weight;  ///< (groups, y_channels, x_channels, rows.size, columns.size).
  void* y;
  void* bias;  ///< May be null. It is added to an x or y that is written; with the weight, it gets y's channel sums.
  bool zero_absorbs = false;  ///< As in MatmulCall.
};

enum class Pooling : uint8_t {
  average,
  max,    ///< Writes `choice`. The first of equals wins, or the last NaN.
  chosen  ///< Takes the tap that `choice` names.
};

/// `pool` writes y. `unpool`, its adjoint, writes x, and reads `choice` for max too.
struct PoolCall {
  DType dtype;
  Pooling rule;
  bool counts_padding;  ///< Whether an average's divisor does.
  Windows windows;
  int64_t channels;
  void* x;
  void* y;
  /// Like y, in `dtype`: row * columns.extent() + column, counted from the window's corner. A float is exact up to
  /// kLargestWindow, and lets a vector of choices select from a vector of values.
  void* choice;
};
inline constexpr int64_t kLargestWindow = int64_t{1} << 24;

}  // namespace reel::detail::backend
