#pragma once

// Activations. Each keeps NaN, and takes its limit at both infinities, as does its derivative.

#include "formula.hpp"

namespace reel::formula {

struct Relu {
  static constexpr Traits traits{"relu", 1, {kResult}, Domain::numbers};
  REEL_FORMULA value(V x) { return select(x <= 0, 0, x); }
  REEL_FORMULA grad_a(V g, V y) { return select(y <= 0, 0, g); }
};

struct Sigmoid {
  static constexpr Traits traits{"sigmoid", 1, {kResult}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return 1 / (1 + exp(-x)); }
  REEL_FORMULA grad_a(V g, V y) { return g * y * (1 - y); }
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

struct Softplus {
  static constexpr Traits traits{"softplus", 1, {kA}, Domain::floats, 8};
  REEL_FORMULA value(V x) { return select(x > 0, x, 0) + log1p(exp(-abs(x))); }
  REEL_FORMULA grad_a(V g, V x) { return g * logistic(x); }
};

struct Silu {
  static constexpr Traits traits{"silu", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return scaled(logistic(x), x); }
  REEL_FORMULA grad_a(V g, V x) {
    const V s = logistic(x);
    return g * (s + scaled(s * (1 - s), x));
  }
};

struct Gelu {
  static constexpr Traits traits{"gelu", 1, {kA}, Domain::floats, 8};
  static constexpr double kRootHalf = 0.7071067811865476;
  static constexpr double kPeakDensity = 0.3989422804014327;
  REEL_FORMULA normal_cdf(V x) { return 0.5 + 0.5 * erf(kRootHalf * x); }
  REEL_FORMULA value(V x) { return scaled(normal_cdf(x), x); }
  REEL_FORMULA grad_a(V g, V x) { return g * (normal_cdf(x) + scaled(kPeakDensity * exp(-0.5 * x * x), x)); }
};

/// GELU's tanh approximation, written with 0.5 (1 + tanh(u)) = sigmoid(2u).
struct GeluTanh {
  static constexpr Traits traits{"gelu_tanh", 1, {kA}, Domain::floats, 4};
  static constexpr double kLinear = 1.5957691216057308;
  static constexpr double kCubic = kLinear * 0.044715;
  REEL_FORMULA gate(V x) { return logistic(x * (kLinear + kCubic * x * x)); }
  REEL_FORMULA value(V x) { return scaled(gate(x), x); }
  REEL_FORMULA grad_a(V g, V x) {
    const V s = gate(x);
    return g * (s + scaled(s * (1 - s), x * (kLinear + 3 * kCubic * x * x)));
  }
};

struct LeakyRelu {
  static constexpr Traits traits{"leaky_relu", 2, {kA | kB}};
  REEL_FORMULA value(V x, V slope) { return select(x <= 0, scaled(slope, x), x); }
  REEL_FORMULA grad_a(V g, V x, V slope) { return select(x <= 0, g * slope, g); }
};

struct Elu {
  static constexpr Traits traits{"elu", 2, {kA | kB}, Domain::floats, 4};
  REEL_FORMULA value(V x, V alpha) { return select(x <= 0, alpha * expm1(x), x); }
  REEL_FORMULA grad_a(V g, V x, V alpha) { return g * select(x <= 0, alpha * exp(select(x <= 0, x, 0)), 1); }
};

}  // namespace reel::formula
