#pragma once

// All that the file of an op needs: the tape, messages, and the usual checks and conversions of arguments.

#include "../../tensor/fail.hpp"
#include "../../tensor/host.hpp"
#include "../../tensor/map.hpp"
#include "../tape/reuse.hpp"
#include "../tape/views.hpp"
#include "subscript.hpp"

namespace reel::detail::tape {

inline void require_one_device(const char* op, Inputs inputs) {
  const core::Backend& first = inputs[0]->array().backend();
  for (const Tensor* input : inputs.subspan(1)) {
    if (is_present(input) && &input->array().backend() != &first) {
      core::throw_mixed_devices(op, first, input->array().backend());
    }
  }
}

/// The float dtype in which the inputs meet. Throws if they are on several devices, or the first is no float.
inline DType common_float(const char* op, Inputs inputs) {
  require_one_device(op, inputs);
  DType dtype = inputs[0]->dtype();
  if (!is_float(dtype)) core::fail("{}: expected f32 or f64, got {}. Convert it with to(DType::f32).", op, dtype);
  for (const Tensor* input : inputs.subspan(1)) {
    if (is_present(input)) dtype = core::promote(dtype, input->dtype());
  }
  return dtype;
}

// For a kernel's optional arguments.
inline const core::Array* array_or_null(const Tensor& x) { return x.defined() ? &x.array() : nullptr; }
inline void* data_or_null(const core::Array* x) { return x ? x->address() : nullptr; }
/// `x` as a kernel reads it, or absent if it is.
inline Tensor dense_as(const Tensor& x, DType dtype) {
  return !x.defined() || (x.dtype() == dtype && x.is_contiguous()) ? x : x.to(dtype).contiguous();
}
/// Integers and booleans as the default float.
inline Tensor as_float(const Tensor& x) { return is_float(x.dtype()) ? x : x.to(default_dtype()); }

}  // namespace reel::detail::tape
