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

namespace tape {

using Products = Product<Tensors, Tensors>;
using Multiply = Products (*)(const Function&, const Tensors&, const Tensors&, DerivativeOptions);

std::vector<Tensors> jacobians(const Function& f, const Tensors& inputs, DerivativeOptions options);
std::vector<Tensors> hessians(const Function& f, const Tensors& inputs, DerivativeOptions options);
Products vector_jacobian(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Products jacobian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Products hessian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options);
Tensors run_recomputed(Function f, const Tensors& inputs);

template <class T>
concept OneOrSeveral = std::same_as<T, Tensor> || std::same_as<T, Tensors>;

/// The only entry of `list` if Like is a Tensor, else the list.
template <class Like, class List>
auto shaped_like(List list) {
  if constexpr (std::same_as<Like, Tensor>) {
    return std::move(list.front());
  } else {
    return list;
  }
}

template <class X, class Result, class F>
auto multiply(const char* op, Multiply how, F& f, const Tensors& x, const Tensors& v, DerivativeOptions options) {
  auto [output, product] = how(as_function<X>(op, std::ref(f)), x, v, options);
  return Product<ResultOf<F, X>, Result>{shaped_like<ResultOf<F, X>>(output), shaped_like<Result>(product)};
}

}  // namespace tape

// X is Tensor or Tensors; a list in braces is Tensors.

/// d output / d input, with the axes of the output and then those of the input. Several inputs give a list of these,
/// and several outputs a list of that. An input that an output does not depend on gives zeros.
template <class F, tape::OneOrSeveral X = Tensors>
auto jacobian(F&& f, const X& x, DerivativeOptions options = {}) {
  std::vector<X> per_output;
  for (const Tensors& blocks : tape::jacobians(tape::as_function<X>("jacobian", std::ref(f)), Tensors{x}, options)) {
    per_output.push_back(tape::shaped_like<X>(blocks));
  }
  return tape::shaped_like<tape::ResultOf<F, X>>(std::move(per_output));
}

/// The second derivatives of a function with a scalar result. With several inputs, [i][j] is the block for two.
template <class F, tape::OneOrSeveral X = Tensors>
auto hessian(F&& f, const X& x, DerivativeOptions options = {}) {
  return tape::shaped_like<X>(
      tape::shaped_like<X>(tape::hessians(tape::as_function<X>("hessian", std::ref(f)), Tensors{x}, options)));
}

/// f(x), and `v` times the Jacobian. `v` is shaped like the output, and the product like the input.
template <class F, tape::OneOrSeveral X = Tensors, tape::OneOrSeveral V = Tensors>
auto vjp(F&& f, const X& x, const V& v, DerivativeOptions options = {}) {
  return tape::multiply<X, X>("vjp", tape::vector_jacobian, f, Tensors{x}, Tensors{v}, options);
}

/// f(x), and the Jacobian times `v`. `v` is shaped like the input, and the product like the output.
template <class F, tape::OneOrSeveral X = Tensors>
auto jvp(F&& f, const X& x, const X& v, DerivativeOptions options = {}) {
  return tape::multiply<X, tape::ResultOf<F, X>>("jvp", tape::jacobian_vector, f, Tensors{x}, Tensors{v}, options);
}

/// f(x), a scalar, and the Hessian times `v`, without forming the Hessian.
template <class F, tape::OneOrSeveral X = Tensors>
auto hvp(F&& f, const X& x, const X& v, DerivativeOptions options = {}) {
  return tape::multiply<X, X>("hvp", tape::hessian_vector, f, Tensors{x}, Tensors{v}, options);
}

/// f(x), but what its ops saved is dropped, and made again in the backward pass by a second call with the same random
/// numbers. Tensors that `f` captures get their gradients too. `f` is copied; what it refers to must last until then.
template <class F, tape::OneOrSeveral X = Tensors>
auto recompute(F f, const X& x) {
  return tape::shaped_like<tape::ResultOf<F, X>>(
      tape::run_recomputed(tape::as_function<X>("recompute", std::move(f)), Tensors{x}));
}

}  // namespace reel
