#pragma once

// x(i, j) and x[i]. The words are those of xtensor's views, and the results NumPy's.

#include <memory>
#include <optional>
#include <span>

#include "../tensor.hpp"

namespace reel {

namespace detail {

/// One entry of a subscript: an integer, a tensor of integers, a mask, or what a function below returns.
struct Index {
  enum class Kind : uint8_t { integer, range, newaxis, ellipsis, tensor };

  Index(Integer auto position) : kind(Kind::integer), start(static_cast<int64_t>(position)) {}
  Index(Axis position) : Index(position.value) {}
  Index(Tensor entries) : kind(Kind::tensor), tensor(std::move(entries)) {}
  explicit Index(Kind what, std::optional<int64_t> first = {}, std::optional<int64_t> end = {}, int64_t stride = 1)
      : kind(what), start(first), stop(end), step(stride) {}

  Kind kind;
  std::optional<int64_t> start, stop;
  int64_t step = 1;
  Tensor tensor;
};

struct Selection;

/// The result of a subscript: a tensor that can be assigned to while it is a temporary. Once it has a name it is a
/// tensor like any other, which `=` rebinds.
class Indexed : public Tensor {
 public:
  Indexed(const Tensor& x, std::span<const Index> subscript);
  Indexed(const Indexed&) = default;
  Indexed(Indexed&&) noexcept = default;
  ~Indexed() = default;

  Indexed& operator=(const Indexed&) & = default;
  Indexed& operator=(Indexed&&) & noexcept = default;
  Indexed& operator=(Tensor other) & {
    Tensor::operator=(std::move(other));
    selection_.reset();
    return *this;
  }
  Tensor operator=(TensorOrNumber value) &&;  // NOLINT(misc-unconventional-assign-operator)

  // A second subscript remembers if the first made a copy, so that a write to it throws and is not lost.
  template <std::convertible_to<Index>... Entries>
  Indexed operator()(const Entries&... subscript) && {
    return chained(Tensor::operator()(subscript...));
  }
  template <std::convertible_to<Index>... Entries>
  Indexed operator()(const Entries&... subscript) const& {
    return Tensor::operator()(subscript...);
  }
  Indexed operator[](const Index& index) && { return chained({*this, {&index, 1}}); }
  Indexed operator[](const Index& index) const& { return {*this, {&index, 1}}; }

  // Index tensors give a copy. These change that, and then store it where it came from.
  Tensor fill_(core::Number value) && { return written(Tensor::fill_(value)); }
  Tensor zero_() && { return written(Tensor::zero_()); }
  Tensor copy_(const Tensor& source) && { return written(Tensor::copy_(source)); }
  Tensor operator+=(TensorOrNumber other) && { return written(Tensor::operator+=(other)); }
  Tensor operator-=(TensorOrNumber other) && { return written(Tensor::operator-=(other)); }
  Tensor operator*=(TensorOrNumber other) && { return written(Tensor::operator*=(other)); }
  Tensor operator/=(TensorOrNumber other) && { return written(Tensor::operator/=(other)); }

  Tensor fill_(core::Number value) const& { return Tensor::fill_(value); }
  Tensor zero_() const& { return Tensor::zero_(); }
  Tensor copy_(const Tensor& source) const& { return Tensor::copy_(source); }
  Tensor operator+=(TensorOrNumber other) const& { return Tensor::operator+=(other); }
  Tensor operator-=(TensorOrNumber other) const& { return Tensor::operator-=(other); }
  Tensor operator*=(TensorOrNumber other) const& { return Tensor::operator*=(other); }
  Tensor operator/=(TensorOrNumber other) const& { return Tensor::operator/=(other); }

 private:
  Tensor written(Tensor values) const;
  Indexed chained(Indexed next) const {
    next.is_of_copy_ = is_of_copy_ || selection_;
    return next;
  }

  std::shared_ptr<const Selection> selection_;  ///< Null for a view.
  bool is_of_copy_ = false;
};

}  // namespace detail

/// From `start` to just before `stop`, as a slice in Python. `{}` leaves an end open.
inline detail::Index range(std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step = 1) {
  return detail::Index(detail::Index::Kind::range, start, stop, step);
}
/// A whole axis.
inline detail::Index all() { return range({}, {}); }
/// A new axis of size 1.
inline detail::Index newaxis() { return detail::Index(detail::Index::Kind::newaxis); }
/// As many whole axes as the other entries leave.
inline detail::Index ellipsis() { return detail::Index(detail::Index::Kind::ellipsis); }

template <std::convertible_to<detail::Index>... Entries>
detail::Indexed Tensor::operator()(const Entries&... subscript) const {
  const std::initializer_list<detail::Index> entries{detail::Index(subscript)...};
  return {*this, entries};
}

inline detail::Indexed Tensor::operator[](const detail::Index& index) const { return {*this, {&index, 1}}; }

}  // namespace reel
