// softmax, log_softmax and logsumexp, which share a kernel.

#include <cmath>

#include "apply.hpp"
#include "merged_axes.hpp"
#include "op.hpp"
#include "reductions.hpp"

namespace reel {

using namespace detail;

namespace {

using backend::SoftmaxCall;
using backend::SoftmaxOp;
using core::Array;
using tape::Backward;

/// Lines of a dense array can be read where they lie, in whatever order its axes are.
backend::Lines lines_in_memory(const Array& x, int axis) {
  if (x.is_contiguous()) return core::lines_of(x.shape(), axis);
  const int64_t length = x.shape()[axis], inner = length == 1 ? 1 : x.strides()[axis];
  return {x.count() / (length * inner), length, inner};
}

Array dense(const Array& x) { return x.is_dense() ? x : core::clone(x); }

struct Along {
  SoftmaxOp op;
  int axis;
};

void softmax_backward(Backward& pass) {
  const auto [op, axis] = pass.attributes<Along>();
  if (pass.builds_graph()) {
    const Tensor &g = pass.grad(), y = pass.result();
    return pass.give(0, op == SoftmaxOp::softmax ? formula::softmax_grad(g, y, sum(absorbing_product(y, g), axis, true))
                                                 : formula::log_softmax_grad(g, y, sum(g, axis, true)));
  }
  const Array &y = pass.saved(tape::Saved::kResult), &given = pass.grad().array();
  const bool same_layout = (y.is_contiguous() && given.is_contiguous()) || y.strides() == given.strides();
  Tensor result = same_layout && owns_grad(pass) ? pass.take_grad() : Tensor(Array::like(y, y.dtype()));
  if (!same_layout) core::copy_into(result.array(), given);
  if (y.count() > 0) {
    core::launch(y.backend(), &core::Backend::softmax_backward,
                 SoftmaxCall{op, y.dtype(), lines_in_memory(y, axis), y.address(),
                             (same_layout ? given : result.array()).address(), result.array().address()});
  }
  pass.give(0, std::move(result));
}

// Through softmax, since exp(x - result) loses everything when x is large.
void logsumexp_backward(Backward& pass) {
  const int axis = pass.attributes<int>();
  const Tensor grad = reshape(pass.grad(), pass.input_shape(0).with(axis, 1));
  pass.give(0, scaled(grad, softmax(pass.input(0), axis)));
}

constexpr tape::Op kSoftmax{"softmax", softmax_backward};
constexpr tape::Op kLogSoftmax{"log_softmax", softmax_backward};
constexpr tape::Op kLogsumexp{"logsumexp", logsumexp_backward};

Tensor normalise(const tape::Op& op, SoftmaxOp kind, const Tensor& x, Axis axis) {
  const DType dtype = tape::common_float(op.name, {&x});
  const int along = core::resolve_axis(op.name, axis, x.shape());
  const Array source = dense(x.array());
  Array result = Array::like(source, dtype);
  if (result.count() > 0) {
    core::launch(result.backend(), &core::Backend::softmax,
                 SoftmaxCall{kind, dtype, lines_in_memory(source, along), source.address(), nullptr, result.address()});
  }
  return tape::record(op, std::move(result), {&x}, {.result = true}, Along{kind, along});
}

/// Keeps the axis, with one entry.
Array logsumexp_of_lines(const Array& x, int axis) {
  const Axes order = x.memory_order();
  Shape in_memory;
  for (const int64_t k : order) in_memory.push_back(k == axis ? 1 : x.shape()[k]);
  const Array result(in_memory, x.dtype(), x.backend());
  core::launch(
      x.backend(), &core::Backend::softmax,
      SoftmaxCall{SoftmaxOp::logsumexp, x.dtype(), lines_in_memory(x, axis), x.address(), nullptr, result.address()});
  return core::contiguous(result.permuted(core::inverse_order(order)));
}

}  // namespace

Tensor softmax(const Tensor& x, Axis axis) { return normalise(kSoftmax, SoftmaxOp::softmax, x, axis); }
Tensor log_softmax(const Tensor& x, Axis axis) { return normalise(kLogSoftmax, SoftmaxOp::log_softmax, x, axis); }
Tensor log_softmax(const Tensor& x, Axis axis, DType dtype) { return log_softmax(x.to(dtype), axis); }

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  const core::AxisSet set = core::resolve_axes("logsumexp", axes, x.shape());
  const tape::MergedAxes lines(x.shape(), set);
  const Tensor merged = lines.merge(tape::as_float(x));
  const Shape shape = core::reduced_shape(x.shape(), set, keepdim);
  Array result = merged.numel() == 0 ? core::full(shape, -HUGE_VAL, merged.dtype(), merged.array().backend())
                                     : core::reshaped(logsumexp_of_lines(dense(merged.array()), lines.axis()), shape);
  return tape::record(kLogsumexp, std::move(result), {&merged}, {.inputs = tape::input_bit(0)}, lines.axis());
}

}  // namespace reel
