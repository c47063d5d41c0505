#pragma once

// Several arrays in one piece of scratch memory.

#include "kernels.hpp"

namespace reel::detail::cpu::REEL_TIER {

REEL_INLINE constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
REEL_INLINE constexpr int64_t round_up(int64_t count, int64_t grain) { return ceil_div(count, grain) * grain; }

/// Cuts arrays from one buffer, each on its own cache lines. Without a buffer it only adds up their sizes.
struct Arena {
  char* memory = nullptr;
  int64_t used = 0;

  template <class T>
  REEL_INLINE T* take(int64_t count) {
    T* array = memory ? reinterpret_cast<T*>(memory + used) : nullptr;
    used += round_up(count * int64_t{sizeof(T)}, 64);
    return array;
  }
};

/// Runs `cut(arena)` once to measure, and again on the calling thread's scratch memory. False if memory is out.
template <class Cut>
REEL_INLINE bool cut_scratch(Cut cut) {
  Arena sizes;
  cut(sizes);
  Arena arena{static_cast<char*>(scratch(sizes.used))};
  cut(arena);
  return arena.memory != nullptr;
}

}  // namespace reel::detail::cpu::REEL_TIER
