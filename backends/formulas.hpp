#pragma once

// The list of elementwise ops. Each gives the `map` family one kernel for its value, and one for each derivative.

#include <type_traits>

#include "formulas/activations.hpp"
#include "formulas/arithmetic.hpp"
#include "formulas/functions.hpp"
#include "formulas/losses.hpp"

namespace reel::detail::formula {

template <class... Formulas>
struct List {
  static constexpr int size = sizeof...(Formulas);
};

using All = List<Copy, Add, Sub, Mul, Div, Neg, Abs, Square, Cube, Floor, Maximum, Minimum, Clamp, Where,  //
                 Scale, AbsorbingProduct, Quotient, EvenlySpaced, HalfDifference,                          //
                 Ceil, Round, Sign, Remainder, Lerp, NanToNum, CrossTerm, AbsorbingCrossTerm,              //
                 Equal, NotEqual, Less, LessEqual, IsInf,                                                  //
                 Exp, Expm1, Log, Log1p, Sqrt, Rsqrt, Pow, Sin, Cos, Tanh, Erf, Erfc,                      //
                 Log2, Log10, LogAddExp, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Lgamma,                 //
                 Relu, Sigmoid, Softplus, Silu, Gelu, GeluTanh, LeakyRelu, Elu,                            //
                 BinaryLogitLoss, BinaryLoss, SquaredError, HuberLoss, KlDivergence>;

inline constexpr int kPartsPerFormula = 1 + kMaxArity;
inline constexpr int kKernelCount = All::size * kPartsPerFormula;

template <class F, class... Formulas>
consteval int index_in(List<Formulas...> /*list*/) {
  static_assert((std::is_same_v<F, Formulas> || ...), "add the formula to formula::All");
  int index = 0;
  (void)((!std::is_same_v<F, Formulas> && ++index) && ...);
  return index;
}

/// `MapCall::kernel` for F's value. The derivative for input i is that plus 1 + i.
template <class F>
inline constexpr int kernel_of = index_in<F>(All{}) * kPartsPerFormula;

/// One kernel of F: part 0 is its value, and part 1 + i the derivative for input i.
template <class F, int kPart>
struct Part {
  static constexpr int kernel = kernel_of<F> + kPart;
  static constexpr unsigned reads = kPart == 0 ? 0 : F::traits.reads[kPart == 0 ? 0 : kPart - 1];
  static constexpr bool exists = kPart == 0 || (reads != 0 && reads != kPassesGrad);
  static constexpr bool takes_integers = kPart == 0 && F::traits.domain != Domain::floats;
  static constexpr bool compares = F::traits.domain == Domain::comparison;
  static constexpr int arity = kPart == 0 ? F::traits.arity : 1 + __builtin_popcount(reads & ~kOnlyGrad);
  static constexpr int cost = F::traits.cost;

  template <class V, class... More>
  REEL_INLINE static V apply(V first, More... more) {
    if constexpr (kPart == 0) return F::value(first, more...);
    if constexpr (kPart == 1) return F::grad_a(first, more...);
    if constexpr (kPart == 2) return F::grad_b(first, more...);
    if constexpr (kPart == 3) return F::grad_c(first, more...);
    if constexpr (kPart == 4) return F::grad_d(first, more...);
  }
};

/// Calls `visit` with each Part that exists, of each formula in the list.
template <class... Formulas, class Visit>
constexpr void for_each_part(List<Formulas...> /*list*/, Visit visit) {
  const auto visit_if_exists = [&](auto part) {
    if constexpr (decltype(part)::exists) visit(part);
  };
  ((visit_if_exists(Part<Formulas, 0>{}), visit_if_exists(Part<Formulas, 1>{}), visit_if_exists(Part<Formulas, 2>{}),
    visit_if_exists(Part<Formulas, 3>{}), visit_if_exists(Part<Formulas, 4>{})),
   ...);
}

}  // namespace reel::detail::formula
