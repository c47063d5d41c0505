#pragma once

#include <utility>

namespace reel::detail::core {

/// For a computation that runs again, as in `recompute` and `gradcheck`. While it lives, this thread's layers leave
/// their running statistics alone, and `manual_seed` does nothing.
class NoSideEffects {
 public:
  [[nodiscard]] NoSideEffects() : before_(std::exchange(is_active_, true)) {}
  NoSideEffects(const NoSideEffects&) = delete;
  NoSideEffects& operator=(const NoSideEffects&) = delete;
  ~NoSideEffects() { is_active_ = before_; }

  static bool is_active() { return is_active_; }

 private:
  static inline constinit thread_local bool is_active_ = false;
  bool before_;
};

}  // namespace reel::detail::core
