#include "array.hpp"

#include <algorithm>
#include <functional>

#include "program/recorder.hpp"

namespace reel::detail::core {

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

int64_t extent(const Shape& shape, const Strides& strides) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

Axes inverse_order(const Axes& order) {
  Axes inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Array::Array(const Shape& shape, DType dtype, const Backend& on)
    : count_(checked_count("tensor", shape)), dtype_(dtype), shape_(shape), strides_(row_major_strides(shape)) {
  storage_ = Storage::allocate(on, count_ * size_of(dtype));
  data_ = storage_->data;
}

Array::Array(Ref<Storage> storage, DType dtype, const Array& layout)
    : storage_(std::move(storage)),
      data_(storage_->data),
      count_(layout.count_),
      dtype_(dtype),
      contiguous_(layout.contiguous_),
      shape_(layout.shape_),
      strides_(layout.strides_) {}

Array Array::like(const Array& model, DType dtype) {
  if (!model.is_dense()) return {model.shape_, dtype, model.backend()};
  return {Storage::allocate(model.backend(), model.count_ * size_of(dtype)), dtype, model};
}

Array Array::borrow(void* data, const Shape& shape, DType dtype) {
  Array result;
  result.count_ = checked_count("tensor", shape);
  result.storage_ = Storage::borrow(data, result.count_ * size_of(dtype));
  result.data_ = data;
  result.dtype_ = dtype;
  result.shape_ = shape;
  result.strides_ = row_major_strides(shape);
  return result;
}

Array Array::over(Ref<Storage> storage, DType dtype) {
  Array result(std::move(storage), dtype, Array());
  result.count_ = 1;
  return result;
}

void Array::note_host_access(const char* reader) const {
  if (program::recorder && count_ > 0) program::recorder->note_host_access(*this, reader);
}

void* Array::recorded_address() const { return count_ > 0 ? program::recorder->address(*this) : nullptr; }

int64_t Array::extent_in_bytes() const { return (contiguous_ ? count_ : extent(shape_, strides_)) * size_of(dtype_); }

bool Array::is_permuted_dense() const {
  // In a dense array, each stride is the number of elements that the axes with smaller strides span.
  for (int64_t spanned = 1; spanned < count_;) {
    int axis = 0;
    while (axis < rank() && (strides_[axis] != spanned || shape_[axis] == 1)) ++axis;
    if (axis == rank()) return false;
    spanned *= shape_[axis];
  }
  return true;
}

bool Array::may_overlap(const Array& other) const {
  if (&storage() != &other.storage() && !storage().borrowed && !other.storage().borrowed) return false;
  const auto starts_before_end = [](const Array& a, const Array& b) {
    return std::less<>()(a.position(), b.position() + b.extent_in_bytes());
  };
  return count_ > 0 && other.count_ > 0 && starts_before_end(*this, other) && starts_before_end(other, *this);
}

bool Array::is_expanded() const {
  for (int axis = 0; axis < rank() && !contiguous_; ++axis) {
    if (strides_[axis] == 0 && shape_[axis] > 1) return true;
  }
  return false;
}

Axes Array::memory_order() const {
  Axes order = shape_;
  for (int axis = 0; axis < rank(); ++axis) {
    int place = axis;
    for (; !contiguous_ && place > 0 && strides_[order[place - 1]] < strides_[axis]; --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }
  return order;
}

Array::Array(const Array& whole, const Shape& shape, const Strides& strides, int64_t offset)
    : storage_(whole.storage_), dtype_(whole.dtype_), shape_(shape), strides_(strides) {
  int64_t count = 1;
  bool contiguous = true;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    contiguous &= (shape[axis] == 1) | (strides[axis] == count);
    count *= shape[axis];
  }
  count_ = count;
  contiguous_ = contiguous || count == 0;
  data_ = count == 0 ? whole.data_ : static_cast<char*>(whole.data_) + offset * size_of(dtype_);
}

Array Array::permuted(const Axes& order) const {
  Shape shape = shape_;
  Strides strides = strides_;
  for (int axis = 0; axis < rank(); ++axis) {
    shape[axis] = shape_[order[axis]];
    strides[axis] = strides_[order[axis]];
  }
  return view(shape, strides);
}

Array Array::transposed(int a, int b) const {
  return view(shape_.with(a, shape_[b]).with(b, shape_[a]), strides_.with(a, strides_[b]).with(b, strides_[a]));
}

Array Array::sliced(int axis, int64_t start, int64_t length, int64_t step) const {
  return view(shape_.with(axis, length), strides_.with(axis, strides_[axis] * (length > 1 ? step : 1)),
              start * strides_[axis]);
}

Array Array::expanded(const Shape& shape) const {
  Strides strides = shape;
  for (int axis = 0, own = rank() - shape.rank(); axis < shape.rank(); ++axis, ++own) {
    strides[axis] = own >= 0 && shape_[own] == shape[axis] ? strides_[own] : 0;
  }
  return view(shape, strides);
}

std::optional<Array> Array::viewed_as(const Shape& shape) const {
  if (contiguous_) return view(shape, row_major_strides(shape));
  // From the last axis on, each new axis takes its elements from a run: old axes that step through memory evenly.
  Strides strides = shape;
  int64_t left_in_run = 1, stride = 1;
  for (int axis = shape.rank() - 1, old = rank() - 1; axis >= 0; --axis) {
    for (; left_in_run % shape[axis] != 0; --old) {
      if (shape_[old] == 1) continue;
      if (left_in_run == 1) stride = strides_[old];
      if (strides_[old] != stride * left_in_run) return std::nullopt;
      left_in_run *= shape_[old];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left_in_run /= shape[axis];
  }
  return view(shape, strides);
}

}  // namespace reel::detail::core
