#pragma once

// Powers, logarithms and the other elementary functions.

#include "formula.hpp"

namespace reel::detail::formula {

struct Exp {
  static constexpr Traits traits{"exp", 1, {kResult}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return exp(x); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(g, y); }
};

struct Expm1 {
  static constexpr Traits traits{"expm1", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return expm1(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, exp(x)); }
};

struct Log {
  static constexpr Traits traits{"log", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return log(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, x); }
};

struct Log1p {
  static constexpr Traits traits{"log1p", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return log1p(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, 1 + x); }
};

struct Sqrt {
  static constexpr Traits traits{"sqrt", 1, {kResult}, Domain::floats, 2};
  REEL_FORMULA value(V x) { return sqrt(x); }
  REEL_FORMULA grad_a(V g, V y) { return divided(g, 2 * y); }
};

struct Rsqrt {
  static constexpr Traits traits{"rsqrt", 1, {kResult}, Domain::floats, 2};
  REEL_FORMULA value(V x) { return 1 / sqrt(x); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(scaled(g, y), -0.5 * y * y); }
};

struct Pow {
  static constexpr Traits traits{"pow", 2, {kA | kB | kResult, kA | kB | kResult}, Domain::floats, 16};
  REEL_FORMULA value(V a, V b) { return pow(a, b); }
  /// a^(b - 1) is y / a, unless y has left the range of floats. A power of 1 costs the CPU nothing.
  REEL_FORMULA grad_a(V g, V a, V b, V y) {
    const auto divides = (abs(y) > 1e-30) & (abs(y) < 1e30) & (abs(a) > 0);
    return scaled(
        g, b * select(divides, y / select(divides, a, 1), pow(select(divides | ((a == 0) & (b == 0)), 1, a), b - 1)));
  }
  REEL_FORMULA grad_b(V g, V a, V b, V y) { return scaled(g, y * log(select((a == 0) & (b >= 0), 1, a))); }
};

struct Sin {
  static constexpr Traits traits{"sin", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return sin(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, cos(x)); }
};

struct Cos {
  static constexpr Traits traits{"cos", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return cos(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, -sin(x)); }
};

struct Tanh {
  static constexpr Traits traits{"tanh", 1, {kResult}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return tanh(x); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(g, 1 - y * y); }
};

struct Erf {
  static constexpr Traits traits{"erf", 1, {kA}, Domain::floats, 8};
  static constexpr double kTwoOverRootPi = 1.1283791670955126;
  REEL_FORMULA value(V x) { return erf(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, kTwoOverRootPi * exp(-x * x)); }
};

/// 1 - erf(x), which keeps its digits where it is small.
struct Erfc {
  static constexpr Traits traits{"erfc", 1, {kA}, Domain::floats, 8};
  REEL_FORMULA value(V x) { return erfc(x); }
  REEL_FORMULA grad_a(V g, V x) { return -Erf::grad_a(g, x); }
};

}  // namespace reel::detail::formula
