#pragma once

#include "../backends/backend.hpp"

namespace reel::detail::core {

/// Adds an axis after the call's last. It is dropped if its size is 1, and merged into the last if all operands walk
/// the two evenly, since a kernel is fastest on few, long axes. `stride_of(i)` is the stride of input i.
template <class StrideOf>
void append_axis(backend::MapCall& call, int64_t size, int64_t out_stride, StrideOf stride_of) {
  if (size == 1) return;
  int64_t strides[backend::kMaxMapInputs];
  bool merges = call.rank > 0 && call.out.strides[call.rank - 1] == out_stride * size;
  for (int i = 0; i < call.inputs; ++i) {
    strides[i] = stride_of(i);
    merges = merges && call.in[i].strides[call.rank - 1] == strides[i] * size;
  }
  const int place = merges ? call.rank - 1 : call.rank++;
  call.shape[place] = merges ? call.shape[place] * size : size;
  call.out.strides[place] = out_stride;
  for (int i = 0; i < call.inputs; ++i) call.in[i].strides[place] = strides[i];
}

}  // namespace reel::detail::core
