#pragma once

// xtensor, as the op table's second opinion.

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#include <xtensor/core/xmath.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/misc/xsort.hpp>
#include <xtensor/views/xstrided_view.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xarray.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xmath.hpp>
#include <xtensor/xsort.hpp>
#include <xtensor/xstrided_view.hpp>
#include <xtensor/xview.hpp>
#endif

#include "op_table.hpp"

namespace test {

using X = xt::xarray<double>;
using Index = std::vector<std::size_t>;
using Xs = const std::vector<X>&;

X to_x(const Tensor& x);
Tensor from_x(const X& x);

/// An array whose element at each index is `f(index)`.
X generate(const Index& shape, const std::function<double(const Index&)>& f);

/// Evaluates an expression. Assigning it to an X would do the same, but is much slower to compile.
template <class Expression>
X computed(const Expression& e) {
  return generate(Index(e.shape().begin(), e.shape().end()),
                  [&](const Index& i) { return static_cast<double>(e.element(i.begin(), i.end())); });
}

Tensor apply_formula(const std::function<X(Xs)>& formula, const Tensors& inputs);

/// A row's reference, from a function that takes the inputs as `Xs` and returns an xtensor expression.
template <class Formula>
Function by_xtensor(Formula formula) {
  return [=](const Tensors& inputs) { return apply_formula([&](Xs x) { return computed(formula(x)); }, inputs); };
}

// Expressions that several files need, compiled once.
X reshaped(X x, const Index& shape);
X with_axis(const X& x, std::size_t axis);
X sum_of(const X& x, const Index& axes);
X log_softmax_of(const X& x, std::size_t axis);

}  // namespace test
