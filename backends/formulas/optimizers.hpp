#pragma once

// The optimizers' updates. Given the gradient `g`, each rule changes its `kStates` running values, and returns what to
// take from the parameter.

#include "../calls.hpp"
#include "../scalar.hpp"
#include "formula.hpp"

namespace reel::detail::formula {

using backend::StepSettings;

template <class V>
REEL_INLINE StepSettings<V> settings_as(const StepSettings<double>& s) {
  return {s.lr, s.beta1, s.beta2, s.rest1, s.rest2, s.eps, s.weight_decay, s.decay, s.correction, s.nesterov};
}

/// beta * average + rest * sample. Left alone it would decay into denormals, which slow long runs.
template <class V>
REEL_INLINE V moving_average(V average, V beta, V sample, V rest) {
  const V next = fma(average, beta, sample * rest);
  return select(abs(next) < V::kSmallestNormal, 0, next);
}

/// sqrt(weight_a a^2 + weight_b b^2), though the squares themselves may not fit the dtype. Averages of squares are kept
/// as their roots, which fit whenever the gradients do. The result is never denormal, which would be slow.
template <class V>
REEL_INLINE V root_of_squares(V a, V weight_a, V b, V weight_b, V eps) {
  constexpr double kLarge = SinglePrecision<V> ? 0x1p40 : 0x1p400, kUnit = SinglePrecision<V> ? 0x1p85 : 0x1p700;
  const auto squares = [&]() REEL_LAMBDA { return moving_average(a, weight_a * a, b, weight_b * b); };
  // A root is added to eps before it is used. Beside a usual eps, one whose square underflows is as good as 0.
  const auto is_eps_tiny = eps < (SinglePrecision<V> ? 0x1p-33 : 0x1p-400);
  if (const V sum = squares(); !any(sum > select(is_eps_tiny, -1, V(kLarge * kLarge)))) [[likely]]
    return sqrt(sum);
  const V size = abs(a) + abs(b);
  const auto large = size > kLarge;
  const auto small = (size < 1 / kLarge) & is_eps_tiny;
  const V unit = select(large, 1 / kUnit, select(small, kUnit, V(1)));
  a = a * unit, b = b * unit;
  const V root = sqrt(squares()) * select(large, kUnit, select(small, 1 / kUnit, V(1)));
  return select(small & (root < V::kSmallestNormal) & (size > 0), V::kSmallestNormal, root);
}

/// Bit i of `kRoots` says that state i is the root of an average of squares.
struct SgdRule {
  static constexpr int kStates = 0, kRoots = 0;
  template <class V>
  REEL_INLINE static V update(V g, V* /*state*/, const StepSettings<V>& s) {
    return s.lr * g;
  }
};

struct MomentumRule {
  static constexpr int kStates = 1, kRoots = 0;
  template <class V>
  REEL_INLINE static V update(V g, V* state, const StepSettings<V>& s) {
    state[0] = moving_average(state[0], s.beta1, g, V(1));
    // The rate goes into each of Nesterov's terms, since their plain sum may overflow where the step does not.
    return s.nesterov ? fma(s.lr * s.beta1, state[0], s.lr * g) : s.lr * state[0];
  }
};

/// `lr` includes the first moment's bias correction.
struct AdamRule {
  static constexpr int kStates = 2, kRoots = 0b10;
  template <class V>
  REEL_INLINE static V update(V g, V* state, const StepSettings<V>& s) {
    state[0] = moving_average(state[0], s.beta1, g, s.rest1);
    state[1] = root_of_squares(state[1], s.beta2, g, s.rest2, s.eps);
    return s.lr * divided(state[0], fma(state[1], s.correction, s.eps));
  }
};

/// beta1 is the momentum, and beta2 the smoothing of the squares.
struct RmspropRule {
  static constexpr int kStates = 2, kRoots = 0b10;
  template <class V>
  REEL_INLINE static V update(V g, V* state, const StepSettings<V>& s) {
    state[1] = root_of_squares(state[1], s.beta2, g, s.rest2, s.eps);
    state[0] = moving_average(state[0], s.beta1, divided(g, state[1] + s.eps), V(1));
    return s.lr * state[0];
  }
};

/// beta2 is rho, and `eps` the root of the option.
struct AdadeltaRule {
  static constexpr int kStates = 2, kRoots = 0b11;
  template <class V>
  REEL_INLINE static V update(V g, V* state, const StepSettings<V>& s) {
    state[1] = root_of_squares(state[1], s.beta2, g, s.rest2, s.eps);
    const V delta = divided(g, root_of_squares(state[1], V(1), s.eps, V(1), s.eps)) *
                    root_of_squares(state[0], V(1), s.eps, V(1), s.eps);
    state[0] = root_of_squares(state[0], s.beta2, delta, s.rest2, s.eps);
    return s.lr * delta;
  }
};

/// What a kernel does for each element. It may leave out the decays if both are 0.
template <class Rule, bool kDecays = true, class V>
REEL_INLINE void step(V& p, V g, V* state, const StepSettings<V>& s) {
  const V change = Rule::update(kDecays ? g + scaled(s.weight_decay, p) : g, state, s);
  // AdamW's decay joins the change before p is rounded. On its own, it may be less than half of p's last digit.
  p = p - (kDecays ? change + scaled(s.decay, p) : change);
}

/// Calls `f` with the struct of `rule`.
template <class F>
auto with_rule(backend::StepRule rule, F&& f) {
  switch (rule) {
    case backend::StepRule::sgd: return f(SgdRule{});
    case backend::StepRule::sgd_momentum: return f(MomentumRule{});
    case backend::StepRule::adam: return f(AdamRule{});
    case backend::StepRule::rmsprop: return f(RmspropRule{});
    default: return f(AdadeltaRule{});
  }
}

inline int state_count(backend::StepRule rule) {
  return with_rule(rule, []<class Rule>(Rule) { return Rule::kStates; });
}

}  // namespace reel::detail::formula
