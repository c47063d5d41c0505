// A subscript is taken in two steps. Its integers and ranges give a view, and its tensors then pick from that view.

#include "subscript.hpp"

#include <algorithm>

#include "../../tensor/indexing.hpp"
#include "../grad.hpp"
#include "../tape/write.hpp"
#include "creation.hpp"
#include "indexing.hpp"
#include "op.hpp"
#include "reductions.hpp"
#include "shape.hpp"

namespace reel::detail {

using core::fail;

/// What a subscript picks from its view, if that is not all of it in order.
struct Selection {
  /// An index tensor for one axis of the view, or a mask's true places in row-major order for several.
  struct Picker {
    int first_axis, end_axis;
    Tensor entries;
  };

  Tensor view;
  Axes reversed;  ///< The axes of ranges with a negative step.
  std::vector<Picker> pickers;
  int place = -1;  ///< Where the pickers' common shape goes among the other axes.
  bool may_repeat = false;

  Axes other_axes() const {
    Axes axes;
    for (int axis = 0; axis < view.ndim(); ++axis) {
      const auto covers = [&](const Picker& picker) { return axis >= picker.first_axis && axis < picker.end_axis; };
      if (std::ranges::none_of(pickers, covers)) axes.push_back(axis);
    }
    return axes;
  }
};

namespace {

using Kind = Index::Kind;

bool is_mask(const Index& index) { return index.kind == Kind::tensor && index.tensor.dtype() == DType::boolean; }

int axes_taken_by(const Index& index) {
  if (is_mask(index)) return index.tensor.ndim();
  return index.kind == Kind::newaxis || index.kind == Kind::ellipsis ? 0 : 1;
}

int64_t checked_position(int64_t position, int axis, const Shape& shape) {
  if (position < -shape[axis] || position >= shape[axis]) {
    fail("index {} is out of range for axis {} of shape {}", position, axis, shape);
  }
  return position < 0 ? position + shape[axis] : position;
}

backend::Status check_positions(const core::HostCall& call) {
  const int64_t count = call.numbers[0];
  const auto axis = static_cast<int>(call.numbers[1]);
  const auto* given = static_cast<const int64_t*>(call.in);
  std::transform(given, given + count, static_cast<int64_t*>(call.out),
                 [&](int64_t position) { return checked_position(position, axis, call.shape); });
  return backend::Status::ok;
}

Tensor checked_positions(const Tensor& given, int axis, const Shape& shape) {
  Tensor entries = tape::as_indices("index", given);
  if (entries.numel() == 0) return entries;
  const core::Backend& host = core::cpu_backend();
  const core::Array from = core::contiguous(core::moved(entries.array(), host)), to(from.shape(), DType::i64, host);
  core::launch(host, check_positions,
               core::HostCall{"index", from.address(), to.address(), shape, {from.count(), axis}});
  return Tensor(core::moved(to, entries.array().backend()));
}

/// The view that a subscript's integers and ranges give, in terms that hold for any strides.
struct Cut {
  Shape shape, steps, sources;  ///< Per axis of the view: its size, and its step along which axis of the tensor.
  Shape starts;                 ///< Per axis of the tensor.

  void keep(int64_t start, int64_t size, int64_t step) {
    shape.push_back(size);
    steps.push_back(size > 1 ? step : 1);
    sources.push_back(starts.rank());
    starts.push_back(start);
  }
  void add_new_axis() {
    shape.push_back(1);
    steps.push_back(0);
    sources.push_back(0);
  }
  /// A negative step keeps the same entries in rising order.
  void keep_range(const Index& range, int64_t size) {
    if (range.step == 0) fail("range: the step cannot be 0");
    const int64_t shift = range.step < 0 ? 1 : 0, step = std::abs(std::max(range.step, -INT64_MAX));
    const auto bound = [&](std::optional<int64_t> given, int64_t open) {
      return given ? std::clamp(*given < 0 ? *given + size : *given, -shift, size - shift) + shift : open;
    };
    const int64_t low = bound(shift ? range.stop : range.start, 0), end = bound(shift ? range.start : range.stop, size);
    const int64_t count = end > low ? (end - low - 1) / step + 1 : 0;
    keep(shift && count > 0 ? end - 1 - (count - 1) * step : low, count, step);
  }

