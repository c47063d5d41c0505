#pragma once

// The element types that files hold, and how they become arrays.

#include <bit>
#include <cstdint>
#include <string_view>

#include "../array.hpp"
#include "file.hpp"

namespace reel::detail::core {

static_assert(std::endian::native == std::endian::little);

struct StoredType {
  std::string_view safetensors_name;
  std::string_view npy_name;  ///< Without the byte order.
  int64_t bytes;
  DType dtype;  ///< The narrowest that holds its values.
  /// Null if the bytes are those of `dtype`. False if a value does not fit.
  bool (*convert)(const char* from, void* to, int64_t count);
};

/// The type with this name in one of the formats, or null.
const StoredType* find_stored_type(std::string_view StoredType::* format, std::string_view name);
/// The type in which `dtype` is saved.
const StoredType& stored_type(DType dtype);

/// The bytes that `shape` takes in a file, or an error from `source` if that is absurd.
int64_t stored_bytes(const Source& source, const Shape& shape, const StoredType& type);

/// Row-major elements at `offset`, which need not be aligned.
struct StoredArray {
  int64_t offset;
  Shape shape;
  const StoredType* type;
};

Array read_elements(const Source& source, const StoredArray& stored, bool big_endian = false);
/// Writes them row-major, from any layout and device.
void write_elements(const Replacement& file, const Array& values);

}  // namespace reel::detail::core
