#pragma once

#include "../../cuda_runtime.h"

namespace cub {

/// As in CUB, only lane 0 gets the result.
template <class T>
class WarpReduce {
 public:
  struct TempStorage {};
  explicit WarpReduce(TempStorage& /*storage*/) {}

  template <class Combine>
  T Reduce(T value, Combine combine) {
    const emulation::Lanes<T> lanes = emulation::exchange(value);
    if (emulation::thread_in_block() % emulation::kWarpSize != 0) return emulation::undefined<T>();
    return emulation::combine_all(lanes, 0, emulation::kWarpSize, combine);
  }
};

}  // namespace cub
