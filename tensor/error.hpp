#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace reel {

/// What reel throws for every mistake and failure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// Adds a line that says where it happened, unless it has one.
  void add_place(const std::string& place) {
    if (!has_place_) static_cast<std::runtime_error&>(*this) = std::runtime_error(what() + ("\n" + place));
    has_place_ = true;
  }

 private:
  bool has_place_ = false;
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
