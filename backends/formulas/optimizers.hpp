#pragma once

// The optimizers' updates. Each rule changes a parameter `p` and its `kStates` running values, given the gradient `g`.

#include "../calls.hpp"
#include "formula.hpp"

namespace reel::formula {

using backend::StepSettings;

template <class V>
REEL_INLINE StepSettings<V> settings_as(const StepSettings<double>& s) {
  return {s.lr, s.beta1, s.beta2, s.rest1, s.rest2, s.eps, s.weight_decay, s.shrink, s.correction, s.nesterov};
}

/// beta * average + rest * sample. Left alone it would decay into denormals, which slow long runs.
template <class V>
REEL_INLINE V moving_average(V average, V beta, V sample, V rest) {
  const V next = fma(average, beta, sample * rest);
  return select(abs(next) < V::kSmallestNormal, 0, next);
}

struct SgdRule {
  static constexpr int kStates = 0;
  template <class V>
  REEL_INLINE static void update(V& p, V g, V* /*state*/, const StepSettings<V>& s) {
    p = p - s.lr * g;
  }
};

struct MomentumRule {
  static constexpr int kStates = 1;
  template <class V>
  REEL_INLINE static void update(V& p, V g, V* state, const StepSettings<V>& s) {
    state[0] = moving_average(state[0], s.beta1, g, V(1));
    p = p - s.lr * (s.nesterov ? fma(s.beta1, state[0], g) : state[0]);
  }
};

/// `lr` includes the first moment's bias correction.
struct AdamRule {
  static constexpr int kStates = 2;
  template <class V>
  REEL_INLINE static void update(V& p, V g, V* state, const StepSettings<V>& s) {
    state[0] = moving_average(state[0], s.beta1, g, s.rest1);
    state[1] = moving_average(state[1], s.beta2, g * g, s.rest2);
    p = p * s.shrink - s.lr * state[0] / fma(sqrt(state[1]), s.correction, s.eps);
  }
};

/// beta1 is the momentum, and beta2 the smoothing of the squares.
struct RmspropRule {
  static constexpr int kStates = 2;
  template <class V>
  REEL_INLINE static void update(V& p, V g, V* state, const StepSettings<V>& s) {
    state[1] = moving_average(state[1], s.beta2, g * g, s.rest2);
    state[0] = moving_average(state[0], s.beta1, g / (sqrt(state[1]) + s.eps), V(1));
    p = p - s.lr * state[0];
  }
};

/// beta2 is rho.
struct AdadeltaRule {
  static constexpr int kStates = 2;
  template <class V>
  REEL_INLINE static void update(V& p, V g, V* state, const StepSettings<V>& s) {
    state[1] = moving_average(state[1], s.beta2, g * g, s.rest2);
    const V delta = g * sqrt((state[0] + s.eps) / (state[1] + s.eps));
    state[0] = moving_average(state[0], s.beta2, delta * delta, s.rest2);
    p = p - s.lr * delta;
  }
};

/// What a kernel does for each element.
template <class Rule, class V>
REEL_INLINE void step(V& p, V g, V* state, const StepSettings<V>& s) {
  Rule::update(p, g + scaled(s.weight_decay, p), state, s);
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

}  // namespace reel::formula
