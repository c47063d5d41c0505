#pragma once

#include "../../tensor/reduce.hpp"
#include "shape.hpp"

namespace reel::detail::tape {

/// Makes a set of axes one, for the ops whose kernels work along a single axis. Neighbouring axes stay where they are.
class MergedAxes {
 public:
  MergedAxes(const Shape& shape, core::AxisSet axes) {
    while (axis_ < shape.rank() && !core::contains(axes, axis_)) ++axis_;
    const auto append = [&](int axis) {
      reordered_ = reordered_ || axis != order_.rank();
      order_.push_back(axis);
      permuted_.push_back(shape[axis]);
    };
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis < axis_ || core::contains(axes, axis)) append(axis);
    }
    for (int axis = axis_; axis < shape.rank(); ++axis) {
      if (!core::contains(axes, axis)) append(axis);
    }
    merged_ = core::reduced_shape(shape, axes, false).inserting(axis_, core::reduced_count(shape, axes));
  }

  int axis() const { return axis_; }
  Tensor merge(const Tensor& x) const {
    const Tensor ordered = reordered_ ? permute(x, order_) : x;
    return merged_ == permuted_ ? ordered : reshape(ordered, merged_);
  }
  Tensor unmerge(const Tensor& x) const {
    const Tensor ordered = merged_ == permuted_ ? x : reshape(x, permuted_);
    return reordered_ ? permute(ordered, core::inverse_order(order_)) : ordered;
  }

 private:
  int axis_ = 0;
  bool reordered_ = false;
  Axes order_;
  Shape permuted_, merged_;
};

}  // namespace reel::detail::tape
