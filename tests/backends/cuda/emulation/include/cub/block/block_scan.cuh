#pragma once

#include "../../cuda_runtime.h"

namespace cub {

/// As in CUB, the storage needs a barrier before its next use.
template <class T, int kThreads>
class BlockScan {
 public:
  struct TempStorage {
    T values[kThreads];
  };
  explicit BlockScan(TempStorage& storage) : values_(storage.values) {
    if (blockDim.x != kThreads || blockDim.y * blockDim.z != 1) emulation::violation("BlockScan of another block size");
  }

  /// `aggregate` leaves out `initial`.
  template <class Combine>
  void ExclusiveScan(T input, T& output, T initial, Combine combine, T& aggregate) {
    values_[threadIdx.x] = input;
    __syncthreads();
    for (int i = 1; threadIdx.x == 0 && i < kThreads; ++i) values_[i] = combine(values_[i - 1], values_[i]);
    __syncthreads();
    output = threadIdx.x == 0 ? initial : combine(initial, values_[threadIdx.x - 1]);
    aggregate = values_[kThreads - 1];
  }

 private:
  T* values_;
};

}  // namespace cub
