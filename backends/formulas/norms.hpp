#pragma once

// The statistics of batch, layer and RMS normalisation.

#include "../calls/norms.hpp"
#include "../scalar.hpp"
#include "formula.hpp"

namespace reel::detail::formula {

/// Maps x to (x - mean) / sqrt(variance + eps), with no step that overflows or cancels. Arrays of them hold every
/// `unit`, then every `centre`, and so on.
template <class V>
struct Standardizer {
  static constexpr int kFields = 4;
  V unit;  ///< A power of two that x is multiplied by first. It is 1 unless the squares would leave the dtype's range.
  V centre;   ///< The mean of x * unit, rounded.
  V inverse;  ///< 1 over the deviation of x * unit.
  V shift;    ///< Makes up for the rounding of the centre, which at a large offset is as large as the deviation.

  REEL_INLINE V operator()(V x) const { return fma(fma(x, unit, -centre), inverse, shift); }

  /// A gradient times a standardized value, which may not be finite.
  REEL_INLINE static V times(V g, V normal) { return scaled(g, normal); }

  /// The gradient of x. `g` is that of `normal`, the standardized value. `g_mean` is the mean of g, or 0 if no mean is
  /// subtracted, and `product_mean` the mean of g * normal.
  REEL_INLINE V input_grad(V g, V normal, V g_mean, V product_mean) const {
    return scaled(g - g_mean - scaled(product_mean, normal), inverse) * unit;
  }

  template <class Read>
  REEL_INLINE static Standardizer read(Read field) {
    return {field(0), field(1), field(2), field(3)};
  }
  template <class Write>
  REEL_INLINE void write(Write field) const {
    field(0, unit), field(1, centre), field(2, inverse), field(3, shift);
  }
};

/// The same in fewer steps, for the usual case: x was measured with a unit of 1, which shows that it is finite, and so
/// is `inverse`.
template <class V>
struct PlainStandardizer : Standardizer<V> {
  REEL_INLINE V operator()(V x) const { return fma(x - this->centre, this->inverse, this->shift); }
  REEL_INLINE static V times(V g, V normal) { return g * normal; }
  REEL_INLINE V input_grad(V g, V normal, V g_mean, V product_mean) const {
    return (g - g_mean - product_mean * normal) * this->inverse;
  }
};

/// Whether PlainStandardizer serves in every lane. Idle lanes hold zeros.
template <class V>
REEL_INLINE bool is_plain(const Standardizer<V>& s) {
  return !any((s.unit > 1) | ((s.unit > 0) & (s.unit < 1)) | (s.inverse == kInfinity));
}

/// The mean, centre + drift, and the variance of values of type T, each times `unit`.
template <class T, class V>
struct Moments {
  static constexpr double kSmallUnit = sizeof(T) == 4 ? 0x1p-80 : 0x1p-600;
  static constexpr double kLargeUnit = sizeof(T) == 4 ? 0x1p100 : 0x1p700;
  V unit, centre, drift, variance;

  /// The unit in which the squares keep all their digits, given moments that were measured with a unit of 1.
  REEL_INLINE V better_unit(double eps) const {
    constexpr double kLeast = sizeof(T) == 4 ? 0x1p-110 : 0x1p-990, kMost = sizeof(T) == 4 ? 0x1p126 : 0x1p1022;
    return select(variance < kMost, select((variance + eps < kLeast) & (abs(centre) < 1), kLargeUnit, V(1)),
                  kSmallUnit);
  }

