// Ops that give another view of the same elements.

#include <algorithm>

#include "op.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

namespace {

using core::Array;
using core::fail;
using tape::Backward;
using tape::record_view;

constexpr tape::Op kReshape{"reshape", [](Backward& pass) { pass.give(0, reshape(pass.grad(), pass.input_shape(0))); },
                            true};
constexpr tape::Op kReshapeCopy{"reshape", kReshape.backward};
constexpr tape::Op kExpand{"expand", [](Backward& pass) { pass.give(0, pass.take_grad()); }, true};
constexpr tape::Op kPermute{
    "permute", [](Backward& pass) { pass.give(0, permute(pass.grad(), core::inverse_order(pass.attributes<Axes>()))); },
    true};

Tensor reshape_checked(const Tensor& x, const Shape& shape) {
  Array result = core::reshaped(x.array(), shape);
  const bool is_view = &result.storage() == &x.array().storage();
  return is_view ? record_view(kReshape, std::move(result), x) : tape::record(kReshapeCopy, std::move(result), {&x});
}

Tensor permute_checked(const Tensor& x, const Axes& order) {
  return record_view(kPermute, x.array().permuted(order), x, order);
}

Tensor take_entries(const Tensor& x, int axis, int64_t start, int64_t length, int64_t step = 1) {
  return tape::slice_view(x, [&](const core::Strides& strides) {
    return tape::Window{x.shape().with(axis, length), strides.with(axis, strides[axis] * (length > 1 ? step : 1)),
                        start * strides[axis]};
  });
}

int axis_to_cut(const char* op, const Tensor& x, Axis axis) {
  if (x.ndim() == 0) fail("{}: a tensor of shape () has no axes. Use item() for its value.", op);
  return core::resolve_axis(op, axis, x.shape());
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const auto free_axis = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
  if (std::ranges::count(shape, -1) > 1) fail("reshape: only one size may be -1, got {}", shape);
  Shape wanted = free_axis < shape.rank() ? shape.with(free_axis, 1) : shape;
  const int64_t known = core::checked_count("reshape", wanted);
  const bool fits = free_axis < shape.rank() ? known > 0 && x.numel() % known == 0 : known == x.numel();
  if (!fits) fail("reshape: shape {} has {} elements, which do not fit shape {}", x.shape(), x.numel(), shape);
  if (free_axis < shape.rank()) wanted[free_axis] = x.numel() / known;
  return reshape_checked(x, wanted);
}

Tensor flatten(const Tensor& x, Axis first, Axis last) {
  const int from = core::resolve_axis("flatten", first, x.shape()), to = core::resolve_axis("flatten", last, x.shape());
  if (from > to) fail("flatten: axis {} comes after axis {}", first.value, last.value);
  if (x.ndim() == 0) return reshape_checked(x, {1});
  if (from == to) return x;
  Shape shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axis <= from || axis > to) shape.push_back(axis == from ? x.shape().product(from, to + 1) : x.shape()[axis]);
  }
  return reshape_checked(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const core::AxisSet set = core::resolve_axes("squeeze", axes, x.shape());
  Shape shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (!core::contains(set, axis) || x.shape()[axis] != 1) shape.push_back(x.shape()[axis]);
  }
  return reshape_checked(x, shape);
}

Tensor unsqueeze(const Tensor& x, Axis axis) {
  return reshape_checked(x, x.shape().inserting(core::resolve_new_axis("unsqueeze", axis, x.shape()), 1));
}

Tensor transpose(const Tensor& x, Axis a, Axis b) {
  Axes order;
  for (int axis = 0; axis < x.ndim(); ++axis) order.push_back(axis);
  std::swap(order[core::resolve_axis("transpose", a, x.shape())], order[core::resolve_axis("transpose", b, x.shape())]);
  return permute_checked(x, order);
}

