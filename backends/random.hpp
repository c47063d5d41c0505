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

REEL_INLINE RandomBlock philox(uint64_t seed, uint64_t stream, uint64_t block) {
  auto a = static_cast<uint32_t>(block), b = static_cast<uint32_t>(block >> 32);
  auto c = static_cast<uint32_t>(stream), d = static_cast<uint32_t>(stream >> 32);
  auto key_low = static_cast<uint32_t>(seed), key_high = static_cast<uint32_t>(seed >> 32);
  REEL_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * a, second = uint64_t{0xCD9E8D57} * c;
    a = static_cast<uint32_t>(second >> 32) ^ b ^ key_low;
    b = static_cast<uint32_t>(second);
    c = static_cast<uint32_t>(first >> 32) ^ d ^ key_high;
    d = static_cast<uint32_t>(first);
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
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
