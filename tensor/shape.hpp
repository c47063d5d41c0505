#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "../backends/calls.hpp"

namespace reel {

/// An integer type other than bool.
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// The sizes of up to 8 axes, stored inline.
class Shape {
 public:
  Shape() = default;
  template <Integer... Sizes>
    requires(sizeof...(Sizes) > 0)
  Shape(Sizes... sizes) {
    (push_back(static_cast<int64_t>(sizes)), ...);
  }
  Shape(const std::vector<int64_t>& sizes) {
    for (const int64_t size : sizes) push_back(size);
  }

  /// The number of axes.
  int rank() const { return rank_; }
  /// The same, as for a container.
  std::size_t size() const { return rank_; }
  /// Whether it is a scalar's.
  bool empty() const { return rank_ == 0; }
  /// The size of an axis, which must exist.
  int64_t operator[](std::size_t axis) const { return sizes_[axis]; }
  int64_t& operator[](std::size_t axis) { return sizes_[axis]; }
  /// The size of the last axis, which must exist.
  int64_t back() const { return sizes_[rank_ - 1]; }
  const int64_t* begin() const { return sizes_; }
  const int64_t* end() const { return sizes_ + rank_; }

  /// Appends an axis.
  void push_back(int64_t size) {
    if (rank_ == detail::backend::kMaxRank) too_many_axes();
    sizes_[rank_++] = size;
  }
  /// A copy with `size` inserted before `axis`.
  [[nodiscard]] Shape inserting(int axis, int64_t size) const;
  /// A copy without `axis`.
  [[nodiscard]] Shape without(int axis) const;
  /// A copy in which `axis` has another size.
  [[nodiscard]] Shape with(int axis, int64_t size) const;

  /// The product of the sizes of the axes in [first, last).
  int64_t product(int first, int last) const {
    int64_t result = 1;
    for (int axis = first; axis < last; ++axis) result *= sizes_[axis];
    return result;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a.sizes_[axis] != b.sizes_[axis]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void too_many_axes();

  int64_t sizes_[detail::backend::kMaxRank] = {};
  int rank_ = 0;
};

/// One axis; a negative one counts from the end. Never a float, so `max(x, 0.0)` does not compile.
struct Axis {
  constexpr Axis(Integer auto axis) : value(static_cast<int64_t>(axis)) {}
  int64_t value;
};

namespace detail {

/// An integer option, which takes a `size_t` too without a warning about narrowing.
struct Count {
  constexpr Count(Integer auto count) : value(static_cast<int64_t>(count)) {}
  constexpr operator const int64_t&() const { return value; }
  constexpr operator int64_t&() { return value; }
  int64_t value;
};

}  // namespace detail

/// One axis or several, as `1` or `{0, 2}`. To a reduction, none means all.
using Axes = Shape;

/// "(2, 3)".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

namespace detail::core {

/// `axis` in [0, rank), or an error from `op`. A scalar counts as having one axis.
int resolve_axis(const char* op, Axis axis, const Shape& shape);
/// The same for where a new axis goes, in [0, rank].
int resolve_new_axis(const char* op, Axis axis, const Shape& shape);

/// Bit i says whether axis i is in the set.
using AxisSet = unsigned;
AxisSet resolve_axes(const char* op, const Axes& axes, const Shape& shape);
constexpr bool contains(AxisSet axes, int axis) { return (axes >> axis & 1) != 0; }

/// The number of elements, or an error from `op` if a size is negative or the product is absurd.
int64_t checked_count(const char* op, const Shape& shape);

/// NumPy's rule.
Shape broadcast(const char* op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// `shape` as lines along `axis`.
backend::Lines lines_of(const Shape& shape, int axis);

}  // namespace detail::core
}  // namespace reel
