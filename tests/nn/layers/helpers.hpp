#pragma once

#include <cmath>
#include <sstream>

#include "../../support/checks.hpp"

namespace test {

using nn::Layout;
using nn::scaled_dot_product_attention;

inline Tensor noise(const Shape& shape, bool requires_grad = false) {
  return randn(shape, here(DType::f64, requires_grad));
}

template <class M>
M placed(M module) {
  module.to(DType::f64);
  module.to(device());
  return module;
}

inline Tensor per_channel(const Tensor& values, int rank = 4) {
  Shape shape = values.shape();
  while (shape.rank() < rank - 1) shape.push_back(1);
  return values.reshape(shape);
}

}  // namespace test
