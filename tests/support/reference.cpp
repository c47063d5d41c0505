#include "reference.hpp"

#include <algorithm>

namespace test {
namespace {

/// The shape of the formula's result if the inputs' empty axes had this length.
Index shape_with(std::size_t length, const std::function<X(Xs)>& formula, std::vector<X> inputs) {
  for (X& input : inputs) {
    Index shape(input.shape().begin(), input.shape().end());
    std::ranges::replace(shape, std::size_t{0}, length);
    input = generate(shape, [](const Index&) { return 0.0; });
  }
  const X result = formula(inputs);
  return {result.shape().begin(), result.shape().end()};
}

}  // namespace

X to_x(const Tensor& x) {
  const Index sizes(x.shape().begin(), x.shape().end());
  X result = X::from_shape(sizes);
  std::ranges::copy(x.to_vector<double>(), result.data());
  return result;
}

Tensor from_x(const X& x) {
  return from_data(std::span(x.data(), x.size()), std::vector<int64_t>(x.shape().begin(), x.shape().end()));
}

X generate(const Index& shape, const std::function<double(const Index&)>& f) {
  X result = X::from_shape(shape);
  Index index(shape.size());
  for (double& element : result.storage()) {
    element = f(index);
    for (auto axis = index.size(); axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis) index[axis - 1] = 0;
  }
  return result;
}

Tensor apply_formula(const std::function<X(Xs)>& formula, const Tensors& inputs) {
  std::vector<X> arrays(inputs.size());
  std::ranges::transform(inputs, arrays.begin(), to_x);
  // xtensor 0.24 mishandles some empty arrays. An empty result has only a shape, so extrapolate that from lengths 6 and
  // 3 down to 0. A result that has elements, such as a sum of nothing, is always computed from the real inputs.
  if (std::ranges::any_of(arrays, [](const X& x) { return x.size() == 0; })) {
    Index shape = shape_with(3, formula, arrays);
    const Index longer = shape_with(6, formula, arrays);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= longer[axis] - shape[axis];
    if (std::ranges::count(shape, std::size_t{0}) > 0) return from_x(X::from_shape(shape));
  }
  return from_x(formula(arrays));
}

X reshaped(X x, const Index& shape) {
  x.reshape(shape);
  return x;
}

X with_axis(const X& x, std::size_t axis) { return computed(xt::expand_dims(x, axis)); }

X sum_of(const X& x, const Index& axes) {
  const auto sums = xt::sum(x, axes);
  // xtensor would step through an empty array's null pointer.
  return x.size() > 0 ? computed(sums)
                      : generate({sums.shape().begin(), sums.shape().end()}, [](const Index&) { return 0.0; });
}

X log_softmax_of(const X& x, std::size_t axis) {
  return computed(x - xt::log(with_axis(sum_of(computed(xt::exp(x)), {axis}), axis)));
}

}  // namespace test