  REEL_INLINE Standardizer<V> standardizer(double eps) const {
    const V rescaled_eps = select(unit > 1, V(eps * kLargeUnit * kLargeUnit), eps * kSmallUnit * kSmallUnit);
    const V inverse = 1 / sqrt(variance + select(unit == 1, eps, rescaled_eps));
    return {unit, centre, inverse, -drift * inverse};
  }
};

/// Two passes. `mean(f)` gives the mean of f(x) over the values, of which `first` is one. Unless `centred`, the
/// variance is taken around 0.
template <class T, class V, class Mean>
REEL_INLINE Moments<T, V> moments_in(V unit, V first, bool centred, Mean mean) {
  Moments<T, V> m{unit, 0, 0, 0};
  if (centred) {
    // Measured from one of the values, so that an offset costs no digits and a constant gives exactly 0.
    const V origin = first * unit, distance = mean([&](V x) REEL_LAMBDA { return fma(x, unit, -origin); });
    m.centre = origin + distance;
    if constexpr (sizeof(T) == 4 && !SinglePrecision<V>) m.centre = static_cast<T>(m.centre.value);
    m.drift = origin - m.centre + distance;
  }
  const auto square = [&](V x) REEL_LAMBDA {
    const V deviation = fma(x, unit, -m.centre);
    return deviation * deviation;
  };
  m.variance = mean(square) - m.drift * m.drift;
  return m;
}

/// The same with a unit of 1, and again in the rare case that they need another.
template <class T, class V, class Mean>
REEL_INLINE Moments<T, V> measure_moments(V first, bool centred, double eps, Mean mean) {
  const Moments<T, V> plain = moments_in<T>(V(1), first, centred, mean);
  const V unit = plain.better_unit(eps);
  if (!any((unit < 1) | (unit > 1))) [[likely]]
    return plain;
  return moments_in<T>(unit, first, centred, mean);
}

// Batch normalisation.

/// A channel's sums of u and of u v. Forward, both are x - centre. Backward, u is the gradient and v the standardized
/// x.
struct ChannelSums {
  double plain, product;
  friend REEL_INLINE ChannelSums operator+(ChannelSums a, ChannelSums b) {
    return {a.plain + b.plain, a.product + b.product};
  }
};

/// Variances come from one pass, around the mean of the first sixteenth of the data. That is at most four deviations
/// from the true mean, whatever the data, so little cancels.
REEL_INLINE backend::Lines leading_sample(const backend::Lines& lines) {
  return {(lines.outer + 15) / 16, lines.length, lines.inner};
}

/// With `normal` the standardized x, the result is normal * gain + offset. The backward pass has a gain and an offset
/// of its own, and adds the gradient times `grad_gain`.
template <class T>
struct ChannelMap {
  T gain, offset, grad_gain;
};

/// One channel's entries in the arrays of a call.
template <class T>
class Channel {
  using Wide = backend::Scalar<double>;

 public:
  REEL_INLINE Channel(const backend::BatchNormCall& call, int64_t channel)
      : call_(call), c_(channel), count_(static_cast<double>(call.lines.outer * call.lines.inner)) {}

  /// Field `i` of the channel's Standardizer.
  REEL_INLINE T& field(int i) const { return static_cast<T*>(call_.standardizers)[i * call_.lines.length + c_]; }
  /// Value `i` of the channel.
  REEL_INLINE T x(int64_t i) const {
    const int64_t inner = call_.lines.inner;
    return static_cast<const T*>(call_.x)[(i / inner * call_.lines.length + c_) * inner + i % inner];
  }

  /// The running moments or, when training, those that the `sums` around `centre` give. If these have left the dtype's
  /// range, the channel is measured again through `mean`, as in measure_moments.
  template <class Mean>
  REEL_INLINE Moments<T, Wide> moments(T centre, ChannelSums sums, Mean mean) const {
    if (!call_.training) return {1, entry(call_.running_mean), 0, entry(call_.running_var)};
    const double drift = sums.plain / count_, variance = sums.product / count_ - drift * drift;
    const Moments<T, Wide> quick{1, centre, drift, variance < 0 ? 0 : variance};
    return quick.better_unit(call_.eps) == 1 ? quick : measure_moments<T, Wide>(x(0), true, call_.eps, mean);
  }

  /// Writes the channel's Standardizer and its running statistics.
  REEL_INLINE ChannelMap<T> forward(const Moments<T, Wide>& m) const {
    if (call_.training && call_.running_mean) {
      const double keep = 1 - call_.momentum, unit = m.unit.value, share = call_.momentum / unit;
      entry(call_.running_mean) = static_cast<T>(keep * entry(call_.running_mean) + share * (m.centre + m.drift).value);
      entry(call_.running_var) =
          static_cast<T>(keep * entry(call_.running_var) + share * m.variance.value * count_ / (count_ - 1) / unit);
    }
    m.standardizer(call_.eps).write([&](int i, Wide value) REEL_LAMBDA { field(i) = static_cast<T>(value.value); });
    return {weight(), call_.bias ? entry(call_.bias) : T{0}, 0};
  }

  /// Writes the gradients of the channel's weight and bias.
  REEL_INLINE ChannelMap<T> backward(ChannelSums sums) const {
    entry(call_.weight_grad) = static_cast<T>(sums.product);
    entry(call_.bias_grad) = static_cast<T>(sums.plain);
    const double slope = double{weight()} * field(2) * field(0);
    const auto through_mean = [&](double sum)
                                  REEL_LAMBDA { return static_cast<T>(scaled<Wide>(sum / count_, -slope).value); };
    return {through_mean(sums.product), through_mean(sums.plain), static_cast<T>(slope)};
  }

 private:
  REEL_INLINE T& entry(const void* values) const { return static_cast<T*>(const_cast<void*>(values))[c_]; }
  REEL_INLINE T weight() const { return call_.weight ? entry(call_.weight) : T{1}; }

  const backend::BatchNormCall& call_;
  int64_t c_;
  double count_;
};

}  // namespace reel::detail::formula
