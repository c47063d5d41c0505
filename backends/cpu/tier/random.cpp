#include "../../random.hpp"

#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

constexpr int64_t kChunk = 256;

template <class T>
void make_chunk_normal(T* values, int64_t count) {
  using V = Vec<T>;
  T first[kChunk / 2], second[kChunk / 2];
  const int64_t pairs = ceil_div(count, 2);
  for (int64_t i = 0; i < pairs; ++i) first[i] = values[2 * i], second[i] = values[2 * i + 1];
  for (int64_t i = 0; i < pairs; i += V::kWidth) {
    const int64_t lanes = smaller(V::kWidth, pairs - i);
    V a = V::load(first + i, lanes), b = V::load(second + i, lanes);
    make_normal(a, b);
    a.store(first + i);
    b.store(second + i);
  }
  for (int64_t i = 0; i < pairs; ++i) values[2 * i] = first[i], values[2 * i + 1] = second[i];
}

constexpr int kBlocksPerVector = Vec<double>::kWidth;
using Words [[gnu::vector_size(8 * kBlocksPerVector)]] = uint64_t;

/// The low half of each lane times `factor`. Compilers do not find the one instruction that x86 has for it.
REEL_INLINE Words multiply_low(Words words, uint64_t factor) {
  const Words factors = Words{} + factor;
#if defined(__AVX512F__)
  return reinterpret_cast<Words>(
      _mm512_mul_epu32(reinterpret_cast<__m512i>(words), reinterpret_cast<__m512i>(factors)));
#elif defined(__AVX2__)
  return reinterpret_cast<Words>(
      _mm256_mul_epu32(reinterpret_cast<__m256i>(words), reinterpret_cast<__m256i>(factors)));
#elif defined(__x86_64__)
  return reinterpret_cast<Words>(_mm_mul_epu32(reinterpret_cast<__m128i>(words), reinterpret_cast<__m128i>(factors)));
#else
  return (words & 0xFFFFFFFF) * factors;
#endif
}

/// Writes one block for each lane.
template <int... kLane>
REEL_INLINE void draw_vector(uint64_t seed, uint64_t stream, uint64_t first, RandomBlock* bits,
                             std::integer_sequence<int, kLane...> /*lanes*/) {
  Words a = Words{kLane...} + first, b = a >> 32, c = Words{} + stream, d = c >> 32;
  philox_rounds(seed, a, b, c, d, [](Words words, uint64_t factor) REEL_LAMBDA { return multiply_low(words, factor); });
  const Words ab = (a & 0xFFFFFFFF) | b << 32, cd = (c & 0xFFFFFFFF) | d << 32;
  constexpr int kHalf = kBlocksPerVector / 2;
  const Words early = __builtin_shufflevector(ab, cd, (kLane / 2 + kLane % 2 * kBlocksPerVector)...);
  const Words late = __builtin_shufflevector(ab, cd, (kHalf + kLane / 2 + kLane % 2 * kBlocksPerVector)...);
  __builtin_memcpy(bits, &early, sizeof early);
  __builtin_memcpy(bits + kHalf, &late, sizeof late);
}

/// Rounds `count` up to whole vectors.
REEL_INLINE void draw_blocks(uint64_t seed, uint64_t stream, uint64_t first, int64_t count, RandomBlock* bits) {
  for (int64_t b = 0; b < count; b += kBlocksPerVector)
    draw_vector(seed, stream, first + b, bits + b, std::make_integer_sequence<int, kBlocksPerVector>{});
}

template <class T>
void fill_chunk(const RandomCall& call, int64_t start, int64_t count) {
  constexpr int kPerBlock = kRandomPerBlock<T>;
  T values[kChunk];
  const int64_t blocks = ceil_div(count, kPerBlock);
  RandomBlock bits[kChunk / kPerBlock];
  draw_blocks(call.seed, call.stream, start / kPerBlock, blocks, bits);
  for (int64_t b = 0; b < blocks; ++b) {
    REEL_UNROLL
    for (int i = 0; i < kPerBlock; ++i) {
      if constexpr (std::is_integral_v<T>) {
        values[b * kPerBlock + i] = bits[b].integer(i, call.range);
      } else {
        values[b * kPerBlock + i] = bits[b].template uniform<T>(i);
      }
    }
  }
  if constexpr (!std::is_integral_v<T>) {
    if (call.distribution == Distribution::normal) make_chunk_normal(values, count);
  }
  __builtin_memcpy(static_cast<T*>(call.out) + start, values, count * sizeof(T));
}

template <class T>
void drop_chunk(const DropoutCall& call, int64_t start, int64_t count) {
  using V = Vec<T>;
  RandomBlock bits[kChunk / 4];
  draw_blocks(call.seed, call.stream, start / 4, ceil_div(count, 4), bits);
  T draws[kChunk];
  for (int64_t b = 0; b < ceil_div(count, 4); ++b) {
    REEL_UNROLL
    for (int i = 0; i < 4; ++i) draws[4 * b + i] = bits[b].uniform<float>(i);
  }
  const V probability = static_cast<float>(call.probability), gain = dropout_gain(call.probability);
  const T* x = static_cast<const T*>(call.x) + start;
  T* out = static_cast<T*>(call.out) + start;
  for_vectors<T>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA {
    select(V::load(draws + i, lanes) < probability, 0, V::load(x + i, lanes) * gain).store(out + i, lanes);
  });
}

template <class Call>
Status in_chunks(const Call& call, void (*chunk)(const Call&, int64_t start, int64_t count)) {
  parallel_for(ceil_div(call.count, kChunk), parts_for(16 * call.count), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) chunk(call, i * kChunk, smaller(kChunk, call.count - i * kChunk));
  });
  return Status::ok;
}

}  // namespace

Status random(const RandomCall& call) {
  if (!is_float(call.dtype)) return in_chunks(call, fill_chunk<int64_t>);
  return with_float(call.dtype, [&]<class T>(T) { return in_chunks(call, fill_chunk<T>); });
}

Status dropout(const DropoutCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return in_chunks(call, drop_chunk<T>); });
}

}  // namespace reel::detail::cpu::REEL_TIER
