#pragma once

#include <cstdint>
#include <optional>

#include "shape.hpp"
#include "storage.hpp"

namespace reel::detail::core {

/// The steps between neighbours on each axis, in elements. Never negative.
using Strides = Shape;

/// Plain data: a typed, strided view of a storage, with no history. A copy shares the elements.
class Array {
 public:
  Array() = default;
  /// New, contiguous and not initialised.
  Array(const Shape& shape, DType dtype, const Backend& on);
  /// The same, but with its axes in the order that those of `model` have in memory.
  static Array like(const Array& model, DType dtype);
  /// Contiguous, over host memory that stays the caller's.
  static Array borrow(void* data, const Shape& shape, DType dtype);
  /// A scalar at the start of a storage, to take views of.
  static Array over(Ref<Storage> storage, DType dtype);

  bool defined() const { return static_cast<bool>(storage_); }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.rank(); }
  int64_t count() const { return count_; }
  DType dtype() const { return dtype_; }
  const Backend& backend() const { return *storage_->backend; }
  Storage& storage() const { return *storage_; }
  /// The first element, for the host to read or write. A recording takes note, and may throw, naming `reader`.
  template <class T = void>
  T* data(const char* reader = "data") const {
    note_host_access(reader);
    return static_cast<T*>(data_);
  }
  void note_host_access(const char* reader) const;
  /// The first element, for a kernel's call. During a recording it is a stand-in, which only `launch` can follow.
  template <class T = void>
  T* address() const {
    return static_cast<T*>(program::recorder ? recorded_address() : data_);
  }
  /// Where the first element is, only to compare with others.
  const char* position() const { return static_cast<const char*>(data_); }
  /// The bytes from the first element to just past the last.
  int64_t extent_in_bytes() const;

  /// Row-major, with no gaps.
  bool is_contiguous() const { return contiguous_; }
  /// Contiguous in some order of its axes.
  bool is_dense() const { return contiguous_ || is_permuted_dense(); }
  /// Whether two of its elements are the same memory.
  bool is_expanded() const;
  /// Whether it may be overwritten without anyone seeing, given how many arrays over its storage the caller holds.
  bool is_exclusive(int held = 1) const {
    return storage_->references() == held && !storage_->may_change_unseen() && is_dense();
  }
  /// Whether the memory from its first to its last element meets that of `other`, whoever owns either.
  bool may_overlap(const Array& other) const;
  /// Its axes, from the largest stride to the smallest.
  Axes memory_order() const;

  // Views. Their arguments are not checked.
  Array view(const Shape& shape, const Strides& strides, int64_t offset = 0) const {
    return {*this, shape, strides, offset};
  }
  Array permuted(const Axes& order) const;
  Array transposed(int a, int b) const;
  Array sliced(int axis, int64_t start, int64_t length, int64_t step = 1) const;
  Array expanded(const Shape& shape) const;
  /// Empty if the strides do not allow it.
  std::optional<Array> viewed_as(const Shape& shape) const;

 private:
  Array(Ref<Storage> storage, DType dtype, const Array& layout);
  Array(const Array& whole, const Shape& shape, const Strides& strides, int64_t offset);
  bool is_permuted_dense() const;
  void* recorded_address() const;

  Ref<Storage> storage_;
  void* data_ = nullptr;
  int64_t count_ = 0;
  DType dtype_ = DType::f32;
  bool contiguous_ = true;
  Shape shape_;
  Strides strides_;
};

/// How many elements there are from the first of an array to its last.
int64_t extent(const Shape& shape, const Strides& strides);

Strides row_major_strides(const Shape& shape);

/// The order that undoes `order`.
Axes inverse_order(const Axes& order);

}  // namespace reel::detail::core
