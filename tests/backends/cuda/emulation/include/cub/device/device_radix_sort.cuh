#pragma once

#include <numeric>

#include "../../cuda_runtime.h"

namespace cub {

template <class T>
struct DoubleBuffer {
  T* d_buffers[2];
  int selector = 0;
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
};

struct DeviceRadixSort {
  /// As in CUB, a null `space` asks for its size, and the result may end up in either buffer.
  template <class Key, class Value>
  static cudaError_t SortPairs(void* space, std::size_t& bytes, DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values,
                               int64_t count, int begin_bit, int end_bit, cudaStream_t stream) {
    constexpr std::size_t kNeeded = 1000;
    if (!space) return bytes = kNeeded, cudaSuccess;
    if (bytes < kNeeded || begin_bit != 0 || end_bit < 1 || end_bit > 64) return cudaErrorInvalidValue;
    const cudaError_t error = emulation::launch_library(stream, [=] {
      DoubleBuffer<Key> own_keys = keys;
      DoubleBuffer<Value> own_values = values;
      std::memset(space, 0xFF, kNeeded);
      for (int bit = 0; bit < end_bit; bit += 8) {
        pass(own_keys, own_values, count, bit, (1 << std::min(8, end_bit - bit)) - 1);
      }
    });
    // The host knows where the result will be without waiting for it.
    const int flips = error == cudaSuccess ? (end_bit + 7) / 8 % 2 : 0;
    keys.selector ^= flips;
    values.selector ^= flips;
    return error;
  }

 private:
  template <class Key, class Value>
  static void pass(DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values, int64_t count, int bit, unsigned mask) {
    const Key* old_keys = keys.d_buffers[keys.selector];
    const Value* old_values = values.d_buffers[values.selector];
    Key* new_keys = keys.d_buffers[keys.selector ^= 1];
    Value* new_values = values.d_buffers[values.selector ^= 1];
    int64_t places[257] = {};
    for (int64_t i = 0; i < count; ++i) ++places[(old_keys[i] >> bit & mask) + 1];
    std::partial_sum(places, places + 257, places);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = places[old_keys[i] >> bit & mask]++;
      new_keys[place] = old_keys[i];
      new_values[place] = old_values[i];
    }
  }
};

}  // namespace cub
