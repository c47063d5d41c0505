#include "reference.hpp"

#include <algorithm>
#include <cmath>

namespace test {
namespace {

Index sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

X transposed(const X& x, const Index& order) { return x.size() == 0 ? x : X(xt::transpose(x, order)); }

/// The other axes, and then `axes`.
Index moving_last(int rank, const Index& axes) {
  Index order;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

}  // namespace

X to_x(const Tensor& x) {
  const Index sizes = sizes_of(x.shape());
  X result = X::from_shape(sizes);
  std::ranges::copy(x.to_vector<double>(), result.data());
  return result;
}

Tensor from_x(const X& x) {
  return from_data(std::span(x.data(), x.size()), std::vector<int64_t>(x.shape().begin(), x.shape().end()));
}

Function each_element(std::function<double(const Line&)> f) {
  return [f = std::move(f)](const Tensors& in) {
    X result = to_x(in[0]);
    for (const Tensor& input : in) result = result + to_x(input);
    std::vector<X> operands;
    for (const Tensor& input : in) operands.emplace_back(xt::broadcast(to_x(input), result.shape()));
    Line values(in.size());
    for (std::size_t i = 0; i < result.size(); ++i) {
      for (std::size_t k = 0; k < in.size(); ++k) values[k] = operands[k].data()[i];
      result.data()[i] = f(values);
    }
    return from_x(result);
  };
}

Tensor generate(const Shape& shape, const std::function<double(Index)>& f) {
  const Index sizes = sizes_of(shape);
  X result = X::from_shape(sizes);
  Index index(sizes.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    result.data()[i] = f(index);
    for (auto axis = index.size(); axis > 0 && ++index[axis - 1] == sizes[axis - 1]; --axis) index[axis - 1] = 0;
  }
  return from_x(result);
}

Tensor each_line(const Tensor& x, int axis, int64_t length, const std::function<Line(const Line&)>& f) {
  const X source = to_x(x);
  const auto [outer, old_length, inner] = core::lines_of(x.shape(), axis);
  X result = X::from_shape(sizes_of(x.shape().with(axis, length)));
  for (int64_t position = 0; position < outer * inner && length > 0; ++position) {
    const int64_t o = position / inner, i = position % inner;
    Line line;
    for (int64_t k = 0; k < old_length; ++k) line.push_back(source.data()[(o * old_length + k) * inner + i]);
    line = f(line);
    for (int64_t k = 0; k < length; ++k) result.data()[(o * length + k) * inner + i] = line[k];
  }
  return from_x(result);
}

Tensor each_group(const Tensor& x, const Index& axes, const std::function<double(const Line&)>& f) {
  const Index order = moving_last(x.ndim(), axes);
  const X source = transposed(to_x(x), order);
  Shape kept;
  int64_t length = 1;
  for (const std::size_t axis : order) {
    if (kept.size() + axes.size() < order.size()) {
      kept.push_back(x.shape()[axis]);
    } else {
      length *= x.shape()[axis];
    }
  }
  const double* next = source.data();
  return generate(kept, [&](const Index&) {
    next += length;
    return f(Line(next - length, next));
  });
}

Line log_softmax_of(const Line& line) {
  double total = 0;
  for (const double value : line) total += std::exp(value);
  Line result = line;
  for (double& value : result) value -= std::log(total);
  return result;
}

}  // namespace test
