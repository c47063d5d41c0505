#pragma once

// The index arithmetic of sliding windows, and what batch normalisation computes once per channel.

#include <cmath>

#include "../image.hpp"

namespace reel::formula {

/// What one position is computed from, along one axis of the other image.
struct Reach {
  int64_t first, count;
  int64_t offset;  ///< How far into its window the first pair of window and input position lies.
};

/// The input positions of window `o`, without the padding. They are `dilation` apart.
REEL_INLINE Reach window_at(const backend::Slide& s, int64_t o) {
  if (s.size == 0) {
    const int64_t first = o * s.input / s.output;
    return {first, ((o + 1) * s.input + s.output - 1) / s.output - first, 0};
  }
  const int64_t start = o * s.stride - s.padding, end = start + s.extent() < s.input ? start + s.extent() : s.input;
  const int64_t offset = start < 0 ? (s.dilation - 1 - start) / s.dilation * s.dilation : 0;
  return {start + offset, (end - start - offset + s.dilation - 1) / s.dilation, offset};
}

/// The neighbouring windows that span input position `i`. If they are dilated, it may fall between their taps.
REEL_INLINE Reach windows_over(const backend::Slide& s, int64_t i) {
  if (s.size == 0) return window_at({s.output, s.input}, i);
  const int64_t padded = i + s.padding, first = padded < s.extent() ? 0 : (padded - s.extent()) / s.stride + 1;
  const int64_t end = padded / s.stride < s.output ? padded / s.stride + 1 : s.output;
  return {first, end - first, padded - first * s.stride};
}

/// This axis's factor of an average's divisor. What a last window takes in beyond the padding never counts.
REEL_INLINE int64_t divisor_at(const backend::Slide& s, int64_t o, bool counts_padding) {
  if (!counts_padding) return window_at(s, o).count;
  const int64_t room = s.input + 2 * s.padding - o * s.stride;
  return room < s.size ? room : s.size;
}

/// A channel's sums of u and of u (x - centre), where u is x - centre in the forward pass, and else the gradient.
struct ChannelSums {
  double plain, product;
};

/// Variances come from one pass, around the mean of the first sixteenth of the data. That is at most four deviations
/// from the true mean, whatever the data, so little cancels.
REEL_INLINE backend::Lines leading_sample(const backend::Lines& lines) {
  return {(lines.outer + 15) / 16, lines.length, lines.inner};
}

/// Either pass ends with (x - mean) slope + shift, to which the backward adds grad * scale.
template <class T>
struct ChannelMap {
  T slope, shift, scale;
};

template <class T>
REEL_INLINE T entry_or(const void* values, int64_t c, T absent) {
  return values ? static_cast<const T*>(values)[c] : absent;
}

/// Writes a channel's statistics. When training, its `mean` comes in as the centre of the sums.
template <class T>
REEL_INLINE ChannelMap<T> channel_forward(const backend::BatchNormCall& call, int64_t c, ChannelSums sums) {
  const auto at = [c](void* values) -> T& { return static_cast<T*>(values)[c]; };
  const auto count = static_cast<double>(call.lines.outer * call.lines.inner);
  const double drift = sums.plain / count, spread = sums.product / count - drift * drift;
  const double mean = call.training ? at(call.mean) + drift : at(call.running_mean);
  const double variance = call.training ? (spread < 0 ? 0 : spread) : at(call.running_var);
  if (call.training && call.running_mean) {
    const double keep = 1 - call.momentum, unbiased = variance * count / (count - 1);
    at(call.running_mean) = static_cast<T>(keep * at(call.running_mean) + call.momentum * mean);
    at(call.running_var) = static_cast<T>(keep * at(call.running_var) + call.momentum * unbiased);
  }
  const double inverse = 1 / std::sqrt(variance + call.eps), slope = inverse * entry_or<T>(call.weight, c, 1);
  at(call.mean) = static_cast<T>(mean);
  at(call.inverse_deviation) = static_cast<T>(inverse);
  return {static_cast<T>(slope), entry_or<T>(call.bias, c, 0), 0};
}

/// Writes the gradients of a channel's weight and bias.
template <class T>
REEL_INLINE ChannelMap<T> channel_backward(const backend::BatchNormCall& call, int64_t c, ChannelSums sums) {
  const auto count = static_cast<double>(call.lines.outer * call.lines.inner);
  const double inverse = static_cast<const T*>(call.inverse_deviation)[c];
  const double scale = inverse * entry_or<T>(call.weight, c, 1);
  static_cast<T*>(call.weight_grad)[c] = static_cast<T>(sums.product * inverse);
  static_cast<T*>(call.bias_grad)[c] = static_cast<T>(sums.plain);
  return {static_cast<T>(-scale * inverse * inverse * sums.product / count),
          static_cast<T>(-scale * sums.plain / count), static_cast<T>(scale)};
}

/// The pass that `call` is for.
template <class T>
REEL_INLINE ChannelMap<T> batch_norm_channel(const backend::BatchNormCall& call, int64_t c, ChannelSums sums) {
  return call.grad ? channel_backward<T>(call, c, sums) : channel_forward<T>(call, c, sums);
}

}  // namespace reel::formula
