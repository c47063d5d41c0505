#pragma once

// Turns a formula into an op: broadcasting, dtypes, buffer reuse, recording and both kinds of backward.

#include <span>
#include <utility>

#include "../../backends/formulas.hpp"
#include "../tape/node.hpp"
#include "elementwise.hpp"

namespace reel {

// What formulas call, beyond the public ops, when their values are tensors.
inline Tensor select(const Tensor& condition, TensorOrNumber a, TensorOrNumber b) { return where(condition, a, b); }
Tensor scaled(Tensor factor, Tensor value);
Tensor divided(Tensor numerator, Tensor divisor);
Tensor absorbing_product(Tensor a, Tensor b);
/// `matmul` for a backward pass: each of its terms is an `absorbing_product`. Both operands have one float dtype, and
/// at least two axes.
Tensor absorbing_matmul(const Tensor& a, const Tensor& b);

namespace detail::tape {

struct ElementwiseOp : Op {
  int kernel;
  formula::Traits traits;
  /// Each derivative as differentiable ops. It takes the gradient, and then what it reads.
  Tensor (*derivative[formula::kMaxArity])(const Tensor* arguments);
};

void elementwise_backward(Backward& pass);

template <class Part>
consteval auto derivative_of() -> Tensor (*)(const Tensor*) {
  if constexpr (Part::exists) {
    return []<int... kArgument>(std::integer_sequence<int, kArgument...>) {
      return +[](const Tensor* arguments) { return Part::apply(arguments[kArgument]...); };
    }(std::make_integer_sequence<int, Part::arity>{});
  }
  return nullptr;
}

template <class F>
inline constexpr ElementwiseOp elementwise_op{
    {F::traits.name, elementwise_backward},
    formula::kernel_of<F>,
    F::traits,
    {derivative_of<formula::Part<F, 1>>(), derivative_of<formula::Part<F, 2>>(), derivative_of<formula::Part<F, 3>>(),
     derivative_of<formula::Part<F, 4>>()}};

Tensor apply(const ElementwiseOp& op, const TensorOrNumber* operands);
/// Writes the result to the first operand. `name` is what the user called.
void apply_in_place(const char* name, const ElementwiseOp& op, const TensorOrNumber* operands);

/// The op of formula F.
template <class F, class... Operands>
Tensor apply(Operands&&... operands) {
  static_assert(sizeof...(Operands) == F::traits.arity);
  const TensorOrNumber list[] = {std::forward<Operands>(operands)...};
  return apply(elementwise_op<F>, list);
}

template <class F, class... Operands>
void apply_in_place(const char* name, const Tensor& target, const Operands&... others) {
  static_assert(1 + sizeof...(Operands) == F::traits.arity);
  const TensorOrNumber list[] = {target, others...};
  apply_in_place(name, elementwise_op<F>, list);
}

}  // namespace detail::tape
}  // namespace reel
