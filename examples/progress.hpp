#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <utility>

namespace examples {

/// A bar on stderr, if that is a terminal. It erases itself, so lines printed afterwards stand alone.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total) : label_(std::move(label)), total_(std::max<int64_t>(total, 1)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Notes that `done` of the steps are over. It draws at most 20 times a second, so call it at every step.
  void update(int64_t done) {
    if (!on_terminal_) return;
    const auto now = Clock::now();
    if (visible_ && now - drawn_ < std::chrono::milliseconds(50)) return;
    const int64_t filled = kWidth * std::clamp<int64_t>(done, 0, total_) / total_;
    std::cerr << '\r' + label_ + " [" + std::string(filled, '#') + std::string(kWidth - filled, '.') + "] " +
                     std::to_string(done) + '/' + std::to_string(total_);
    visible_ = true;
    drawn_ = now;
  }

  /// Erases the bar until the next update, to make room for a line of text.
  void clear() {
    if (std::exchange(visible_, false)) std::cerr << "\r\x1b[K";
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t kWidth = 30;

  std::string label_;
  int64_t total_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  bool visible_ = false;
  Clock::time_point drawn_;
};

}  // namespace examples
