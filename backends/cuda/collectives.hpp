#pragma once

// Reductions over a warp, a block and a grid. Every thread of the group must make the call, and gets the same result.
// The order of combining is fixed, so results repeat. A value is a number, or a plain struct of up to 32 bytes.

#include <cstring>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "thread.hpp"

namespace reel::detail::gpu {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

struct Plus {
  template <class A>
  REEL_DEVICE A operator()(A a, A b) const {
    return a + b;
  }
};

/// The `value` that `lane` holds.
template <class A>
REEL_DEVICE A from_lane(A value, int lane) {
  unsigned words[(sizeof(A) + 3) / 4] = {};
  memcpy(words, &value, sizeof(A));
#pragma unroll
  for (unsigned& word : words) word = __shfl_sync(kWholeWarp, word, lane);
  memcpy(static_cast<void*>(&value), words, sizeof(A));
  return value;
}

template <class A, class Combine = Plus>
REEL_DEVICE A warp_reduce(A value, Combine combine = {}) {
  using Reduce = cub::WarpReduce<A>;
  __shared__ typename Reduce::TempStorage storage[kWarp];
  return from_lane(Reduce(storage[threadIdx.x / kWarp]).Reduce(value, combine), 0);
}

/// For blocks of kBlock threads. It is also a barrier.
template <class A, class Combine = Plus>
REEL_DEVICE A block_reduce(A value, Combine combine = {}) {
  using Reduce = cub::BlockReduce<A, kBlock>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ A result;
  value = Reduce(storage).Reduce(value, combine);
  if (threadIdx.x == 0) result = value;
  __syncthreads();
  value = result;
  __syncthreads();
  return value;
}

/// A counter in device memory, which is 0 between kernels.
unsigned* finished_blocks();

/// Whether this block is the last of a one-layer grid to get here. It may then read, through a volatile pointer, what
/// thread 0 of each block wrote before the call. `finished` is finished_blocks().
REEL_DEVICE bool is_last_block(unsigned* finished) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(finished, gridDim.x - 1) == gridDim.x - 1;  // The last one wraps it around to 0.
    __threadfence();
  }
  __syncthreads();
  return last;
}

}  // namespace reel::detail::gpu
