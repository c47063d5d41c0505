#pragma once

// The index arithmetic of sliding windows. A GPU does it in 32 bits where the sizes allow.

#include "../calls/windows.hpp"

namespace reel::detail::formula {

using backend::WindowAxisOf;

/// What one position is computed from, along one axis of the other image.
template <class Index>
struct ReachOf {
  Index first, count;
  Index offset;  ///< How far into its window the first pair of window and input position lies.
};
using Reach = ReachOf<int64_t>;

/// The input positions of window `o`, without the padding. They are `dilation` apart.
template <class Index>
REEL_INLINE ReachOf<Index> window_at(const WindowAxisOf<Index>& s, Index o) {
  if (s.size == 0) {
    const Index first = o * s.input / s.output;
    return {first, ((o + 1) * s.input + s.output - 1) / s.output - first, 0};
  }
  const Index start = o * s.stride - s.padding, end = start + s.extent() < s.input ? start + s.extent() : s.input;
  if (s.dilation == 1) return start < 0 ? ReachOf<Index>{0, end, -start} : ReachOf<Index>{start, end - start, 0};
  const Index offset = start < 0 ? (s.dilation - 1 - start) / s.dilation * s.dilation : 0;
  return {start + offset, (end - start - offset + s.dilation - 1) / s.dilation, offset};
}

/// The neighbouring windows that span input position `i`. If they are dilated, it may fall between their taps.
template <class Index>
REEL_INLINE ReachOf<Index> windows_over(const WindowAxisOf<Index>& s, Index i) {
  if (s.size == 0) return window_at<Index>({s.output, s.input}, i);
  const Index padded = i + s.padding, first = padded < s.extent() ? 0 : (padded - s.extent()) / s.stride + 1;
  const Index end = padded / s.stride < s.output ? padded / s.stride + 1 : s.output;
  return {first, end - first, padded - first * s.stride};
}

/// This axis's factor of an average's divisor. What a last window takes in beyond the padding never counts.
template <class Index>
REEL_INLINE Index divisor_at(const WindowAxisOf<Index>& s, Index o, bool counts_padding) {
  if (!counts_padding) return window_at(s, o).count;
  const Index room = s.input + 2 * s.padding - o * s.stride;
  return room < s.size ? room : s.size;
}

}  // namespace reel::detail::formula
