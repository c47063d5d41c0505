#include "reduce.hpp"

#include <bit>

#include "map.hpp"

namespace reel::detail::core {
namespace {

DType result_dtype(ReduceOp op, DType dtype) {
  if (op == ReduceOp::argmax || op == ReduceOp::argmin) return DType::i64;
  return op == ReduceOp::max || op == ReduceOp::min || is_float(dtype) ? dtype : DType::i64;
}

/// Moves the axes together first, since partial products may leave the range of floats and come back.
Array reduce_as_one_run(ReduceOp op, const Array& x, AxisSet axes, bool keepdim) {
  Axes order;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (contains(axes, axis) == reduced) order.push_back(axis);
    }
  }
  const int64_t length = reduced_count(x.shape(), axes);
  const Array rows = reshaped(clone(x.permuted(order)), {x.count() / length, length});
  return reshaped(reduce(op, rows, 1U << 1, false), reduced_shape(x.shape(), axes, keepdim));
}

/// One kernel call for each run of neighbouring axes, starting with the last.
Array reduce_contiguous(ReduceOp op, const Array& x, AxisSet axes, bool keepdim, double divisor) {
  const Shape& shape = x.shape();
  const auto reduces = [&](int axis) { return contains(axes, axis) && shape[axis] > 1; };
  int last = shape.rank();
  while (last > 0 && !reduces(last - 1)) --last;
  int first = last;
  while (first > 0 && (contains(axes, first - 1) || shape[first - 1] == 1)) --first;
  const AxisSet run = (1U << last) - (1U << first);
  bool finishes = true;
  for (int axis = 0; axis < first; ++axis) finishes = finishes && !reduces(axis);

  if (!finishes && op == ReduceOp::prod && is_float(x.dtype())) return reduce_as_one_run(op, x, axes, keepdim);

  Array result(finishes ? reduced_shape(shape, axes, keepdim) : reduced_shape(shape, run, true),
               result_dtype(op, x.dtype()), x.backend());
  const backend::Lines lines{shape.product(0, first), shape.product(first, last), shape.product(last, shape.rank())};
  // An earlier call takes its share of the divisor, as a power of two, so that its results do not overflow.
  const double share =
      finishes ? divisor : (divisor > 1 ? static_cast<double>(std::bit_ceil(uint64_t(lines.length))) : 1);
  launch(x.backend(), &Backend::reduce,
         backend::ReduceCall{op, as_number(x.dtype()), lines, x.address(), result.address(), share});
  return finishes
             ? result
             : reduce_contiguous(op == ReduceOp::squares ? ReduceOp::sum : op, result, axes, keepdim, divisor / share);
}

}  // namespace

Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!contains(axes, axis) || keepdim) result.push_back(contains(axes, axis) ? 1 : shape[axis]);
  }
  return result;
}

int64_t reduced_count(const Shape& shape, AxisSet axes) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) count *= contains(axes, axis) ? shape[axis] : 1;
  return count;
}

Array reduce(ReduceOp op, const Array& x, AxisSet axes, bool keepdim, double divisor) {
  if (x.count() == 0) {
    return full(reduced_shape(x.shape(), axes, keepdim), op == ReduceOp::prod ? 1 : 0 / divisor,
                result_dtype(op, x.dtype()), x.backend());
  }
  if (x.is_contiguous()) return reduce_contiguous(op, x, axes, keepdim, divisor);
  const bool counts_places = (op == ReduceOp::argmax || op == ReduceOp::argmin) && (axes & (axes - 1)) != 0;
  if (counts_places || !x.is_dense()) return reduce_contiguous(op, clone(x), axes, keepdim, divisor);

  // A permuted array is reduced where it lies.
  const Axes order = x.memory_order();
  AxisSet moved_axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(axes, static_cast<int>(order[axis]))) moved_axes |= 1U << axis;
  }
  const Array result = reduce_contiguous(op, x.permuted(order), moved_axes, true, divisor);
  return reshaped(contiguous(result.permuted(inverse_order(order))), reduced_shape(x.shape(), axes, keepdim));
}

Array scan(ReduceOp op, const Array& x, int axis, ScanOptions options) {
  const Array source = contiguous(x, result_dtype(op, x.dtype()));
  Array result(x.shape(), source.dtype(), x.backend());
  if (x.count() == 0) return result;
  launch(x.backend(), &Backend::scan,
         backend::ScanCall{op, source.dtype(), lines_of(x.shape(), axis), options.reverse, options.exclusive,
                           source.address(), result.address()});
  return result;
}

}  // namespace reel::detail::core
