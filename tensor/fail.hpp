#pragma once

// Messages. Private to the library, since it includes fmt.

#include <fmt/core.h>
#if FMT_VERSION >= 110000
#include <fmt/format.h>  // It took over fmt::format.
#endif

#include <string>
#include <type_traits>

#include "device.hpp"
#include "error.hpp"
#include "shape.hpp"

namespace reel::detail::core {

/// Shapes, dtypes and devices as their text; anything else as it is.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_same_v<T, Shape> || std::is_same_v<T, DType> || std::is_same_v<T, Device>) {
    return to_string(value);
  } else if constexpr (std::is_same_v<T, Count>) {
    return int64_t{value};
  } else {
    return value;
  }
}

template <class... Args>
using Format = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

template <class... Args>
std::string text(Format<Args...> format, const Args&... args) {
  return fmt::format(format, printable(args)...);
}

/// Throws an Error. Say which op, what was given, what was expected, and the likely fix.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Format<Args...> format, const Args&... args) {
  throw Error(text<Args...>(format, args...));
}

}  // namespace reel::detail::core