  tape::Window operator()(const core::Strides& strides) const {
    tape::Window window{shape, shape};
    for (int axis = 0; axis < shape.rank(); ++axis) window.strides[axis] = steps[axis] * strides[sources[axis]];
    for (int axis = 0; axis < starts.rank(); ++axis) window.offset += starts[axis] * strides[axis];
    return window;
  }
};

void add_picker(Selection& selection, Cut& cut, const Tensor& x, const Index& index) {
  const int first = cut.shape.rank(), from = cut.starts.rank();
  const Tensor given = index.tensor.to(x.device());
  for (int i = 0; i < axes_taken_by(index); ++i) {
    if (is_mask(index) && given.shape()[i] != x.shape()[from + i]) {
      fail("a mask of shape {} does not fit shape {} from axis {} on", given.shape(), x.shape(), from);
    }
    cut.keep(0, x.shape()[from + i], 1);
  }
  if (axes_taken_by(index) == 0) cut.add_new_axis();
  selection.may_repeat = selection.may_repeat || !is_mask(index);
  selection.pickers.push_back(
      {first, cut.shape.rank(),
       is_mask(index) ? Tensor(core::true_places(given.array())) : checked_positions(given, from, x.shape())});
}

Selection parse(const Tensor& x, std::span<const Index> subscript) {
  const Shape& shape = x.shape();
  int spare = x.ndim();
  for (const Index& index : subscript) spare -= axes_taken_by(index);
  if (spare < 0 && x.ndim() == 0) fail("index: a tensor of shape () has no axes. Use item() for its value.");
  if (spare < 0) fail("index: the subscript takes {} axes, but shape {} has {}", x.ndim() - spare, shape, x.ndim());
  if (std::ranges::count(subscript, Kind::ellipsis, &Index::kind) > 1) fail("index: only one ellipsis() is allowed");

  Selection selection;
  Cut cut;
  const auto keep_whole_axes = [&] {
    for (; spare > 0; --spare) cut.keep(0, shape[cut.starts.rank()], 1);
  };
  bool follows_picker = false;
  for (const Index& index : subscript) {
    // NumPy's rule: tensors and integers that stand together keep their place, and otherwise their axes come first.
    const bool picks = index.kind == Kind::integer || index.kind == Kind::tensor;
    if (picks && !follows_picker) selection.place = selection.place < 0 ? cut.shape.rank() : 0;
    follows_picker = picks;
    const int axis = cut.starts.rank();
    switch (index.kind) {
      case Kind::integer: cut.starts.push_back(checked_position(index.start.value_or(0), axis, shape)); break;
      case Kind::range:
        if (index.step < 0) selection.reversed.push_back(cut.shape.rank());
        cut.keep_range(index, shape[axis]);
        break;
      case Kind::newaxis: cut.add_new_axis(); break;
      case Kind::ellipsis: keep_whole_axes(); break;
      case Kind::tensor: add_picker(selection, cut, x, index); break;
    }
  }
  keep_whole_axes();
  selection.view = tape::slice_view(x, std::cref(cut));
  return selection;
}

Tensor read(const Selection& selection) {
  Tensor view = selection.reversed.empty() ? selection.view : flip(selection.view, selection.reversed);
  if (selection.pickers.empty()) return view;
  // The picked axes are brought together and merged, so that one index serves for all.
  Axes order = selection.other_axes();
  int end = selection.place;
  Tensor entries;
  for (const auto& [first_axis, end_axis, own] : selection.pickers) {
    for (int axis = first_axis; axis < end_axis; ++axis) order = order.inserting(end++, axis);
    if (entries.defined()) core::broadcast("index", entries.shape(), own.shape());
    entries = entries.defined() ? entries * view.shape().product(first_axis, end_axis) + own : own;
  }
  const Tensor ordered = std::ranges::is_sorted(order) ? view : permute(view, order);
  return tape::select_entries("index", flatten(ordered, selection.place, end - 1), selection.place, entries);
}

/// For each element that `read` gives, its distance in memory from the first of the view.
Tensor offsets_in_view(const Selection& selection, const Shape& shape) {
  const core::Array& view = selection.view.array();
  const TensorOptions indices{DType::i64, selection.view.device()};
  const auto along = [&](int64_t axis) {
    const Tensor steps = arange(view.shape()[axis], indices) * view.strides()[axis];
    return std::ranges::count(selection.reversed, axis) > 0 ? flip(steps, 0) : steps;
  };
  const auto then = [](const Tensor& outer, const Tensor& inner) { return flatten(unsqueeze(outer, 1) + inner); };
  Tensor picked = zeros({}, indices);
  for (const auto& [first_axis, end_axis, entries] : selection.pickers) {
    Tensor table = zeros({1}, indices);
    for (int axis = first_axis; end_axis - first_axis > 1 && axis < end_axis; ++axis) table = then(table, along(axis));
    picked =
        picked + (end_axis - first_axis > 1 ? index_select(table, 0, entries) : entries * view.strides()[first_axis]);
  }
  const Axes others = selection.other_axes();
  Tensor offsets = zeros({1}, indices);
  for (int i = 0; i <= others.rank(); ++i) {
    if (i == selection.place) offsets = then(offsets, flatten(picked));
    if (i < others.rank()) offsets = then(offsets, along(others[i]));
  }
  return reshape(offsets, shape);
}

struct PutAttributes {
  core::Strides strides;
  bool may_repeat;
};

void put(const Tensor& whole, const Tensor& offsets, const Tensor& values, bool may_repeat);

void put_backward(tape::Backward& pass) {
  const auto& [strides, may_repeat] = pass.attributes<PutAttributes>();
  const Tensor offsets(pass.saved(tape::Saved::extra(0)));
  Tensor whole = tape::writable(pass.take_grad(), strides);
  if (pass.wants(1)) {
    const int64_t extent = core::extent(whole.shape(), strides);
    Tensor part = tape::select_entries("index", tape::slice_view(whole, {{extent}, {1}, 0, strides}), 0, offsets);
    if (may_repeat) part = where(tape::is_last_write(flatten(offsets), 0, extent).reshape(offsets.shape()), part, 0);
    pass.give(1, std::move(part));
  }
  if (!pass.wants(0)) return;
  put(whole, offsets, zeros(offsets.shape(), {whole.dtype(), whole.device()}), false);
  pass.give(0, std::move(whole));
}

constexpr tape::Op kPut{"put", put_backward};

/// Stores each value at its offset in the memory of `whole`, which is no view. Of repeated offsets, the last wins.
void put(const Tensor& whole, const Tensor& offsets, const Tensor& values, bool may_repeat) {
  const core::Array& array = whole.array();
  const Tensor* inputs[] = {&whole, &values};
  tape::Write write("index", inputs);
  if (write.recorded()) {
    write.prepare(tape::make_node(kPut, array, inputs, {.extras = {&offsets.array(), 1}},
                                  PutAttributes{array.strides(), may_repeat}));
  }
  const core::Array memory = array.view({core::extent(array.shape(), array.strides())}, {1});
  const core::Array dense = core::contiguous(values.array());
  core::note_write(memory, offsets.array());
  core::scatter({"index", 0, true}, memory, offsets.array(), dense, true);
  write.commit();
  if (tape::Observer* observer = tape::this_thread.observer) observer->on_forward(kPut, inputs, whole);
}

}  // namespace

Indexed::Indexed(const Tensor& x, std::span<const Index> subscript) {
  if (subscript.size() == 1 && subscript[0].kind == Kind::integer) {  // The usual one in a loop, with less to set up.
    Tensor::operator=(select_index(x, 0, subscript[0].start.value_or(0)));
    return;
  }
  Selection selection = parse(x, subscript);
  if (selection.pickers.empty() && selection.reversed.empty()) {
    Tensor::operator=(std::move(selection.view));
  } else {
    Tensor::operator=(read(selection));
    selection_ = std::make_shared<const Selection>(std::move(selection));
  }
}

Tensor Indexed::operator=(TensorOrNumber value) && {  // NOLINT(misc-unconventional-assign-operator)
  const Tensor* source = value.tensor();
  if (!source) return written(Tensor::fill_(value.number()));
  if (!core::broadcasts_to(source->shape(), shape())) {
    fail("=: a value of shape {} does not broadcast to shape {}, which the subscript selects", source->shape(),
         shape());
  }
  if (tape::needs_grad(*source) && !is_float(dtype())) {
    fail("=: a tensor of {} would lose the value's gradient. Make it a float, or assign the value's detach().",
         dtype());
  }
  return written(Tensor::copy_(*source));
}

Tensor Indexed::written(Tensor values) const {
  if (is_of_copy_)
    fail("index: the first subscript made a copy, so this write would be lost. Use one subscript: x(rows, 0).");
  if (!selection_) return values;
  const Tensor& view = selection_->view;
  const tape::Write allowed("index", {&view, &values});
  const Tensor base = tape::base_of(view);
  const int64_t start = tape::Window::locate(view.array(), base.array()).offset;
  put(base, offsets_in_view(*selection_, shape()) + start, values, selection_->may_repeat);
  return values;
}

}  // namespace reel::detail
