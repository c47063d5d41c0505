#pragma once

// Activations. Each keeps NaN, and takes its limit at both infinities, as does its derivative.

#include "formula.hpp"

namespace reel::detail::formula {

struct Relu {
  static constexpr Traits traits{"relu", 1, {kResult}, Domain::numbers};
  REEL_FORMULA value(V x) { return select(x <= 0, 0, x); }
  REEL_FORMULA grad_a(V g, V y) { return select(y <= 0, 0, g); }
};

struct Sigmoid {
  static constexpr Traits traits{"sigmoid", 1, {kResult}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return 1 / (1 + exp(-x)); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(g, y * (1 - y)); }
};

/// On tensors, `sigmoid` is the op, whose own derivative cannot overflow.
template <class V>
REEL_INLINE V logistic(V x) {
  if constexpr (requires { sigmoid(x); }) {
    return sigmoid(x);
  } else {
    return Sigmoid::value(x);
  }
}

/// For a function that is flat beyond `limit`. An infinite x would make its higher derivatives NaN.
template <class V>
REEL_INLINE V within(V x, double limit) {
  return select(x > limit, limit, select(x < -limit, -limit, x));
}

/// log(1 + exp(-|x|)), the part of softplus that is not straight.
template <class V>
REEL_INLINE V softplus_tail(V x) {
  const V u = exp(-abs(x));
  if constexpr (SinglePrecision<V>) {
    const V s = u / (2 + u), z = s * s;  // log(1 + u) is 2 atanh(s), and s is at most 1/3.
    return s * fma(fma(fma(fma(fma(fma(2. / 13, z, 2. / 11), z, 2. / 9), z, 2. / 7), z, 2. / 5), z, 2. / 3), z, 2);
  } else {
    return log1p(u);
  }
}

struct Softplus {
  static constexpr Traits traits{"softplus", 1, {kA}, Domain::floats, 8};
  REEL_FORMULA value(V x) { return select(x > 0, x, 0) + softplus_tail(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, logistic(x)); }
};

struct Silu {
  static constexpr Traits traits{"silu", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return scaled(logistic(x), x); }
  REEL_FORMULA grad_a(V g, V x) {
    x = within(x, 800);
    const V s = logistic(x);
    return scaled(g, s + s * (1 - s) * x);
  }
};

struct Gelu {
  static constexpr Traits traits{"gelu", 1, {kA}, Domain::floats, 8};
  static constexpr double kRootHalf = 0.7071067811865476;
  static constexpr double kPeakDensity = 0.3989422804014327;
  REEL_FORMULA bell(V x) { return exp(-0.5 * x * x); }
  REEL_FORMULA normal_cdf(V x, V bell_of_x) {
    if constexpr (SinglePrecision<V>) {
      // In f32 the tail is the bell times a minimax polynomial, good to 1.5e-7. The derivative needs the bell anyway.
      const V t = 1 / fma(abs(x), 0.3, 1);
      const V high = fma(fma(fma(0.0356747702, t, -0.157203058), t, 0.206353449), t, -0.0536835766);
      const V ratio = fma(fma(fma(fma(high, t, 0.128561583), t, 0.0999135077), t, 0.120753953), t, 0.119629299);
      const V tail = bell_of_x * t * ratio;
      return select(x > 0, 1 - tail, tail);
    } else {
      return 0.5 * erfc(-kRootHalf * x);
    }
  }
  REEL_FORMULA value(V x) { return scaled(normal_cdf(x, bell(x)), x); }
  REEL_FORMULA grad_a(V g, V x) {
    x = within(x, 40);
    const V height = bell(x);
    return scaled(g, normal_cdf(x, height) + kPeakDensity * height * x);
  }
};

/// GELU's tanh approximation, written with 0.5 (1 + tanh(u)) = sigmoid(2u).
struct GeluTanh {
  static constexpr Traits traits{"gelu_tanh", 1, {kA}, Domain::floats, 4};
  static constexpr double kLinear = 1.5957691216057308;
  static constexpr double kCubic = kLinear * 0.044715;
  REEL_FORMULA gate(V x) { return logistic(x * (kLinear + kCubic * x * x)); }
  REEL_FORMULA value(V x) { return scaled(gate(x), x); }
  REEL_FORMULA grad_a(V g, V x) {
    x = within(x, 40);
    const V s = gate(x);
    return scaled(g, s + s * (1 - s) * x * (kLinear + 3 * kCubic * x * x));
  }
};

struct LeakyRelu {
  static constexpr Traits traits{"leaky_relu", 2, {kA | kB}};
  REEL_FORMULA value(V x, V slope) { return select(x <= 0, scaled(slope, x), x); }
  REEL_FORMULA grad_a(V g, V x, V slope) { return select(x <= 0, scaled(g, slope), g); }
};

struct Elu {
  static constexpr Traits traits{"elu", 2, {kA | kB}, Domain::floats, 4};
  REEL_FORMULA value(V x, V alpha) { return select(x <= 0, alpha * expm1(x), x); }
  REEL_FORMULA grad_a(V g, V x, V alpha) { return scaled(g, select(x <= 0, alpha * exp(select(x <= 0, x, 0)), 1)); }
};

}  // namespace reel::detail::formula
