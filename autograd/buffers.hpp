#pragma once

// Memory that a tensor shares with other code. <reel/xtensor.hpp> builds on it.

#include <memory>

#include "tensor.hpp"

namespace reel {
namespace detail::core {

Tensor borrow_buffer(void* data, DType dtype, const Shape& shape, const Strides& strides, bool is_read_only = false);

/// The elements of a CPU tensor of this dtype, kept alive. While a lease that `writes` lasts, the tape copies them
/// when it saves them; taking it and dropping it each count as a write.
std::shared_ptr<const Array> lease(const char* op, const Tensor& x, DType dtype, bool writes);

}  // namespace detail::core

/// A tensor over row-major memory that stays the caller's, and must outlive the tensor and its views. The caller may
/// write to it at any time: an op that needs it for backward takes a copy.
template <Element T>
  requires(!std::is_const_v<T>)
Tensor from_blob(T* data, const Shape& shape) {
  detail::core::checked_count("from_blob", shape);
  return detail::core::borrow_buffer(data, dtype_of<T>, shape, detail::core::row_major_strides(shape));
}

/// The same for memory that cannot be written to. A write to the tensor, or to a view of it, is an error.
template <Element T>
Tensor from_blob(const T* data, const Shape& shape) {
  detail::core::checked_count("from_blob", shape);
  return detail::core::borrow_buffer(const_cast<T*>(data), dtype_of<T>, shape, detail::core::row_major_strides(shape),
                                     true);
}

}  // namespace reel
