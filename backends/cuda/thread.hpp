#pragma once

// What a kernel's thread works with: its number, wide accesses, quick division and shared memory.

#include "../scalar.hpp"
#include "runtime.hpp"

#define REEL_DEVICE __device__ __forceinline__
#define REEL_KERNEL __global__ __launch_bounds__(::reel::detail::gpu::kBlock)

// A loop that is unrolled, so that the arrays that it indexes stay in registers.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the index.
#define REEL_EACH_OF(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

namespace reel::detail::gpu {

REEL_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// Elements in 16 bytes.
template <class T>
inline constexpr int kPackSize = 16 / sizeof(T);

/// Neighbours that one instruction loads or stores. Their address must be a multiple of their size.
template <class T, int kSize = kPackSize<T>>
struct alignas(kSize == 1 ? alignof(T) : sizeof(T) * kSize) Pack {
  T at[kSize];

  static REEL_DEVICE Pack load(const T* first) { return *reinterpret_cast<const Pack*>(first); }
  REEL_DEVICE void store(T* first) const { *reinterpret_cast<Pack*>(first) = *this; }

  /// The same for any address, with only `count` elements left in the array.
  static REEL_DEVICE Pack load_up_to(const T* first, int64_t count) {
    if (is_whole(first, count)) return load(first);
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i < count) pack.at[i] = first[i];
    }
    return pack;
  }
  REEL_DEVICE void store_up_to(T* first, int64_t count) const {
    if (is_whole(first, count)) return store(first);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i < count) first[i] = at[i];
    }
  }

 private:
  static REEL_DEVICE bool is_whole(const T* first, int64_t count) {
    return count >= kSize && reinterpret_cast<uintptr_t>(first) % sizeof(Pack) == 0;
  }
};

/// Divides numbers below 2^31 by a multiplication (Granlund and Montgomery, 1994), and larger ones the slow way.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : divisor_(divisor), factor_(0), shift_(0) {
    if (divisor > INT32_MAX) return;
    while (int64_t{1} << shift_ < divisor) ++shift_;
    factor_ = static_cast<uint32_t>((((int64_t{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  template <class Index>
  struct Split {
    Index quotient, remainder;
  };
  using Result = Split<int64_t>;

  /// With a 32-bit Index, the divisor must fit it too.
  template <class Index>
  REEL_DEVICE Split<Index> divide(Index n) const {
    const auto low = static_cast<uint32_t>(n);
    const auto divisor = static_cast<Index>(divisor_);
    const bool wide = sizeof(Index) > 4 && (n | divisor) > INT32_MAX;
    const Index quotient = wide ? n / divisor : static_cast<Index>((__umulhi(low, factor_) + low) >> shift_);
    return {quotient, n - quotient * divisor};
  }

 private:
  int64_t divisor_;
  uint32_t factor_, shift_;
};

extern __shared__ uint4 dynamic_shared_memory[];

/// The block's Grid::shared_bytes, aligned to 16 and not initialised.
template <class T>
REEL_DEVICE T* shared_memory() {
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

/// An element of any dtype, converted.
template <class T>
REEL_DEVICE T load_as(const void* data, DType dtype, int64_t offset) {
  switch (dtype) {
    case DType::f32: return convert<T>(static_cast<const float*>(data)[offset]);
    case DType::f64: return convert<T>(static_cast<const double*>(data)[offset]);
    case DType::i32: return convert<T>(static_cast<const int32_t*>(data)[offset]);
    case DType::i64: return convert<T>(static_cast<const int64_t*>(data)[offset]);
    default: return convert<T>(static_cast<const uint8_t*>(data)[offset]);
  }
}

/// The call with the seed and the stream that count: those in its `live` memory, if it has any.
template <class Call>
REEL_DEVICE Call with_live_stream(Call call) {
  if (call.live) {
    call.seed = call.live[0];
    call.stream = call.live[1];
  }
  return call;
}

}  // namespace reel::detail::gpu
