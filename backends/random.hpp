#pragma once

// Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Block b of a stream gives four f32
// or two 64-bit elements, which are neighbours in the output. Normal elements come in pairs from two uniform ones.

#include <cstdint>

#include "dtype.hpp"

namespace reel::detail::backend {

struct RandomBlock {
  uint32_t word[4];

  REEL_INLINE uint64_t wide(int i) const { return (uint64_t{word[2 * i + 1]} << 32) | word[2 * i]; }

  /// Element i of the block, in [0, 1).
  template <class T>
  REEL_INLINE T uniform(int i) const {
    if constexpr (sizeof(T) == 4) return static_cast<float>(static_cast<int32_t>(word[i] >> 8)) * 0x1p-24F;
    return static_cast<T>(static_cast<int64_t>(wide(i) >> 11)) * T{0x1p-53};
  }

  /// Element i of the block, in [0, range). The bias is below range / 2^64.
  REEL_INLINE int64_t integer(int i, uint64_t range) const {
    return static_cast<int64_t>((static_cast<__uint128_t>(wide(i)) * range) >> 64);
  }
};

template <class T>
inline constexpr int kRandomPerBlock = 16 / sizeof(T);

/// Turns the counter (a, b, c, d) into random bits. Only the low 32 bits of a Word count, and `multiply` gives all 64
/// of a product. So a Word may also be a vector with one block in each 64-bit lane.
template <class Word, class Multiply>
REEL_INLINE void philox_rounds(uint64_t seed, Word& a, Word& b, Word& c, Word& d, Multiply multiply) {
  auto key_low = static_cast<uint32_t>(seed), key_high = static_cast<uint32_t>(seed >> 32);
  REEL_UNROLL
  for (int round = 0; round < 10; ++round) {
    const auto first = multiply(a, 0xD2511F53U), second = multiply(c, 0xCD9E8D57U);
    a = static_cast<Word>(second >> 32) ^ b ^ key_low;
    b = static_cast<Word>(second);
    c = static_cast<Word>(first >> 32) ^ d ^ key_high;
    d = static_cast<Word>(first);
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
}

REEL_INLINE RandomBlock philox(uint64_t seed, uint64_t stream, uint64_t block) {
  auto a = static_cast<uint32_t>(block), b = static_cast<uint32_t>(block >> 32);
  auto c = static_cast<uint32_t>(stream), d = static_cast<uint32_t>(stream >> 32);
  philox_rounds(seed, a, b, c, d, [](uint32_t word, uint64_t factor) REEL_LAMBDA { return word * factor; });
  return {{a, b, c, d}};
}

/// What dropout multiplies the elements that it keeps by.
REEL_INLINE double dropout_gain(double dropout) { return dropout < 1 ? 1 / (1 - dropout) : 0; }

/// Turns two uniform values into two normal ones (Box and Muller).
template <class V>
REEL_INLINE void make_normal(V& first, V& second) {
  const V radius = sqrt(-2 * log(1 - first));
  const V angle = 6.283185307179586 * second;
  first = radius * cos(angle);
  second = radius * sin(angle);
}

}  // namespace reel::detail::backend
