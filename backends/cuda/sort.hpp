#pragma once

#include "runtime.hpp"

namespace reel::detail::gpu {

/// A key, and the number of the item that it belongs to. A kernel fills `keys` and `items`, and `sort` orders both.
class Pairs {
 public:
  explicit Pairs(int64_t count) : count_(count), keys_(2 * count), items_(2 * count) {}

  uint64_t* keys() const { return keys_.data() + half_ * count_; }
  int64_t* items() const { return items_.data() + half_ * count_; }

  /// By rising key; equals keep their order. No key is above `largest`. It changes where `keys` and `items` point.
  void sort(uint64_t largest);

 private:
  int64_t count_;
  Scratch<uint64_t> keys_;
  Scratch<int64_t> items_;
  int half_ = 0;
};

}  // namespace reel::detail::gpu
