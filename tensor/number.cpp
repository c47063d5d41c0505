#include "number.hpp"

#include <limits>
#include <ostream>

#include "fail.hpp"

namespace reel {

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
