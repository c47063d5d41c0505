#pragma once

// The terms of the losses.

#include "activations.hpp"
#include "formula.hpp"

namespace reel::detail::formula {

/// (1 - z) softplus(x) + q z softplus(-x). Unlike the textbook form, no term cancels another, so small losses keep
/// their relative accuracy.
struct BinaryLogitLoss {
  static constexpr Traits traits{
      "binary_cross_entropy_with_logits", 3, {kA | kB | kC, kA | kC, kA | kB}, Domain::floats, 8};
  REEL_FORMULA value(V x, V z, V q) {
    const V tail = softplus_tail(x);
    return scaled(1 - z, select(x > 0, x, 0) + tail) + scaled(q * z, select(x > 0, 0, -x) + tail);
  }
  REEL_FORMULA grad_a(V g, V x, V z, V q) {
    const V small = exp(select(x > 0, -x, x));
    return scaled(g, ((1 - z) * select(x > 0, 1, small) - q * z * select(x > 0, small, 1)) / (1 + small));
  }
  REEL_FORMULA grad_b(V g, V x, V q) { return scaled(g, scaled(q, softplus(-x)) - softplus(x)); }
  REEL_FORMULA grad_c(V g, V x, V z) { return scaled(g, scaled(z, softplus(-x))); }
  /// Both sides of the select are smooth at 0, so the second derivative is right there too.
  REEL_FORMULA softplus(V x) { return select(x > 0, x, 0) + log1p(exp(select(x > 0, -x, x))); }
};

/// Binary cross-entropy of a probability. As in PyTorch, logarithms stop at -100 and the derivative's divisor at 1e-12,
/// so that a saturated sigmoid does not make the loss infinite.
struct BinaryLoss {
  static constexpr Traits traits{"binary_cross_entropy", 2, {kA | kB, kA}, Domain::floats, 8};
  REEL_FORMULA at_least(V x, double low) { return select(x < low, low, x); }
  REEL_FORMULA value(V p, V z) { return (z - 1) * at_least(log1p(-p), -100) - z * at_least(log(p), -100); }
  REEL_FORMULA grad_a(V g, V p, V z) { return scaled(g, (p - z) / at_least(p * (1 - p), 1e-12)); }
  REEL_FORMULA grad_b(V g, V p) { return scaled(g, at_least(log1p(-p), -100) - at_least(log(p), -100)); }
};

struct SquaredError {
  static constexpr Traits traits{"mse_loss", 2, {kA | kB, kA | kB}};
  REEL_FORMULA value(V x, V target) { return (x - target) * (x - target); }
  REEL_FORMULA grad_a(V g, V x, V target) { return scaled(g, 2 * (x - target)); }
  REEL_FORMULA grad_b(V g, V x, V target) { return scaled(g, 2 * (target - x)); }
};

struct HuberLoss {
  static constexpr Traits traits{"huber_loss", 3, {kA | kB | kC, kA | kB | kC}};
  REEL_FORMULA value(V x, V target, V delta) {
    const V distance = abs(x - target);
    return select(distance < delta, 0.5 * distance * distance, delta * (distance - 0.5 * delta));
  }
  REEL_FORMULA grad_a(V g, V x, V target, V delta) {
    const V error = x - target;
    return scaled(g, select(error > delta, delta, select(error < -delta, -delta, error)));
  }
  REEL_FORMULA grad_b(V g, V x, V target, V delta) { return grad_a(g, target, x, delta); }
};

struct KlDivergence {
  static constexpr Traits traits{"kl_div", 2, {kB, kA | kB}, Domain::floats, 4};
  REEL_FORMULA value(V log_p, V target) { return scaled(target, log(target) - log_p); }
  REEL_FORMULA grad_a(V g, V target) { return scaled(g, -target); }
  REEL_FORMULA grad_b(V g, V log_p, V target) {
    return scaled(g, select(target == 0, 0, log(select(target == 0, 1, target)) + 1 - log_p));
  }
};

// Softmax and the class losses. A line is summed up by its largest entry `top` and by `rest`, which is the sum of
// exp(shifted(x, top)) less 1. Kernels take that 1 from the count of top entries, never from the sum, so a loss near 0
// keeps its relative accuracy.

/// x - top, but 0 when both are the same infinity.
template <class V>
REEL_INLINE V shifted(V x, V top) {
  return select(x == top, 0, x - top);
}

template <class V>
REEL_INLINE V log_probability(V x, V top, V log_sum) {
  return shifted(x, top) - log_sum;
}

/// The gradient of softmax's input. `dot` is the line's sum of absorbing_product(y, g).
template <class V>
REEL_INLINE V softmax_grad(V g, V y, V dot) {
  return absorbing_product(y, g - dot);
}

/// The gradient of log_softmax's input. `total` is the line's sum of g.
template <class V>
REEL_INLINE V log_softmax_grad(V g, V y, V total) {
  return g - scaled(total, exp(y));
}

/// A class's factor in the loss -sum(share * log p). `keep` is 1 - smoothing, and `spread` smoothing / classes.
template <class V>
REEL_INLINE V class_share(V target, V weight, V keep, V spread) {
  return scaled(weight, target * keep + spread);
}

/// The gradient of that loss for a logit. `total` is the line's sum of shares.
template <class V>
REEL_INLINE V logit_grad(V g, V probability, V share, V total) {
  return scaled(g, scaled(total, probability) - share);
}

/// The logits of one position, as their largest and `rest`, and what the class losses make of them.
template <class V>
struct Logits {
  V top, rest;

  REEL_INLINE V power(V score) const { return exp(shifted(score, top)); }
  /// What turns a power into a probability.
  REEL_INLINE V scale() const { return 1 / (1 + rest); }
  /// The probability less 1, without cancelling.
  REEL_INLINE V miss(V score) const { return (power(score) - 1 - rest) * scale(); }
};

/// A term of the loss, given the logarithm of the line's sum of powers.
template <class V>
REEL_INLINE V class_term(V share, V score, V top, V log_sum) {
  return scaled(share, 0 - log_probability(score, top, log_sum));
}

/// With a label and smoothing, every class has the share `spread * weight`, and the label `keep * label_weight` more.
template <class V>
struct SmoothedLabel {
  V label_weight, all_weights, keep, spread;

  REEL_INLINE V total() const { return label_weight * keep + spread * all_weights; }
  REEL_INLINE V other_grad(V g, V probability, V weight) const {
    return logit_grad(g, probability, spread * weight, total());
  }
  REEL_INLINE V label_grad(V g, V miss) const {
    return scaled(g, scaled(total(), miss) + spread * (all_weights - label_weight));
  }
};

/// The gradient of that loss for a probability.
template <class V>
REEL_INLINE V probability_grad(V g, V probability, V share) {
  return scaled(g, scaled(share, -1 / probability));
}

}  // namespace reel::detail::formula
