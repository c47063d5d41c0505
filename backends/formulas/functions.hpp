#pragma once

// Powers, logarithms and the other elementary functions.

#include "formula.hpp"

namespace reel::detail::formula {

struct Exp {
  static constexpr Traits traits{"exp", 1, {kResult}, Domain::floats, 3};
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

struct Log2 {
  static constexpr Traits traits{"log2", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return log2(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, x) * 1.4426950408889634; }
};

struct Log10 {
  static constexpr Traits traits{"log10", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return log10(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, x) * 0.4342944819032518; }
};

struct LogAddExp {
  static constexpr Traits traits{"logaddexp", 2, {kA | kB, kA | kB}, Domain::floats, 10};
  /// b - a, but 0 for two equal infinities.
  REEL_FORMULA gap(V a, V b) { return select((a == b) & (abs(a) == kInfinity), 0, b - a); }
  REEL_FORMULA value(V a, V b) { return select(a > b, a, b) + log1p(exp(-abs(gap(a, b)))); }
  REEL_FORMULA grad_a(V g, V a, V b) {
    const V d = gap(a, b), small = exp(select(d > 0, -d, d));
    return scaled(g, select(d > 0, small, 1) / (1 + small));
  }
  REEL_FORMULA grad_b(V g, V a, V b) { return grad_a(g, b, a); }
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
  static constexpr Traits traits{"sin", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return sin(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, cos(x)); }
};

struct Cos {
  static constexpr Traits traits{"cos", 1, {kA}, Domain::floats, 4};
  REEL_FORMULA value(V x) { return cos(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, -sin(x)); }
};

struct Tan {
  static constexpr Traits traits{"tan", 1, {kResult}, Domain::floats, 8};
  REEL_FORMULA value(V x) { return tan(x); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(g, 1 + y * y); }
};

struct Asin {
  static constexpr Traits traits{"asin", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return asin(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, sqrt((1 - x) * (1 + x))); }
};

struct Acos {
  static constexpr Traits traits{"acos", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return acos(x); }
  REEL_FORMULA grad_a(V g, V x) { return -Asin::grad_a(g, x); }
};

struct Atan {
  static constexpr Traits traits{"atan", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return atan(x); }
  REEL_FORMULA grad_a(V g, V x) { return divided(g, 1 + x * x); }
};

struct Atan2 {
  static constexpr Traits traits{"atan2", 2, {kA | kB, kA | kB}, Domain::floats, 10};
  REEL_FORMULA value(V y, V x) { return atan2(y, x); }
  /// x / (x^2 + y^2), though the squares may not fit the dtype. It is 0 at the origin.
  REEL_FORMULA grad_a(V g, V y, V x) {
    const auto steep = abs(y) > abs(x);
    const V large = select(steep, y, select(x == 0, kInfinity, x)), ratio = select(steep, x, y) / large;
    return scaled(g, select(steep, ratio, 1) / (1 + ratio * ratio) / large);
  }
  REEL_FORMULA grad_b(V g, V y, V x) { return -grad_a(g, x, y); }
};

struct Sinh {
  static constexpr Traits traits{"sinh", 1, {kA}, Domain::floats, 8};
  REEL_FORMULA value(V x) { return sinh(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, cosh(x)); }
};

struct Cosh {
  static constexpr Traits traits{"cosh", 1, {kA}, Domain::floats, 6};
  REEL_FORMULA value(V x) { return cosh(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, sinh(x)); }
};

struct Tanh {
  static constexpr Traits traits{"tanh", 1, {kResult}, Domain::floats, 3};
  REEL_FORMULA value(V x) { return tanh(x); }
  REEL_FORMULA grad_a(V g, V y) { return scaled(g, 1 - y * y); }
};

struct Erf {
  static constexpr Traits traits{"erf", 1, {kA}, Domain::floats, 5};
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

struct Lgamma {
  static constexpr Traits traits{"lgamma", 1, {kA}, Domain::floats, 20};
  REEL_FORMULA value(V x) { return lgamma(x); }
  /// The digamma function: ten steps of its recurrence lead to where its asymptotic series is exact, and the reflection
  /// formula serves negative numbers.
  REEL_FORMULA grad_a(V g, V x) {
    constexpr double kPi = 3.141592653589793;
    V z = select(x < 0, 1 - x, x), steps = 1 / z;
    for (int i = 1; i < 10; ++i) steps = steps + 1 / (z + i);
    z = z + 10;
    const V r = 1 / z / z;
    const V late = 1.0 / 240 - r * (1.0 / 132 - r * (691.0 / 32760 - r / 12));
    const V series = r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * late)));
    const V angle = kPi * select(x < 0, x - round(x), 0.5);
    return scaled(g, log(z) - 0.5 / z - series - steps - select(x < 0, kPi * cos(angle) / sin(angle), 0));
  }
};

}  // namespace reel::detail::formula
