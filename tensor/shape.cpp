#include "shape.hpp"

#include <algorithm>
#include <ostream>

#include "fail.hpp"

namespace reel {

using namespace detail;

void Shape::too_many_axes() { core::fail("a tensor has at most {} axes", backend::kMaxRank); }

Shape Shape::inserting(int axis, int64_t size) const {
  Shape result = *this;
  result.push_back(size);
  for (int i = rank_; i > axis; --i) result[i] = sizes_[i - 1];
  result[axis] = size;
  return result;
}

Shape Shape::without(int axis) const {
  Shape result;
  for (int i = 0; i < rank_; ++i) {
    if (i != axis) result.push_back(sizes_[i]);
  }
  return result;
}

Shape Shape::with(int axis, int64_t size) const {
  Shape result = *this;
  result[axis] = size;
  return result;
}

std::string to_string(const Shape& shape) {
  std::string result = "(";
  for (const int64_t size : shape) result += (result.size() > 1 ? ", " : "") + std::to_string(size);
  return result + ")";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

namespace detail::core {
namespace {

int resolve_below(const char* op, int64_t axis, int limit, const Shape& shape) {
  if (axis < -limit || axis >= limit) {
    fail("{}: axis {} is out of range for shape {}; expected {} to {}", op, axis, shape, -limit, limit - 1);
  }
  return static_cast<int>(axis < 0 ? axis + limit : axis);
}

}  // namespace

int resolve_axis(const char* op, Axis axis, const Shape& shape) {
  return resolve_below(op, axis.value, std::max(shape.rank(), 1), shape);
}

int resolve_new_axis(const char* op, Axis axis, const Shape& shape) {
  return resolve_below(op, axis.value, shape.rank() + 1, shape);
}

AxisSet resolve_axes(const char* op, const Axes& axes, const Shape& shape) {
  const AxisSet all = (1U << shape.rank()) - 1;
  if (axes.empty()) return all;
  AxisSet set = 0;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(op, given, shape);
    if (contains(set, axis)) fail("{}: axis {} is named twice in {}", op, axis, axes);
    set |= 1U << axis;
  }
  return set & all;
}

int64_t checked_count(const char* op, const Shape& shape) {
  // Zeros are left out of the bound, so that no product of some of the sizes can overflow either.
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t bound = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("{}: shape {} has a negative size", op, shape);
    is_empty = is_empty || size == 0;
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) || bound > kLimit) {
      fail("{}: shape {} is too large for any memory", op, shape);
    }
  }
  return is_empty ? 0 : bound;
}

Shape broadcast(const char* op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int i = 0, axis = result.rank() - shorter.rank(); i < shorter.rank(); ++i, ++axis) {
    if (result[axis] == 1) result[axis] = shorter[i];
    if (shorter[i] != result[axis] && shorter[i] != 1) {
      fail("{}: shapes {} and {} do not broadcast: counted from the end, sizes must be equal or 1", op, a, b);
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const int skipped = to.rank() - from.rank();
  return skipped >= 0 && std::equal(from.begin(), from.end(), to.begin() + skipped,
                                    [](int64_t size, int64_t wanted) { return size == wanted || size == 1; });
}

backend::Lines lines_of(const Shape& shape, int axis) {
  if (shape.empty()) return {1, 1, 1};
  return {shape.product(0, axis), shape[axis], shape.product(axis + 1, shape.rank())};
}

}  // namespace detail::core
}  // namespace reel
