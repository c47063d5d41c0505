#pragma once

// xtensor, as the op table's second opinion. Few expression types, since each is slow to compile.

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#include <xtensor/core/xmath.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xstrided_view.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xarray.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xmath.hpp>
#include <xtensor/xstrided_view.hpp>
#include <xtensor/xview.hpp>
#endif

#include "op_table.hpp"

namespace test {

using X = xt::xarray<double>;
using Index = std::vector<std::size_t>;
using Line = std::vector<double>;

X to_x(const Tensor& x);
Tensor from_x(const X& x);

/// `f` of each set of elements, after xtensor's broadcasting.
Function each_element(std::function<double(const Line&)> f);
/// An array whose element at each index is `f(index)`.
Tensor generate(const Shape& shape, const std::function<double(Index)>& f);
/// Replaces each line along `axis` with `f(line)`, which has `length` entries.
Tensor each_line(const Tensor& x, int axis, int64_t length, const std::function<Line(const Line&)>& f);
/// Reduces `axes` by calling `f` on their elements, in row-major order.
Tensor each_group(const Tensor& x, const Index& axes, const std::function<double(const Line&)>& f);
Line log_softmax_of(const Line& line);

}  // namespace test
