#include "products.hpp"

#include "../../tensor/matmul.hpp"
#include "elementwise.hpp"
#include "op.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

namespace {

using core::Array;
using tape::Backward;

/// Which operands are read transposed. The backward is then two more calls, with no views.
struct Transposed {
  bool a = false, b = false;
};

Tensor product(const Tensor& a, const Tensor& b, Transposed transposed);

void matmul_backward(Backward& pass) {
  const auto [a, b] = pass.attributes<Transposed>();
  const Tensor& g = pass.grad();
  if (pass.wants(0)) pass.give(0, a ? product(pass.input(1), g, {b, true}) : product(g, pass.input(1), {false, !b}));
  if (pass.wants(1)) pass.give(1, b ? product(g, pass.input(0), {true, a}) : product(pass.input(0), g, {!a, false}));
}

constexpr tape::Op kMatmul{"matmul", matmul_backward};

Shape batch_axes(const Shape& shape) { return shape.without(shape.rank() - 1).without(shape.rank() - 2); }

Tensor product(const Tensor& a, const Tensor& b, Transposed transposed) {
  Shape shape;
  if (a.ndim() > 2 || b.ndim() > 2) shape = core::broadcast("matmul", batch_axes(a.shape()), batch_axes(b.shape()));
  shape.push_back(a.shape()[a.ndim() - (transposed.a ? 1 : 2)]);
  shape.push_back(b.shape()[b.ndim() - (transposed.b ? 2 : 1)]);
  Array result(shape, a.dtype(), a.array().backend());
  core::matmul_into(result, a.array(), b.array(), {transposed.a, transposed.b});
  const uint64_t kept = tape::input_bit(0, b.requires_grad()) | tape::input_bit(1, a.requires_grad());
  return tape::record(kMatmul, std::move(result), {&a, &b}, {.inputs = kept}, transposed);
}

/// Exact, and rare enough to need no kernel.
Tensor integer_product(const Tensor& a, const Tensor& b) {
  const int64_t depth = a.size(-1);
  Tensor total = (slice(a, -1, 0, 0).unsqueeze(-1) * slice(b, -2, 0, 0).unsqueeze(-3)).sum(-2).to(a.dtype());
  for (int64_t k = 0; k < depth; ++k) total += slice(a, -1, k, k + 1) * slice(b, -2, k, k + 1);
  return total;
}

/// For operands of one dtype, with at least two axes.
Tensor matrix_product(const Tensor& a, const Tensor& b) {
  if (!is_float(a.dtype())) return integer_product(a, b);
  if (a.ndim() == 2 || b.ndim() > 2) return product(a, b, {});
  // One tall product is faster than a batch, and its gradient for b needs no sum.
  return reshape(product(flatten(a, 0, -2), b, {}), a.shape().with(a.ndim() - 1, b.shape()[1]));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  tape::require_one_device("matmul", {&a, &b});
  if (a.ndim() == 0 || b.ndim() == 0) {
    core::fail("matmul: both tensors need an axis, got shapes {} and {}. Use * for scalars.", a.shape(), b.shape());
  }
  if (const int64_t depth = b.shape()[b.ndim() == 1 ? 0 : b.ndim() - 2]; depth != a.shape().back()) {
    core::fail("matmul: shapes {} and {} do not fit: the first has {} columns, and the second {} rows", a.shape(),
               b.shape(), a.shape().back(), depth);
  }
  const DType dtype = core::promote(a.dtype(), b.dtype());
  if (dtype == DType::boolean) core::fail("matmul: booleans cannot be multiplied. Convert them with to(DType::f32).");
  Tensor result =
      matrix_product((a.ndim() == 1 ? unsqueeze(a, 0) : a).to(dtype), (b.ndim() == 1 ? unsqueeze(b, 1) : b).to(dtype));
  if (a.ndim() == 1) result = squeeze(result, -2);
  return b.ndim() == 1 ? squeeze(result, -1) : result;
}

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.ndim() != 1 || a.shape() != b.shape()) {
    core::fail("dot: expected two vectors of one length, got shapes {} and {}. See matmul.", a.shape(), b.shape());
  }
  return (a * b).sum();
}

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.ndim() != 1 || b.ndim() != 1)
    core::fail("outer: expected two vectors, got shapes {} and {}", a.shape(), b.shape());
  return unsqueeze(a, 1) * b;
}

Tensor cross(const Tensor& a, const Tensor& b, Axis axis) {
  const Shape shape = core::broadcast("cross", a.shape(), b.shape());
  const int from_end = core::resolve_axis("cross", axis, shape) - shape.rank();
  if (shape.empty() || std::min(a.ndim(), b.ndim()) < -from_end || a.size(from_end) != 3 || b.size(from_end) != 3) {
    core::fail("cross: axis {} must have size 3, got shapes {} and {}", axis.value, a.shape(), b.shape());
  }
  const Tensors u = unbind(a, from_end), v = unbind(b, from_end);
  return stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, from_end);
}

}  // namespace reel