Tensor permute(const Tensor& x, const Axes& order) {
  if (order.rank() != x.ndim()) fail("permute: shape {} needs an order of {} axes, got {}", x.shape(), x.ndim(), order);
  core::resolve_axes("permute", order, x.shape());
  Axes resolved;
  for (const int64_t axis : order) resolved.push_back(axis < 0 ? axis + x.ndim() : axis);
  return permute_checked(x, resolved);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape wanted = shape;
  for (int axis = shape.rank() - 1, own = x.ndim() - 1; axis >= 0 && own >= 0; --axis, --own) {
    if (shape[axis] == -1) wanted[axis] = x.shape()[own];
  }
  core::checked_count("expand", wanted);
  if (!core::broadcasts_to(x.shape(), wanted)) {
    fail("expand: shape {} does not expand to {}: only axes of size 1 can grow", x.shape(), shape);
  }
  return record_view(kExpand, x.array().expanded(wanted), x);
}

Tensor slice(const Tensor& x, Axis axis, int64_t start, int64_t stop, int64_t step) {
  const int along = axis_to_cut("slice", x, axis);
  if (step < 1) fail("slice: the step must be positive, got {}", step);
  const int64_t size = x.shape()[along];
  const auto clip = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
  const int64_t span = clip(stop) - clip(start);
  return take_entries(x, along, clip(start), span > 0 ? (span - 1) / step + 1 : 0, step);
}

Tensor select_index(const Tensor& x, Axis axis, int64_t position) {
  const int along = axis_to_cut("index", x, axis);
  const int64_t size = x.shape()[along];
  if (position < -size || position >= size) {
    fail("index {} is out of range for axis {} of shape {}", position, along, x.shape());
  }
  return tape::slice_view(x, [&](const core::Strides& strides) {
    return tape::Window{x.shape().without(along), strides.without(along),
                        (position < 0 ? position + size : position) * strides[along]};
  });
}

Tensors split(const Tensor& x, int64_t size, Axis axis) {
  const int64_t total = x.shape()[axis_to_cut("split", x, axis)];
  if (size < 1) fail("split: the size must be positive, got {}", size);
  const int64_t count = total == 0 ? 1 : (total - 1) / size + 1;
  Tensors parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i) parts.push_back(slice(x, axis, i * size, i + 1 < count ? (i + 1) * size : total));
  return parts;
}

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, Axis axis) {
  const int along = axis_to_cut("split", x, axis);
  Tensors parts;
  parts.reserve(sizes.size());
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.shape()[along] - start) break;
    parts.push_back(take_entries(x, along, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != x.shape()[along]) {
    fail("split: the sizes must not be negative, and must add up to {}, the size of axis {} in shape {}",
         x.shape()[along], along, x.shape());
  }
  return parts;
}

Tensors unbind(const Tensor& x, Axis axis) {
  const int along = axis_to_cut("unbind", x, axis);
  Tensors parts;
  parts.reserve(x.shape()[along]);
  for (int64_t i = 0; i < x.shape()[along]; ++i) parts.push_back(select_index(x, along, i));
  return parts;
}

Tensor diagonal(const Tensor& x, int64_t offset, Axis rows, Axis columns) {
  const int down = axis_to_cut("diagonal", x, rows), across = axis_to_cut("diagonal", x, columns);
  if (down == across) fail("diagonal: the two axes of shape {} must differ", x.shape());
  offset = std::clamp(offset, -x.shape()[down], x.shape()[across]);
  const int64_t top = std::max<int64_t>(-offset, 0), left = std::max<int64_t>(offset, 0);
  const auto merged = [&](const Shape& list, int64_t last) {
    return list.without(std::max(down, across)).without(std::min(down, across)).inserting(list.rank() - 2, last);
  };
  return tape::slice_view(x, [&](const core::Strides& strides) {
    return tape::Window{merged(x.shape(), std::min(x.shape()[down] - top, x.shape()[across] - left)),
                        merged(strides, strides[down] + strides[across]), top * strides[down] + left * strides[across]};
  });
}

Tensors meshgrid(const Tensors& vectors) {
  Shape grid, single;
  for (const Tensor& vector : vectors) {
    if (vector.ndim() > 1) fail("meshgrid: expected vectors, got shape {}", vector.shape());
    grid.push_back(vector.numel());
    single.push_back(1);
  }
  Tensors axes;
  for (int i = 0; i < grid.rank(); ++i) axes.push_back(expand(reshape(vectors[i], single.with(i, grid[i])), grid));
  return axes;
}

}  // namespace reel
