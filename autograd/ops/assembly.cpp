// Ops that assemble a new tensor from parts.

#include <algorithm>

#include "../record.hpp"
#include "creation.hpp"
#include "elementwise.hpp"
#include "shape.hpp"

namespace reel {
namespace {

using core::Array;
using core::fail;
using tape::Backward;

void cat_backward(Backward& pass) {
  const int axis = pass.attributes<int>();
  const int64_t* starts = pass.saved(tape::Saved::extra(0)).data<int64_t>();
  for (int i = 0; i < pass.input_count(); ++i) {
    if (pass.wants(i)) pass.give(i, slice(pass.grad(), axis, starts[i], starts[i + 1]));
  }
}

constexpr tape::Op kCat{"cat", cat_backward};

void pad_backward(Backward& pass) {
  const auto& before = pass.attributes<Shape>();
  Tensor grad = pass.grad();
  for (int axis = 0; axis < grad.ndim(); ++axis) {
    const int64_t size = pass.input_shape(0)[axis];
    if (size != grad.shape()[axis]) grad = slice(grad, axis, before[axis], before[axis] + size);
  }
  pass.give(0, std::move(grad));
}

constexpr tape::Op kPad{"pad", pad_backward};

/// Zeroes what lies on one side of a diagonal of the last two axes.
Tensor triangle(const char* op, const Tensor& x, int64_t diagonal, bool lower) {
  if (x.ndim() < 2) fail("{}: expected at least two axes, got shape {}", op, x.shape());
  const int64_t rows = x.size(-2), columns = x.size(-1);
  diagonal = std::clamp(diagonal, -rows, columns);
  // Only a block at the diagonal needs a mask. The columns on one side of it are all zeros.
  const int64_t first = lower ? 0 : std::max<int64_t>(diagonal, 0);
  const int64_t last = lower ? std::min(rows + diagonal, columns) : columns;
  if (2 * (last - first) < columns) {
    return pad(triangle(op, slice(x, -1, first, last), diagonal - first, lower), {first, columns - last});
  }
  const TensorOptions options{rows + columns <= INT32_MAX ? DType::i32 : DType::i64, x.device()};
  const Tensor column = arange(columns, options), edge = (arange(rows, options) + diagonal).unsqueeze(1);
  return where(lower ? column <= edge : column >= edge, x, false);
}

}  // namespace

Tensor cat(const Tensors& tensors, Axis axis) {
  if (tensors.empty()) fail("cat: the list of tensors is empty");
  const Shape& first = tensors[0].shape();
  if (first.empty()) fail("cat: tensors of shape () have no axis to join. Use stack.");
  const int along = core::resolve_axis("cat", axis, first);
  const Array starts({tensors.size() + 1}, DType::i64, core::cpu_backend());
  int64_t* start = starts.data<int64_t>();
  std::vector<const Tensor*> inputs;
  DType dtype = DType::boolean;
  for (*start = 0; const Tensor& part : tensors) {
    if (part.ndim() != first.rank() || part.shape().with(along, 0) != first.with(along, 0)) {
      fail("cat: shapes may differ only on axis {}, but tensor 0 has {} and tensor {} has {}", along, first,
           inputs.size(), part.shape());
    }
    inputs.push_back(&part);
    dtype = core::promote(dtype, part.dtype());
    start[1] = core::checked_count("cat", {*start + part.shape()[along]});
    ++start;
  }
  tape::require_one_device("cat", inputs);
  Array result(first.with(along, *start), dtype, tensors[0].array().backend());
  for (start = starts.data<int64_t>(); const Tensor& part : tensors) {
    core::copy_into(result.sliced(along, *start++, part.shape()[along]), part.array());
  }
  return tape::record(kCat, std::move(result), inputs, {.extras = {&starts, 1}}, along);
}

Tensor stack(const Tensors& tensors, Axis axis) {
  if (tensors.empty()) fail("stack: the list of tensors is empty");
  const int along = core::resolve_new_axis("stack", axis, tensors[0].shape());
  Tensors parts;
  for (const Tensor& part : tensors) {
    if (part.shape() != tensors[0].shape()) {
      fail("stack: shapes must be equal, but tensor 0 has {} and tensor {} has {}", tensors[0].shape(), parts.size(),
           part.shape());
    }
    parts.push_back(unsqueeze(part, along));
  }
  return cat(parts, along);
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, core::Number value) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > int64_t{2} * x.ndim()) {
    fail("pad: expected two amounts for each of the last axes of shape {}, got {}", x.shape(), amounts.size());
  }
  value.require_fit("pad", x.dtype());
  Tensor kept = x;
  Shape shape = x.shape(), before = x.shape();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto pair = std::size_t{2} * (x.ndim() - 1 - axis);
    constexpr int64_t kLimit = int64_t{1} << 60;
    const int64_t left = pair < amounts.size() ? std::clamp(amounts[pair], -kLimit, kLimit) : 0;
    const int64_t right = pair < amounts.size() ? std::clamp(amounts[pair + 1], -kLimit, kLimit) : 0;
    const int64_t start = std::max<int64_t>(-left, 0), stop = shape[axis] + std::min<int64_t>(right, 0);
    if (start > stop)
      fail("pad: amounts {} and {} crop more than axis {} of shape {} has", left, right, axis, x.shape());
    if (left < 0 || right < 0) kept = slice(kept, axis, start, stop);
    before[axis] = std::max<int64_t>(left, 0);
    shape[axis] += left + right;
  }
  core::checked_count("pad", shape);
  Array result = core::full(shape, value, x.dtype(), x.array().backend());
  Array middle = result;
  for (int axis = 0; axis < x.ndim(); ++axis) middle = middle.sliced(axis, before[axis], kept.shape()[axis]);
  core::copy_into(middle, kept.array());
  return tape::record(kPad, std::move(result), {&kept}, {}, before);
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal, false); }

}  // namespace reel
