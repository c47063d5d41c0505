#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "../backends/dtype.hpp"

namespace reel {

/// "f32", "i64", "boolean".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

/// The dtype of new floats whose options name none: f32, until it is set.
DType default_dtype();
/// Sets that, to f32 or f64, for all threads.
void set_default_dtype(DType dtype);

namespace detail::core {

/// A plain C++ number. Integers stay exact, but one beyond i64 becomes a float.
class Number {
 public:
  Number() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Number(T value)
      : kind_(std::is_floating_point_v<T> ? DType::f32 : (std::is_same_v<T, bool> ? DType::boolean : DType::i64)) {
    if constexpr (std::is_floating_point_v<T>) {
      real_ = static_cast<double>(value);
    } else if (std::is_unsigned_v<T> && static_cast<int64_t>(value) < 0) {
      kind_ = DType::f32;
      real_ = static_cast<double>(value);
    } else {
      integer_ = static_cast<int64_t>(value);
    }
  }

  /// The dtype of a tensor made from it: the default float, i64 or boolean.
  DType kind() const { return is_float(kind_) ? default_dtype() : kind_; }
  template <class T>
  T as() const {
    return is_float(kind_) ? backend::convert<T>(real_) : backend::convert<T>(integer_);
  }
  /// Whether `dtype` holds it without wrapping around. Floats and boolean take any number.
  bool fits(DType dtype) const;
  /// Throws from `op` unless it fits.
  void require_fit(const char* op, DType dtype) const;

 private:
  union {
    double real_;
    int64_t integer_;
  };
  DType kind_;
};

/// The dtype in which two tensors meet: floats beat integers, and then the wider wins.
constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  if (a == DType::boolean || b == DType::boolean) return a == DType::boolean ? b : a;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  return size_of(a) > size_of(b) ? a : b;
}

/// Whether `a` is of a lower kind than `b`, in the order boolean, integer, float.
constexpr bool lower_kind(DType a, DType b) {
  return (!is_float(a) && is_float(b)) || (a == DType::boolean && b != DType::boolean);
}

}  // namespace detail::core
}  // namespace reel
