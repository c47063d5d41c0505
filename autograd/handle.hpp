#pragma once

#include <cstdint>

#include "tape/state.hpp"

namespace reel::detail::tape {

/// A tensor's counted pointer to its State. The one that `Module::buffer` returns instead points to a variable that it
/// shares with the module, so that `mean = 0.9 * mean + ...` also changes what the module saves. Copies are plain.
class Handle {
 public:
  Handle() = default;
  explicit Handle(core::Ref<State> state) : bits_(reinterpret_cast<uintptr_t>(state.release())) {}
  Handle(const Handle& other) : Handle(core::Ref<State>::share(other.get())) {}
  Handle(Handle&& other) noexcept : bits_(std::exchange(other.bits_, 0)) {}
  Handle& operator=(Handle other) noexcept {
    if (is_variable() && !variable()->reason && !(other.is_variable() && other.get())) [[unlikely]] {
      variable()->state = variable()->second_reference = core::Ref<State>::share(other.get());
    } else {
      std::swap(bits_, other.bits_);
    }
    return *this;
  }
  ~Handle() {
    if (bits_ != 0 && counted()->drop_reference()) free();
  }

  State* get() const {
    if (is_variable()) [[unlikely]]
      return variable()->state.get();
    return static_cast<State*>(counted());
  }

  /// An absent handle that knows why it is. Copies do not.
  static Handle absent(const char* reason);
  const char* reason_for_absence() const { return is_variable() ? variable()->reason : nullptr; }

  /// Makes this handle a variable, and returns a second handle on that.
  Handle share_variable();

 private:
  struct Variable : core::Counted {
    core::Ref<State> state;
    core::Ref<State> second_reference;  ///< So that no op takes the tensor for a temporary, and reuses its buffer.
    const char* reason = nullptr;
  };

  // The lowest bit of the address marks a variable. A flag beside it would double the size of every tensor handle.
  bool is_variable() const { return (bits_ & 1) != 0; }
  core::Counted* counted() const {
    return reinterpret_cast<core::Counted*>(bits_ & ~uintptr_t{1});  // NOLINT(performance-no-int-to-ptr)
  }
  Variable* variable() const { return static_cast<Variable*>(counted()); }
  void free() const noexcept;

  uintptr_t bits_ = 0;
};

/// Names the library call that was given an absent tensor, or else `accessor`.
[[noreturn]] void throw_absent(const Handle& handle, const char* accessor);

}  // namespace reel::detail::tape
