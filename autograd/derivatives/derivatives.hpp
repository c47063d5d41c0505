#pragma once

// Derivatives of whole functions. Each takes a function of one tensor with that tensor, or a function of several (as a
// `Tensors` or as plain arguments) with a `Tensors`. Inputs need not require a gradient, and no `grad()` changes.

#include <concepts>

#include "custom_op.hpp"

namespace reel {

struct DerivativeOptions {
  /// The results stay on the tape, for higher derivatives.
  bool create_graph = false;
};

/// A function's value, and a product with its derivative: `auto [y, dy] = jvp(f, x, v);`.
template <class Output, class Result>
struct Product {
  Output output;
  Result product;
};

namespace detail::tape {

using Products = Product<Tensors, Tensors>;
using Multiply = Products (*)(const Function&, const Tensors&, const Tensors&, DerivativeOptions);

std::vector<Tensors> jacobians(const Function& f, const Tensors& inputs, DerivativeOptions options);
std::vector<Tensors> hessians(const Function& f, const Tensors& inputs, DerivativeOptions options);
Products vector_jacobian(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Products jacobian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Products hessian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Products value_and_gradient(const Function& f, const Tensors& inputs, DerivativeOptions options);
Tensors run_recomputed(Function f, const Tensors& inputs);

template <class T>
concept OneOrSeveral = std::derived_from<T, Tensor> || std::same_as<T, Tensors>;

/// Tensor for a subscript's result too.
template <class X>
using Plain = std::conditional_t<std::derived_from<X, Tensor>, Tensor, Tensors>;

/// The only entry of `list` if Like is a Tensor, else the list.
template <class Like, class List>
auto shaped_like(List list) {
  if constexpr (std::derived_from<Like, Tensor>) {
    return std::move(list.front());
  } else {
    return list;
  }
}

template <class X, class Result, class F>
auto multiply(const char* op, Multiply how, F& f, const Tensors& x, const Tensors& v, DerivativeOptions options) {
  auto [output, product] = how(as_function<X>(op, std::ref(f)), x, v, options);
  return Product<ResultOf<F, X>, Plain<Result>>{shaped_like<ResultOf<F, X>>(output), shaped_like<Result>(product)};
}

}  // namespace detail::tape

// X is Tensor or Tensors; a list in braces is Tensors.

/// d output / d input, with the axes of the output and then those of the input. Several inputs give a list of these,
/// and several outputs a list of that. An input that an output does not depend on gives zeros.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto jacobian(F&& f, const X& x, DerivativeOptions options = {}) {
  std::vector<detail::tape::Plain<X>> per_output;
  for (const Tensors& blocks :
       detail::tape::jacobians(detail::tape::as_function<X>("jacobian", std::ref(f)), Tensors{x}, options)) {
    per_output.push_back(detail::tape::shaped_like<X>(blocks));
  }
  return detail::tape::shaped_like<detail::tape::ResultOf<F, X>>(std::move(per_output));
}

/// The second derivatives of a function with a scalar result. With several inputs, [i][j] is the block for two.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto hessian(F&& f, const X& x, DerivativeOptions options = {}) {
  return detail::tape::shaped_like<X>(detail::tape::shaped_like<X>(
      detail::tape::hessians(detail::tape::as_function<X>("hessian", std::ref(f)), Tensors{x}, options)));
}

/// f(x), and `v` times the Jacobian. `v` is shaped like the output, and the product like the input.
template <class F, detail::tape::OneOrSeveral X = Tensors, detail::tape::OneOrSeveral V = Tensors>
auto vjp(F&& f, const X& x, const V& v, DerivativeOptions options = {}) {
  return detail::tape::multiply<X, X>("vjp", detail::tape::vector_jacobian, f, Tensors{x}, Tensors{v}, options);
}

/// f(x), and the Jacobian times `v`. `v` is shaped like the input, and the product like the output.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto jvp(F&& f, const X& x, const detail::tape::Plain<X>& v, DerivativeOptions options = {}) {
  return detail::tape::multiply<X, detail::tape::ResultOf<F, X>>("jvp", detail::tape::jacobian_vector, f, Tensors{x},
                                                                 Tensors{v}, options);
}

/// f(x), a scalar, and its gradient: `auto [value, gradient] = value_and_grad(f, x);`.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto value_and_grad(F&& f, const X& x, DerivativeOptions options = {}) {
  using namespace detail::tape;
  auto [output, gradient] = value_and_gradient(as_function<X>("value_and_grad", std::ref(f)), Tensors{x}, options);
  return Product<Tensor, Plain<X>>{output[0], shaped_like<X>(gradient)};
}

/// f(x), a scalar, and the Hessian times `v`, without forming the Hessian.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto hvp(F&& f, const X& x, const detail::tape::Plain<X>& v, DerivativeOptions options = {}) {
  return detail::tape::multiply<X, X>("hvp", detail::tape::hessian_vector, f, Tensors{x}, Tensors{v}, options);
}

/// f(x), but what its ops saved is dropped, and made again in the backward pass by a second call with the same random
/// numbers. Tensors that `f` captures get their gradients too. `f` is copied; what it refers to must last until then.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto recompute(F f, const X& x) {
  return detail::tape::shaped_like<detail::tape::ResultOf<F, X>>(
      detail::tape::run_recomputed(detail::tape::as_function<X>("recompute", std::move(f)), Tensors{x}));
}

}  // namespace reel
