#include "products.hpp"

#include "../../tensor/matmul.hpp"
#include "apply.hpp"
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

/// The gradient of each factor reads the other one.
tape::Keep read_by_product(const Tensor& a, const Tensor& b) {
  return {.inputs = tape::input_bit(0, b.requires_grad()) | tape::input_bit(1, a.requires_grad())};
}

Tensor product(const Tensor& a, const Tensor& b, Transposed transposed, bool zero_absorbs);

void matmul_backward(Backward& pass) {
  const auto [a, b] = pass.attributes<Transposed>();
  const Tensor& g = pass.grad();
  const auto give = [&](int input, const Tensor& left, const Tensor& right, Transposed transposed) {
    pass.give(input, product(left, right, transposed, /*zero_absorbs=*/true));
  };
  if (pass.wants(0)) a ? give(0, pass.input(1), g, {b, true}) : give(0, g, pass.input(1), {false, !b});
  if (pass.wants(1)) b ? give(1, g, pass.input(0), {true, a}) : give(1, pass.input(0), g, {!a, false});
}

constexpr tape::Op kMatmul{"matmul", matmul_backward};

Shape batch_axes(const Shape& shape) { return shape.without(shape.rank() - 1).without(shape.rank() - 2); }

Tensor product(const Tensor& a, const Tensor& b, Transposed transposed, bool zero_absorbs) {
  Shape shape;
  if (a.ndim() > 2 || b.ndim() > 2) shape = core::broadcast("matmul", batch_axes(a.shape()), batch_axes(b.shape()));
  shape.push_back(a.shape()[a.ndim() - (transposed.a ? 1 : 2)]);
  shape.push_back(b.shape()[b.ndim() - (transposed.b ? 2 : 1)]);
  Array result(shape, a.dtype(), a.array().backend());
  core::matmul_into(result, a.array(), b.array(),
                    {.transpose_a = transposed.a, .transpose_b = transposed.b, .zero_absorbs = zero_absorbs});
  return tape::record(kMatmul, std::move(result), {&a, &b}, read_by_product(a, b), transposed);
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
  if (a.ndim() == 2 || b.ndim() > 2) return product(a, b, {}, /*zero_absorbs=*/false);
  // One tall product is faster than a batch, and its gradient for b needs no sum.
  return reshape(product(flatten(a, 0, -2), b, {}, /*zero_absorbs=*/false), a.shape().with(a.ndim() - 1, b.shape()[1]));
}

void dot_backward(Backward& pass) {
  for (const int i : {0, 1}) {
    if (pass.wants(i)) pass.give(i, scaled(pass.grad(), pass.input(1 - i)));
  }
}

constexpr tape::Op kDot{"dot", dot_backward};

/// out = a[i] b[j] - a[j] b[i], where `pick(x, i)` gives x[i]. `kernel` is that of CrossTerm or AbsorbingCrossTerm.
template <class Pick>
void cross_term_into(int kernel, const Array& out, const Array& a, const Array& b, int i, int j, Pick pick) {
  const Array factors[] = {pick(a, i), pick(b, j), pick(a, j), pick(b, i)};
  const core::MapInput inputs[] = {factors[0], factors[1], factors[2], factors[3]};
  core::map_into(out, kernel, out.dtype(), inputs);
}

/// For vectors that follow one another in flat arrays. On the CPU, reading every third number is slower than computing
/// a term at each place, and keeping a third of them.
void packed_cross_into(int kernel, const Array& out, const Array& a, const Array& b) {
  const auto shifted = [](int64_t count) { return [=](const Array& x, int i) { return x.sliced(0, i, count); }; };
  const auto all_but_one = shifted(out.count() - 1), all_but_two = shifted(out.count() - 2);
  const auto entry = [](const Array& x, int i) { return x.sliced(0, i, x.count() / 3, 3); };
  const Array neighbours = Array::like(out, out.dtype());
  cross_term_into(kernel, all_but_two(out, 1), a, b, 2, 0, all_but_two);  // Right for the middle entry of each vector.
  cross_term_into(kernel, all_but_one(neighbours, 0), a, b, 0, 1, all_but_one);
  core::copy_into(entry(out, 0), entry(neighbours, 1));
  core::copy_into(entry(out, 2), entry(neighbours, 0));
}

