#include "indexing.hpp"

#include <algorithm>

#include "../../backends/formulas.hpp"
#include "../../tensor/indexing.hpp"
#include "creation.hpp"
#include "elementwise.hpp"
#include "op.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

namespace {

using core::Array;
using core::fail;
using core::Picking;
using tape::Backward;

Tensor pick(const Tensor& x, const Tensor& index, const Shape& shape, const Picking& how);
Tensor add_picked(Array&& table, const Tensor& base, const Tensor& index, const Tensor& source, const Picking& how);

void pick_backward(Backward& pass) {
  const auto& how = pass.attributes<Picking>();
  const Array& grad = pass.grad().array();
  if (const Array* total = accumulator(pass, 0)) {
    return core::scatter(how, *total, pass.saved(1), core::contiguous(grad));
  }
  pass.give(0, add_picked(core::full(pass.input_shape(0), 0, grad.dtype(), grad.backend()), Tensor(), pass.input(1),
                          pass.grad(), how));
}

void scatter_add_backward(Backward& pass) {
  if (pass.wants(2)) pass.give(2, pick(pass.grad(), pass.input(1), pass.input_shape(2), pass.attributes<Picking>()));
  if (pass.wants(0)) pass.give(0, pass.take_grad());
}

constexpr tape::Op kIndexSelect{"index_select", pick_backward};
constexpr tape::Op kGather{"gather", pick_backward};
constexpr tape::Op kScatterAdd{"scatter_add", scatter_add_backward};

Tensor pick(const Tensor& x, const Tensor& index, const Shape& shape, const Picking& how) {
  Array result(shape, x.dtype(), x.array().backend());
  core::gather(how, core::contiguous(x.array()), index.array(), result);
  return tape::record(how.per_element ? kGather : kIndexSelect, std::move(result), {&x, &index},
                      {.inputs = tape::input_bit(1)}, how);
}

/// `table` starts as a copy of `base`, or as zeros if that is absent.
Tensor add_picked(Array&& table, const Tensor& base, const Tensor& index, const Tensor& source, const Picking& how) {
  core::scatter(how, table, index.array(), core::contiguous(source.array(), table.dtype()));
  return tape::record(kScatterAdd, std::move(table), {&base, &index, &source}, {.inputs = tape::input_bit(1)}, how);
}

Tensor flipped(const Tensor& x, int axis);

constexpr tape::Op kFlip{"flip", [](Backward& pass) { pass.give(0, flipped(pass.grad(), pass.attributes<int>())); }};

/// The result keeps the order of memory, so that a transposed input needs no copy.
Tensor flipped(const Tensor& x, int axis) {
  const Axes order = x.array().memory_order();
  const Array from = core::contiguous(x.array().permuted(order)), to(from.shape(), x.dtype(), from.backend());
  const Axes back = core::inverse_order(order);
  core::reverse(static_cast<int>(back[axis]), from, to);
  return tape::record(kFlip, to.permuted(back), {&x}, {}, axis);
}

/// The corner of `x` that `index` covers, with `whole_axis` left as it is.
Tensor corner(const char* op, const char* role, Tensor x, const Shape& index, int whole_axis) {
  bool fits = x.ndim() == index.rank();
  for (int axis = 0; fits && axis < x.ndim(); ++axis) fits = axis == whole_axis || index[axis] <= x.shape()[axis];
  if (!fits) {
    fail("{}: an index of shape {} does not fit {} of shape {}: it needs the same rank, and must be no larger{}", op,
         index, role, x.shape(), whole_axis < 0 ? "" : " on the other axes");
  }
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axis != whole_axis && index[axis] < x.shape()[axis]) x = slice(x, axis, 0, index[axis]);
  }
  return x;
}

}  // namespace

Tensor tape::as_indices(const char* op, const Tensor& index) {
  if (is_float(index.dtype()) || index.dtype() == DType::boolean) {
    fail("{}: indices must be integers, got {}. Convert them with to(DType::i64).", op, index.dtype());
  }
  return contiguous(index.to(DType::i64));
}

Tensor tape::select_entries(const char* op, const Tensor& x, int axis, const Tensor& index) {
  require_one_device(op, {&x, &index});
  Shape shape = x.shape().without(axis);
  for (int i = 0; i < index.ndim(); ++i) shape = shape.inserting(axis + i, index.shape()[i]);
  return pick(x, as_indices(op, index), shape, {op, axis, false});
}

Tensor tape::is_last_write(const Tensor& index, int axis, int64_t length) {
  const Array& places = index.array();
  const Array writers(index.shape().with(axis, length), DType::i64, places.backend());
  const Array own = core::iota(places.count(), places.backend()).view(places.shape(), places.strides());
  const Tensor winners(Array::like(places, DType::i64));
  core::scatter({"scatter", axis, true}, writers, places, own, true);
  core::gather({"scatter", axis, true}, writers, places, winners.array());
  return winners == Tensor(own);
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const core::AxisSet set = core::resolve_axes("flip", axes, x.shape());
  Tensor result = x.ndim() == 0 ? x.clone() : x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (core::contains(set, axis)) result = flipped(result, axis);
  }
  return result;
}

