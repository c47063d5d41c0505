#pragma once

// Arithmetic, comparisons and selection.

#include "formula.hpp"

namespace reel::detail::formula {

struct Copy {
  static constexpr Traits traits{"copy", 1, {kPassesGrad}, Domain::numbers};
  REEL_FORMULA value(V x) { return x; }
};

struct Add {
  static constexpr Traits traits{"add", 2, {kPassesGrad, kPassesGrad}, Domain::numbers};
  REEL_FORMULA value(V a, V b) { return a + b; }
};

struct Sub {
  static constexpr Traits traits{"sub", 2, {kPassesGrad, kOnlyGrad}, Domain::numbers};
  REEL_FORMULA value(V a, V b) { return a - b; }
  REEL_FORMULA grad_b(V g) { return -g; }
};

/// (a - b) / 2, which always fits the dtype.
struct HalfDifference {
  static constexpr Traits traits{"half_difference", 2, {kOnlyGrad, kOnlyGrad}};
  REEL_FORMULA value(V a, V b) { return 0.5 * a - 0.5 * b; }
  REEL_FORMULA grad_a(V g) { return 0.5 * g; }
  REEL_FORMULA grad_b(V g) { return -0.5 * g; }
};

struct Mul {
  static constexpr Traits traits{"mul", 2, {kB, kA}, Domain::numbers};
  REEL_FORMULA value(V a, V b) { return a * b; }
  REEL_FORMULA grad_a(V g, V b) { return scaled(g, b); }
  REEL_FORMULA grad_b(V g, V a) { return scaled(g, a); }
};

struct Div {
  static constexpr Traits traits{"div", 2, {kB, kA | kB}};
  REEL_FORMULA value(V a, V b) { return a / b; }
  REEL_FORMULA grad_a(V g, V b) { return divided(g, b); }
  REEL_FORMULA grad_b(V g, V a, V b) { return scaled(g, -(a / b / b)); }
};

struct Neg {
  static constexpr Traits traits{"neg", 1, {kOnlyGrad}, Domain::numbers};
  REEL_FORMULA value(V x) { return -x; }
  REEL_FORMULA grad_a(V g) { return -g; }
};

struct Abs {
  static constexpr Traits traits{"abs", 1, {kA}, Domain::numbers};
  REEL_FORMULA value(V x) { return abs(x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x)))); }
};

struct Square {
  static constexpr Traits traits{"square", 1, {kA}, Domain::numbers};
  REEL_FORMULA value(V x) { return x * x; }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, 2 * x); }
};

struct Cube {
  static constexpr Traits traits{"cube", 1, {kA}};
  REEL_FORMULA value(V x) { return x * x * x; }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, 3 * x * x); }
};

struct Floor {
  static constexpr Traits traits{"floor", 1, {kOnlyGrad}};
  REEL_FORMULA value(V x) { return floor(x); }
  REEL_FORMULA grad_a([[maybe_unused]] V g) {
    if constexpr (requires { V::kSmallestNormal; }) {
      return V(0);  // So a kernel need not read g.
    } else {
      return select(g == 0, 0 * g, 0);
    }
  }
};

struct Ceil : Floor {
  static constexpr Traits traits{"ceil", 1, {kOnlyGrad}};
  REEL_FORMULA value(V x) { return -floor(-x); }
};

struct Round : Floor {
  static constexpr Traits traits{"round", 1, {kOnlyGrad}};
  REEL_FORMULA value(V x) { return round(x); }
};

struct Sign : Floor {
  static constexpr Traits traits{"sign", 1, {kOnlyGrad}, Domain::numbers};
  REEL_FORMULA value(V x) { return select(x > 0, 1, select(x < 0, -1, x)); }
};

/// With the sign of b, as in Python.
struct Remainder {
  static constexpr Traits traits{"remainder", 2, {kPassesGrad, kA | kB | kResult}, Domain::numbers, 4};
  REEL_FORMULA value(V a, V b) {
    const V r = residue(a, b);
    return select(((r < 0) & (b > 0)) | ((r > 0) & (b < 0)), r + b, r);
  }
  REEL_FORMULA grad_b(V g, V a, V b, V r) { return scaled(g, round((r - a) / b)); }
};

/// One entry of a cross product.
struct CrossTerm {
  static constexpr Traits traits{"cross", 4, {}, Domain::numbers, 2};
  REEL_FORMULA value(V a, V b, V c, V d) { return difference(a * b, c * d); }
  /// The products are compared, since a fused difference of the two would not cancel exactly.
  REEL_FORMULA difference(V first, V second) { return select(first == second, abs(0 * first), first - second); }
};

/// The same for a backward pass, where a factor of 0 beats an infinite or NaN one.
struct AbsorbingCrossTerm {
  static constexpr Traits traits{"cross", 4, {}, Domain::floats, 2};
  REEL_FORMULA value(V a, V b, V c, V d) {
    return CrossTerm::difference(absorbing_product(a, b), absorbing_product(c, d));
  }
};

/// From the nearer end, so that both ends are hit.
struct Lerp {
  static constexpr Traits traits{"lerp", 3, {kC, kC, kA | kB}, Domain::floats, 2};
  REEL_FORMULA value(V a, V b, V w) { return select(w < 0.5, a + scaled(w, b - a), b - scaled(1 - w, b - a)); }
  REEL_FORMULA grad_a(V g, V w) { return scaled(g, 1 - w); }
  REEL_FORMULA grad_b(V g, V w) { return scaled(g, w); }
  REEL_FORMULA grad_c(V g, V a, V b) { return scaled(g, b - a); }
};

