// Ops that assemble a new tensor from parts.

#include <algorithm>

#include "../../backends/formulas.hpp"
#include "creation.hpp"
#include "elementwise.hpp"
#include "op.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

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

/// Keeps one side of a diagonal of the last two axes, and zeroes the other.
Array triangle(const char* op, const Tensor& tensor, int64_t diagonal, bool lower) {
  const Array& x = tensor.array();
  if (x.rank() < 2) fail("{}: expected at least two axes, got shape {}", op, x.shape());
  const int down = x.rank() - 2, across = x.rank() - 1;
  const int64_t rows = x.shape()[down], columns = x.shape()[across];
  Array result(x.shape(), x.dtype(), x.backend());
  if (result.count() == 0) return result;
  const auto write = [&](int64_t top, int64_t bottom, int64_t left, int64_t right, const auto& how) {
    const auto block = [&](const Array& a) {
      return a.sliced(down, top, bottom - top).sliced(across, left, right - left);
    };
    if (top < bottom && left < right) how(block(result), block(x));
  };
  const auto below = [&](const Array& to, const Array& from) { lower ? core::copy_into(to, from) : core::fill(to, 0); };
  const auto above = [&](const Array& to, const Array& from) { lower ? core::fill(to, 0) : core::copy_into(to, from); };

  // Only the square that the diagonal crosses needs a mask.
  diagonal = std::clamp(diagonal, -rows, columns);
  const int64_t top = std::max<int64_t>(-diagonal, 0), left = std::max<int64_t>(diagonal, 0);
  const int64_t side = std::min(rows - top, columns - left), bottom = top + side, right = left + side;
  write(0, top, 0, columns, above);
  write(top, rows, 0, left, below);
  write(top, bottom, right, columns, above);
  write(bottom, rows, left, columns, below);
  write(top, bottom, left, right, [&](const Array& to, const Array& from) {
    const Tensor column = arange(side, {DType::i32, tensor.device()}), row = column.unsqueeze(1);
    const Tensor mask = lower ? column <= row : column >= row;
    const core::MapInput inputs[] = {mask.array(), from, core::Number(0)};
    core::map_into(to, formula::kernel_of<formula::Where>, x.dtype(), inputs);
  });
  return result;
}

constexpr tape::Op kTril{"tril", [](Backward& pass) { pass.give(0, tril(pass.grad(), pass.attributes<int64_t>())); }};
constexpr tape::Op kTriu{"triu", [](Backward& pass) { pass.give(0, triu(pass.grad(), pass.attributes<int64_t>())); }};

/// How far `roll` moves the entries of which axis.
struct Rolling {
  int64_t shift;
  int axis;
};

constexpr tape::Op kRoll{"roll", [](Backward& pass) {
                           const auto [shift, axis] = pass.attributes<Rolling>();
                           pass.give(0, roll(pass.grad(), -shift, axis));
                         }};

constexpr tape::Op kDiag{"diag", [](Backward& pass) { pass.give(0, diag(pass.grad(), pass.attributes<int64_t>())); }};

void subtract_into(const Array& out, const core::MapInput& a, const core::MapInput& b) {
  const core::MapInput inputs[] = {a, b};
  core::map_into(out, formula::kernel_of<formula::Sub>, out.dtype(), inputs);
}

/// An entry is added in the difference before it, and subtracted in the one after it.
void diff_backward(Backward& pass) {
  const int axis = pass.attributes<int>();
  const Array& grad = pass.grad().array();
  const int64_t count = grad.shape()[axis];
  if (pass.builds_graph() || count == 0) {
    const Tensor zero = zeros(grad.shape().with(axis, 1), {grad.dtype(), pass.grad().device()});
    return pass.give(0, -diff(cat({zero, pass.grad(), zero}, axis), 1, axis));
  }
  Array result(pass.input_shape(0), grad.dtype(), grad.backend());
  subtract_into(result.sliced(axis, 0, 1), core::Number(0), grad.sliced(axis, 0, 1));
  subtract_into(result.sliced(axis, 1, count - 1), grad.sliced(axis, 0, count - 1), grad.sliced(axis, 1, count - 1));
  core::copy_into(result.sliced(axis, count, 1), grad.sliced(axis, count - 1, 1));
  pass.give(0, std::move(result));
}

constexpr tape::Op kDiff{"diff", diff_backward};

