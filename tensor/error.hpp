#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace reel {

/// What reel throws for every mistake and failure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail::core {

/// Calls `f`, whose standard containers grow with its input, and turns their lack of memory into an Error.
template <class F>
auto report_memory(const char* op, F f) {
  try {
    return f();
  } catch (const std::bad_alloc&) {
    throw Error(std::string(op) + ": out of memory");
  } catch (const std::length_error&) {
    throw Error(std::string(op) + ": out of memory");
  }
}

}  // namespace detail::core
}  // namespace reel