struct NanToNum {
  static constexpr Traits traits{"nan_to_num", 4, {kA}};
  REEL_FORMULA value(V x, V nan, V high, V low) {
    return select(isnan(x), nan, select(x == kInfinity, high, select(x == -kInfinity, low, x)));
  }
  REEL_FORMULA grad_a(V g, V x) { return select(abs(x) < kInfinity, g, 0); }
};

struct Maximum {
  static constexpr Traits traits{"maximum", 2, {kA | kB, kA | kB}, Domain::numbers};
  REEL_FORMULA value(V a, V b) { return select((a > b) | isnan(a), a, b); }
  REEL_FORMULA grad_a(V g, V a, V b) { return select(a < b, 0, select(a == b, 0.5 * g, g)); }
  REEL_FORMULA grad_b(V g, V a, V b) { return grad_a(g, b, a); }
};

struct Minimum {
  static constexpr Traits traits{"minimum", 2, {kA | kB, kA | kB}, Domain::numbers};
  REEL_FORMULA value(V a, V b) { return select((a < b) | isnan(a), a, b); }
  REEL_FORMULA grad_a(V g, V a, V b) { return Maximum::grad_a(g, b, a); }
  REEL_FORMULA grad_b(V g, V a, V b) { return Maximum::grad_a(g, a, b); }
};

/// On a bound, the gradient goes to the bound: 0 is the subgradient of least norm for x.
struct Clamp {
  static constexpr Traits traits{"clamp", 3, {kA | kB | kC, kA | kB | kC, kA | kB | kC}, Domain::numbers};
  REEL_FORMULA value(V x, V low, V high) { return Minimum::value(Maximum::value(x, low), high); }
  REEL_FORMULA grad_a(V g, V x, V low, V high) { return select((x <= low) | (x >= high), 0, g); }
  REEL_FORMULA grad_b(V g, V x, V low, V high) { return select((x <= low) & (low < high), g, 0); }
  REEL_FORMULA grad_c(V g, V x, V low, V high) { return select((x >= high) | (low >= high), g, 0); }
};

struct Where {
  static constexpr Traits traits{"where", 3, {0, kA, kA}, Domain::numbers};
  REEL_FORMULA value(V condition, V a, V b) { return select(condition == 0, b, a); }
  REEL_FORMULA grad_b(V g, V condition) { return select(condition == 0, 0, g); }
  REEL_FORMULA grad_c(V g, V condition) { return select(condition == 0, g, 0); }
};

/// `scaled` as an op.
struct Scale {
  static constexpr Traits traits{"scale", 2, {kB, kA}};
  REEL_FORMULA value(V factor, V x) { return scaled(factor, x); }
  REEL_FORMULA grad_a(V g, V x) { return scaled(g, x); }
  REEL_FORMULA grad_b(V g, V factor) { return absorbing_product(g, factor); }
};

/// `absorbing_product` as an op.
struct AbsorbingProduct {
  static constexpr Traits traits{"absorbing_product", 2, {kB, kA}};
  REEL_FORMULA value(V a, V b) { return absorbing_product(a, b); }
  REEL_FORMULA grad_a(V g, V b) { return absorbing_product(g, b); }
  REEL_FORMULA grad_b(V g, V a) { return absorbing_product(g, a); }
};

/// `divided` as an op.
struct Quotient {
  static constexpr Traits traits{"quotient", 2, {kB, kA | kB}};
  REEL_FORMULA value(V a, V b) { return divided(a, b); }
  REEL_FORMULA grad_a(V g, V b) { return divided(g, b); }
  REEL_FORMULA grad_b(V g, V a, V b) { return absorbing_product(g, -divided(divided(a, b), b)); }
};

/// Point i of n + 1 that are evenly spaced from a to b. The weights are whole numbers, so whole points are hit.
struct EvenlySpaced {
  static constexpr Traits traits{"linspace", 4};
  REEL_FORMULA value(V i, V n, V a, V b) {
    const V from_a = a * (n - i), from_b = b * i;  // Compared, since a fused sum of the two would not cancel exactly.
    return select(a == b, a, select(from_a == -from_b, 0, (from_a + from_b) / n));
  }
};

struct Equal {
  static constexpr Traits traits{"equal", 2, {}, Domain::comparison};
  REEL_FORMULA value(V a, V b) { return select(a == b, V(1), V(0)); }
};

/// Only 0 and the infinities are their own doubles, among integers too.
struct IsInf {
  static constexpr Traits traits{"isinf", 1, {}, Domain::comparison};
  REEL_FORMULA value(V x) { return select(x == 0, 0, select(x + x == x, V(1), V(0))); }
};

struct NotEqual {
  static constexpr Traits traits{"not_equal", 2, {}, Domain::comparison};
  REEL_FORMULA value(V a, V b) { return select(a == b, V(0), V(1)); }
};

struct Less {
  static constexpr Traits traits{"less", 2, {}, Domain::comparison};
  REEL_FORMULA value(V a, V b) { return select(a < b, V(1), V(0)); }
};

struct LessEqual {
  static constexpr Traits traits{"less_equal", 2, {}, Domain::comparison};
  REEL_FORMULA value(V a, V b) { return select(a <= b, V(1), V(0)); }
};

}  // namespace reel::detail::formula
