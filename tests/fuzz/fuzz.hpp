#pragma once

// What the harnesses for scripts/fuzz share. A reader must give a result or a reel::Error, and nothing else.

#include <cstdint>
#include <cstdlib>
#include <reel/reel.hpp>
#include <span>

namespace fuzz {

/// Touches every element, so that a tensor that is larger than its buffer shows.
inline void read_all(const reel::Tensor& x) {
  if (!x.is_contiguous() || std::ssize(x.to_vector<double>()) != x.numel()) std::abort();
}

template <class Read>
int attempt(Read read) {
  try {
    read();
  } catch (const reel::Error& error) {
    if (*error.what() == '\0') std::abort();
  }
  return 0;
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size);
