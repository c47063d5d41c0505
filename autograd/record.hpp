#pragma once

// How an op goes on the tape. Including this gives an op's file all that it needs.

#include <cstring>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "../tensor/fail.hpp"
#include "../tensor/map.hpp"
#include "backward.hpp"
#include "thread_state.hpp"

namespace reel::tape {

/// An op's tensor arguments, in the order that its backward numbers them. An entry may be null or absent.
class Inputs : public std::span<const Tensor* const> {
 public:
  using span::span;
  Inputs(std::initializer_list<const Tensor*> list) : span(list.begin(), list.size()) {}
};

/// What a node saves for its backward.
struct Keep {
  static constexpr uint64_t kAll = ~uint64_t{0};
  uint64_t inputs = 0;  ///< Bit i saves input i; the top bit stands for all later ones.
  bool result = false;
  std::span<const core::Array> extras = {};
};

/// The bit of `Keep::inputs` for one input, if it is needed.
constexpr uint64_t input_bit(int input, bool needed = true) { return needed ? uint64_t{1} << input : 0; }

/// Whether the tape would record a gradient for `x`, which may be absent.
inline bool needs_grad(const Tensor& x) { return this_thread.grad_enabled && x.defined() && x.requires_grad(); }

/// Throws if a recorded write through another view has outdated the history of `state`.
[[noreturn]] void throw_outdated(const char* op, const State& state);
inline void require_current(const char* op, const State& state) {
  if (!state.is_current()) throw_outdated(op, state);
}

/// Whether an op on these inputs goes on the tape.
bool is_recorded(const char* op, Inputs inputs);

/// The float dtype in which the inputs meet. Throws if they are on several devices, or none is a float.
DType common_float(const char* op, Inputs inputs);
void require_one_device(const char* op, Inputs inputs);

// For a kernel's optional arguments.
inline const core::Array* array_or_null(const Tensor& x) { return x.defined() ? &x.array() : nullptr; }
inline void* data_or_null(const core::Array* x) { return x ? x->data() : nullptr; }
/// `x` as a kernel reads it, or absent if it is.
inline Tensor dense_as(const Tensor& x, DType dtype) { return x.defined() ? x.to(dtype).contiguous() : x; }
/// Integers and booleans as f32.
inline Tensor as_float(const Tensor& x) { return is_float(x.dtype()) ? x : x.to(DType::f32); }

Tensor record_bytes(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep, const void* attributes,
                    std::size_t size);

/// Makes `result` a tensor, with a node if an input needs a gradient.
inline Tensor record(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep = {}) {
  return record_bytes(op, std::move(result), inputs, keep, nullptr, 0);
}

/// The same, with plain data that the backward gets from `attributes<T>()`.
template <class Attributes>
Tensor record(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep, const Attributes& attributes) {
  static_assert(std::is_trivially_copyable_v<Attributes> && alignof(Attributes) <= 8);
  return record_bytes(op, std::move(result), inputs, keep, &attributes, sizeof attributes);
}

/// Notes that `view` shares the elements of `base`, if it does, so that writes through either are caught.
Tensor as_view_of(const Tensor& base, Tensor view);

}  // namespace reel::tape
