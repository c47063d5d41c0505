#include "number.hpp"

#include <atomic>
#include <limits>
#include <ostream>

#include "fail.hpp"

namespace reel {

namespace {
constinit std::atomic<DType> default_float = DType::f32;
}  // namespace

DType default_dtype() { return default_float.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_float(dtype)) detail::core::fail("set_default_dtype: expected f32 or f64, got {}", dtype);
  default_float.store(dtype, std::memory_order_relaxed);
}

std::string to_string(DType dtype) {
  constexpr const char* kNames[] = {"f32", "f64", "i32", "i64", "u8", "boolean"};
  return kNames[static_cast<int>(dtype)];
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

namespace detail::core {

bool Number::fits(DType dtype) const {
  if (is_float(dtype) || dtype == DType::boolean || (dtype == DType::i64 && !is_float(kind_))) return true;
  return backend::with_type(dtype, [&]<class T>(T) {
    const auto value = as<double>();
    return value >= static_cast<double>(std::numeric_limits<T>::lowest()) &&
           value < static_cast<double>(std::numeric_limits<T>::max()) + 1;
  });
}

void Number::require_fit(const char* op, DType dtype) const {
  if (!fits(dtype)) fail("{}: {} does not fit in {}; use a wider dtype", op, as<double>(), dtype);
}

}  // namespace detail::core
}  // namespace reel
