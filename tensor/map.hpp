#pragma once

// Elementwise work on arrays, which includes every copy, cast and fill. Shapes and devices are not checked.

#include <span>

#include "array.hpp"

namespace reel::detail::core {

/// An array that broadcasts to the result, or a number.
struct MapInput {
  MapInput() = default;
  MapInput(const Array& a) : array(&a) {}
  MapInput(Number n) : array(nullptr), number(n) {}
  const Array* array;
  Number number;
};

/// out = kernel(inputs), computed in `dtype`. An input may be `out` itself, but must not overlap it otherwise.
void map_into(const Array& out, int kernel, DType dtype, std::span<const MapInput> inputs);

/// Broadcasts and converts, and crosses devices.
void copy_into(const Array& out, const Array& from);
void add_into(const Array& out, const Array& addend);
void fill(const Array& out, Number value);

Array full(const Shape& shape, Number value, DType dtype, const Backend& on);
/// 0 to count - 1, as i64.
Array iota(int64_t count, const Backend& on);
/// A contiguous copy.
Array clone(const Array& x);

// These copy only if they must.
Array contiguous(const Array& x);
Array contiguous(const Array& x, DType dtype);
Array moved(const Array& x, const Backend& on);
Array reshaped(const Array& x, const Shape& shape);

/// Booleans as the bytes that they are, for the kernel families that have no boolean form.
constexpr DType as_number(DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; }

}  // namespace reel::detail::core