Tensor index_select(const Tensor& x, Axis axis, const Tensor& index) {
  if (x.ndim() == 0) fail("index_select: a tensor of shape () has no axes");
  if (index.ndim() > 1) fail("index_select: the index must be a vector, got shape {}. See gather.", index.shape());
  return tape::select_entries("index_select", x, core::resolve_axis("index_select", axis, x.shape()), flatten(index));
}

Tensor gather(const Tensor& x, Axis axis, const Tensor& index) {
  tape::require_one_device("gather", {&x, &index});
  const int along = core::resolve_axis("gather", axis, x.shape());
  return pick(corner("gather", "a tensor", x, index.shape(), along), tape::as_indices("gather", index), index.shape(),
              {"gather", along, true});
}

Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& index, const Tensor& source) {
  constexpr const char* kName = "scatter_add";
  tape::require_one_device(kName, {&x, &index, &source});
  const int along = core::resolve_axis(kName, axis, x.shape());
  const DType dtype = core::promote(x.dtype(), source.dtype());
  if (dtype == DType::boolean) fail("scatter_add: booleans cannot be added up. Convert them with to(DType::i64).");
  const Shape covered = corner(kName, "a tensor", Tensor(x.array()), index.shape(), along).shape();
  Tensor places = tape::as_indices(kName, index), addends = corner(kName, "a source", source, index.shape(), -1);
  if (covered != x.shape()) {
    // The kernel wants an index for every line, so the other lines get zeros.
    std::vector<int64_t> amounts;
    for (int i = x.ndim() - 1; i >= 0; --i) amounts.insert(amounts.end(), {0, x.shape()[i] - covered[i]});
    places = pad(places, amounts);
    addends = pad(addends, amounts);
  }
  Array table(x.shape(), dtype, x.array().backend());
  core::copy_into(table, x.array());
  return add_picked(std::move(table), x, places, addends, {kName, along, true});
}

namespace {

void scatter_backward(Backward& pass) {
  const int axis = pass.attributes<int>();
  const Tensor index = pass.input(1);
  if (pass.wants(2)) {
    pass.give(2, where(tape::is_last_write(index, axis, pass.grad().size(axis)), gather(pass.grad(), axis, index), 0));
  }
  if (pass.wants(0)) pass.give(0, scatter(pass.grad(), axis, index, 0));
}

constexpr tape::Op kScatter{"scatter", scatter_backward};

}  // namespace

Tensor scatter(const Tensor& x, Axis axis, const Tensor& index, TensorOrNumber source) {
  constexpr const char* kName = "scatter";
  tape::require_one_device(kName, {&x, &index, source.tensor()});
  const int along = core::resolve_axis(kName, axis, x.shape());
  const Tensor places = tape::as_indices(kName, index), covered = corner(kName, "a tensor", x, index.shape(), along);
  const Tensor values = source.tensor() ? corner(kName, "a source", *source.tensor(), index.shape(), -1)
                                        : full(index.shape(), source.number(), {x.dtype(), x.device()});
  Array table(covered.shape(), core::promote(x.dtype(), values.dtype()), x.array().backend());
  core::copy_into(table, covered.array());
  core::scatter({kName, along, true}, table, places.array(), core::contiguous(values.array(), table.dtype()), true);
  Tensor result =
      tape::record(kScatter, std::move(table), {&covered, &places, &values}, {.inputs = tape::input_bit(1)}, along);
  if (covered.is(x)) return result;
  Tensor whole = x.to(result.dtype()).clone();
  corner(kName, "a tensor", whole, index.shape(), along).copy_(result);
  return whole;
}

Tensor nonzero(const Tensor& x) {
  const Array places = core::true_places(x.to(DType::boolean).array());
  const int64_t count = places.count();
  if (x.ndim() == 1) return Tensor(core::reshaped(places, {count, 1}));
  // As in PyTorch, each axis's indices lie together in memory, so no pass below has to skip any.
  const Array indices({x.ndim(), count}, DType::i64, places.backend());
  Array rest = core::reshaped(places, {1, count});
  for (int axis = x.ndim() - 1; axis > 0 && count > 0; --axis) {
    const Array own = indices.sliced(0, axis, 1), rows = indices.sliced(0, axis - 1, 1);
    // Exact in f64, since no tensor has 2^53 elements. Storing the quotient rounds it down.
    const core::MapInput division[] = {rest, core::Number(x.shape()[axis])};
    core::map_into(rows, formula::kernel_of<formula::Div>, DType::f64, division);
    const Tensor starts = Tensor(rows) * x.shape()[axis];
    const core::MapInput difference[] = {rest, starts.array()};
    core::map_into(own, formula::kernel_of<formula::Sub>, DType::i64, difference);
    rest = rows;
  }
  return Tensor(indices.transposed(0, 1));
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  const Tensor index = tape::as_indices("one_hot", labels);
  if (num_classes == -1) {
    if (labels.numel() == 0) fail("one_hot: there are no labels to count the classes from. Give num_classes.");
    num_classes =
        std::clamp<int64_t>(
            *core::moved(index.max().array(), core::cpu_backend()).data<int64_t>("one_hot without num_classes"), 0,
            INT64_MAX - 1) +
        1;
  }
  const Shape shape = labels.shape().inserting(labels.ndim(), num_classes);
  core::checked_count("one_hot", shape);
  return add_picked(core::full(shape, 0, DType::i64, index.array().backend()), Tensor(), index, ones_like(index),
                    {"one_hot", labels.ndim(), true});
}

}  // namespace reel
