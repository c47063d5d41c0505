#pragma once

#include "../../cuda_runtime.h"

namespace cub {

/// As in CUB, only thread 0 gets the result, and the storage needs a barrier before its next use.
template <class T, int kThreads>
class BlockReduce {
 public:
  struct TempStorage {
    T values[kThreads];
  };
  explicit BlockReduce(TempStorage& storage) : values_(storage.values) {
    if (blockDim.x != kThreads || blockDim.y * blockDim.z != 1)
      emulation::violation("BlockReduce of another block size");
  }

  template <class Combine>
  T Reduce(T value, Combine combine) {
    values_[threadIdx.x] = value;
    __syncthreads();
    return threadIdx.x == 0 ? emulation::combine_all(values_, 0, kThreads, combine) : emulation::undefined<T>();
  }

 private:
  T* values_;
};

}  // namespace cub