/// For an axis that is not empty.
Tensor first_difference(const Tensor& x, int axis) {
  const int64_t count = x.shape()[axis] - 1;
  const Array later = x.array().sliced(axis, 1, count), earlier = x.array().sliced(axis, 0, count);
  if (x.dtype() == DType::boolean) return Tensor(later) != Tensor(earlier);
  const Axes order = later.memory_order();  // Keeping it saves a transposition.
  Array result = Array(later.permuted(order).shape(), x.dtype(), later.backend()).permuted(core::inverse_order(order));
  subtract_into(result, later, earlier);
  return tape::record(kDiff, std::move(result), {&x}, {}, axis);
}

}  // namespace

Tensor cat(const Tensors& tensors, Axis axis) {
  if (tensors.empty()) fail("cat: the list of tensors is empty");
  const Shape& first = tensors[0].shape();
  if (first.empty()) fail("cat: tensors of shape () have no axis to join. Use stack.");
  const int along = core::resolve_axis("cat", axis, first);
  const Array starts({tensors.size() + 1}, DType::i64, core::cpu_backend());
  int64_t* start = starts.data<int64_t>();
  tape::PooledVector<const Tensor*> inputs;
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

Tensor tril(const Tensor& x, int64_t diagonal) {
  return tape::record(kTril, triangle("tril", x, diagonal, true), {&x}, {}, diagonal);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  return tape::record(kTriu, triangle("triu", x, diagonal, false), {&x}, {}, diagonal);
}

Tensor roll(const Tensor& x, int64_t shift, Axis axis) {
  const int along = core::resolve_axis("roll", axis, x.shape());
  if (x.numel() < 2) return x.clone();
  const int64_t size = x.size(along), wrapped = (shift % size + size) % size, kept = size - wrapped;
  Array result = Array::like(x.array(), x.dtype());
  core::copy_into(result.sliced(along, 0, wrapped), x.array().sliced(along, kept, wrapped));
  core::copy_into(result.sliced(along, wrapped, kept), x.array().sliced(along, 0, kept));
  return tape::record(kRoll, std::move(result), {&x}, {}, Rolling{wrapped, along});
}

namespace {

/// Puts a new axis of `count` copies at `place`, and merges it into its neighbour `axis`.
Tensor repeated(const char* op, const Tensor& x, int axis, int place, int64_t count) {
  const Shape wide = x.shape().inserting(place, count);
  core::checked_count(op, wide);
  return reshape(expand(unsqueeze(x, place), wide).clone(), x.shape().with(axis, x.shape()[axis] * count));
}

}  // namespace

Tensor tile(const Tensor& x, const Shape& counts) {
  Tensor result = x;
  while (result.ndim() < counts.rank()) result = unsqueeze(result, 0);
  bool is_copy = false;
  for (int i = counts.rank() - 1, axis = result.ndim() - 1; i >= 0; --i, --axis) {
    if (counts[i] != 1) result = repeated("tile", result, axis, axis, counts[i]);
    is_copy = is_copy || counts[i] != 1;
  }
  return is_copy ? result : result.clone();
}

Tensor repeat_interleave(const Tensor& x, int64_t count, Axis axis) {
  const int along = core::resolve_axis("repeat_interleave", axis, x.shape());
  return repeated("repeat_interleave", x.ndim() == 0 ? flatten(x) : x, along, along + 1, count);
}

Tensor diag(const Tensor& x, int64_t offset) {
  if (x.ndim() == 2) return diagonal(x, offset).clone();
  if (x.ndim() != 1) fail("diag: expected a vector or a matrix, got shape {}", x.shape());
  const int64_t side = x.numel() + core::checked_count("diag", {std::abs(std::max(offset, -INT64_MAX))});
  Array result = zeros({side, side}, {x.dtype(), x.device()}).array();
  core::copy_into(result.view(x.shape(), {side + 1},
                              x.numel() == 0 ? 0
                              : offset < 0   ? -offset * side
                                             : offset),
                  x.array());
  return tape::record(kDiag, std::move(result), {&x}, {}, offset);
}

Tensor trace(const Tensor& x) {
  if (x.ndim() != 2)
    fail("trace: expected a matrix, got shape {}. For a batch, sum diagonal(x, 0, -2, -1).", x.shape());
  return diagonal(x).sum();
}

Tensor diff(const Tensor& x, int64_t order, Axis axis) {
  if (x.ndim() == 0 || order < 0)
    fail("diff: needs an axis and an order from 0 up, got shape {} and {}", x.shape(), order);
  const int along = core::resolve_axis("diff", axis, x.shape());
  Tensor result = order == 0 || x.shape()[along] == 0 ? x.clone() : x;
  for (; order > 0 && result.shape()[along] > 0; --order) result = first_difference(result, along);
  return result;
}

}  // namespace reel
