#include "elements.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "../map.hpp"

namespace reel::detail::core {
namespace {

struct Half {
  uint16_t bits;
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU, sign = (bits & 0x8000U) << 16;
    // Normal numbers move from the exponent bias 15 to 127; infinity and NaN to the largest exponent.
    const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7C00 ? 255U - 31 : 127U - 15) << 23);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : rebiased));
  }
};

struct BrainFloat {
  uint16_t bits;
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class From, class To>
bool convert(const char* from, void* to, int64_t count) {
  bool fits = true;
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * sizeof(From), sizeof(From));
    static_cast<To*>(to)[i] = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): these bytes are numbers.
    if constexpr (std::is_same_v<From, uint64_t>) fits = fits && value <= INT64_MAX;
  }
  return fits;
}

// The first six are in the order of DType.
constexpr StoredType kStoredTypes[] = {
    {"F32", "f4", 4, DType::f32, nullptr},
    {"F64", "f8", 8, DType::f64, nullptr},
    {"I32", "i4", 4, DType::i32, nullptr},
    {"I64", "i8", 8, DType::i64, nullptr},
    {"U8", "u1", 1, DType::u8, nullptr},
    {"BOOL", "b1", 1, DType::boolean, convert<uint8_t, bool>},
    {"F16", "f2", 2, DType::f32, convert<Half, float>},
    {"BF16", "", 2, DType::f32, convert<BrainFloat, float>},
    {"I8", "i1", 1, DType::i32, convert<int8_t, int32_t>},
    {"I16", "i2", 2, DType::i32, convert<int16_t, int32_t>},
    {"U16", "u2", 2, DType::i32, convert<uint16_t, int32_t>},
    {"U32", "u4", 4, DType::i64, convert<uint32_t, int64_t>},
    {"U64", "u8", 8, DType::i64, convert<uint64_t, int64_t>},
};

constexpr int64_t kElementsPerRead = 1 << 16;

}  // namespace

const StoredType* find_stored_type(std::string_view StoredType::* format, std::string_view name) {
  const auto* found = std::ranges::find(kStoredTypes, name, format);
  return name.empty() || found == std::end(kStoredTypes) ? nullptr : found;
}

const StoredType& stored_type(DType dtype) { return kStoredTypes[static_cast<int>(dtype)]; }

int64_t stored_bytes(const Source& source, const Shape& shape, const StoredType& type) {
  return checked_count(source.label().c_str(), shape) * type.bytes;
}

Array read_elements(const Source& source, const StoredArray& stored, bool big_endian) {
  const int64_t offset = stored.offset;
  const Shape& shape = stored.shape;
  const StoredType& type = *stored.type;
  source.require(offset, stored_bytes(source, shape, type), text("the shape {}", shape));
  Array result(shape, type.dtype, cpu_backend());
  std::vector<char> staged(type.convert ? std::min(result.count(), kElementsPerRead) * type.bytes : 0);
  for (int64_t done = 0; done < result.count(); done += kElementsPerRead) {
    const int64_t count = std::min(result.count() - done, kElementsPerRead);
    char* const out = result.data<char>() + done * size_of(type.dtype);
    char* const bytes = type.convert ? staged.data() : out;
    source.read(offset + done * type.bytes, count * type.bytes, bytes);
    for (int64_t i = 0; big_endian && i < count; ++i)
      std::reverse(bytes + i * type.bytes, bytes + (i + 1) * type.bytes);
    if (type.convert && !type.convert(bytes, out, count)) source.fail("it holds an integer too large for i64");
  }
  return result;
}

void write_elements(const Replacement& file, const Array& values) {
  const Array dense = contiguous(moved(values, cpu_backend()));
  file.write(dense.data(), dense.count() * size_of(dense.dtype()));
}

}  // namespace reel::detail::core