void cross_into(int kernel, const Array& out, const Array& a, const Array& b, int axis_from_end) {
  const auto is_packed = [&](const Array& x) { return x.is_contiguous() && x.shape() == out.shape(); };
  if (axis_from_end != -1 || !is_packed(a) || !is_packed(b) || core::device_of(out.backend()).is_cuda()) {
    const auto entry = [&](const Array& x, int i) { return x.sliced(x.rank() + axis_from_end, i, 1); };
    for (int i = 0; i < 3; ++i) cross_term_into(kernel, entry(out, i), a, b, (i + 1) % 3, (i + 2) % 3, entry);
    return;
  }
  constexpr int64_t kPiece = 3 << 15;  // It stays in the cache from pass to pass.
  for (int64_t first = 0; first < out.count(); first += kPiece) {
    const auto piece = [&](const Array& x) { return x.view({std::min(kPiece, out.count() - first)}, {1}, first); };
    packed_cross_into(kernel, piece(out), piece(a), piece(b));
  }
}

Tensor cross_product(int kernel, const Tensor& a, const Tensor& b, int axis_from_end);

void cross_backward(Backward& pass) {
  constexpr int kKernel = formula::kernel_of<formula::AbsorbingCrossTerm>;
  const int axis = pass.attributes<int>();
  if (pass.wants(0)) pass.give(0, cross_product(kKernel, pass.input(1), pass.grad(), axis));
  if (pass.wants(1)) pass.give(1, cross_product(kKernel, pass.grad(), pass.input(0), axis));
}

constexpr tape::Op kCross{"cross", cross_backward};

Tensor cross_product(int kernel, const Tensor& a, const Tensor& b, int axis_from_end) {
  Array result(core::broadcast("cross", a.shape(), b.shape()), core::promote(a.dtype(), b.dtype()),
               a.array().backend());
  cross_into(kernel, result, a.array(), b.array(), axis_from_end);
  return tape::record(kCross, std::move(result), {&a, &b}, read_by_product(a, b), axis_from_end);
}

}  // namespace

Tensor absorbing_matmul(const Tensor& a, const Tensor& b) { return product(a, b, {}, /*zero_absorbs=*/true); }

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
  if (!is_float(a.dtype()) || !is_float(b.dtype())) return (a * b).sum();
  const DType dtype = tape::common_float("dot", {&a, &b});
  const Tensor u = tape::dense_as(a, dtype), v = tape::dense_as(b, dtype);
  Array result({}, dtype, a.array().backend());
  const Shape row{1, a.numel()};
  core::matmul_into(result, core::reshaped(u.array(), row), core::reshaped(v.array(), row), {.transpose_b = true});
  return tape::record(kDot, std::move(result), {&u, &v}, read_by_product(u, v));
}

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.ndim() != 1 || b.ndim() != 1)
    core::fail("outer: expected two vectors, got shapes {} and {}", a.shape(), b.shape());
  // As a matrix product, its backward needs no temporary of the result's size.
  return is_float(a.dtype()) && is_float(b.dtype()) ? matmul(unsqueeze(a, 1), unsqueeze(b, 0)) : unsqueeze(a, 1) * b;
}

Tensor cross(const Tensor& a, const Tensor& b, Axis axis) {
  const Shape shape = core::broadcast("cross", a.shape(), b.shape());
  const int from_end = core::resolve_axis("cross", axis, shape) - shape.rank();
  if (shape.empty() || std::min(a.ndim(), b.ndim()) < -from_end || a.size(from_end) != 3 || b.size(from_end) != 3) {
    core::fail("cross: axis {} must have size 3, got shapes {} and {}", axis.value, a.shape(), b.shape());
  }
  tape::require_one_device("cross", {&a, &b});
  if (core::promote(a.dtype(), b.dtype()) == DType::boolean)
    core::fail("cross: booleans cannot be negative. Convert them with to(DType::f32).");
  return cross_product(formula::kernel_of<formula::CrossTerm>, a, b, from_end);
}

}  // namespace reel
