#include "../../random.hpp"

#include "kernels.hpp"
#include "simd.hpp"

namespace reel::cpu::REEL_TIER {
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

template <class T>
void fill_chunk(const RandomCall& call, int64_t start, int64_t count) {
  constexpr int kPerBlock = kRandomPerBlock<T>;
  T values[kChunk];
  const uint64_t seed = call.seed, stream = call.stream, first = start / kPerBlock;
  const int64_t blocks = ceil_div(count, kPerBlock);
  // Apart, since the compiler can vectorise the first loop but not always the second.
  RandomBlock bits[kChunk / kPerBlock];
  for (int64_t b = 0; b < blocks; ++b) {
    const RandomBlock block = philox(seed, stream, first + b);
    REEL_UNROLL
    for (int i = 0; i < 4; ++i) bits[b].word[i] = block.word[i];
  }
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

}  // namespace

Status random(const RandomCall& call) {
  const auto fill = call.dtype == DType::f32   ? fill_chunk<float>
                    : call.dtype == DType::f64 ? fill_chunk<double>
                                               : fill_chunk<int64_t>;
  parallel_for(ceil_div(call.count, kChunk), parts_for(16 * call.count), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) fill(call, i * kChunk, smaller(kChunk, call.count - i * kChunk));
  });
  return Status::ok;
}

}  // namespace reel::cpu::REEL_TIER
