#pragma once

// Work on elements that the host does itself. As a call, it can be recorded and replayed like any kernel.

#include "array.hpp"

namespace reel::detail::core {

/// Its kernel gives the fields their meaning, and may throw.
struct HostCall {
  const char* text;  ///< A constant: the op's name, or a message.
  const void* in;
  void* out;  ///< It may be read too.
  Shape shape = {};
  int64_t numbers[4] = {};
  const Backend* gpu = nullptr;
};

/// Throws `message`, a constant, unless the boolean scalar `condition` is true.
void require(const Array& condition, const char* message);

}  // namespace reel::detail::core
