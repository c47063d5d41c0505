#pragma once

#include <cstdint>

#include "calls.hpp"
#include "image.hpp"
#include "sequence.hpp"

namespace reel::backend {

/// A device's memory and kernels. A kernel may only queue its work, and `synchronize` or `download` then report its
/// bad index. The memory entries are null for the CPU, whose buffers come from tensor/pool.hpp.
struct Backend {
  const char* name;
  int cuda_index;                         ///< -1 for the CPU.
  void (*activate)(int index) = nullptr;  ///< If set, precedes every other call, to say which device is meant.
  const Failure& (*failure)();            ///< The calling thread's latest.

  Status (*allocate)(int64_t bytes, void** data) = nullptr;
  void (*release)(void* data, int64_t bytes) = nullptr;
  Status (*upload)(void* device, const void* host, int64_t bytes) = nullptr;
  Status (*download)(void* host, const void* device, int64_t bytes) = nullptr;
  Status (*synchronize)() = nullptr;
  Status (*empty_cache)() = nullptr;

  Kernel<MapCall> map;
  Kernel<ReduceCall> reduce;
  Kernel<ScanCall> scan;
  Kernel<TopkCall> topk;
  Kernel<SearchCall> search;
  Kernel<IndexCall> gather;
  Kernel<IndexCall> scatter_add;
  Status (*iota)(int64_t* out, int64_t count);  ///< 0, 1, 2, ...
  Kernel<RandomCall> random;
  Kernel<DropoutCall> dropout;
  Kernel<MatmulCall> matmul;
  Kernel<SoftmaxCall> softmax;
  Kernel<SoftmaxCall> softmax_backward;
  Kernel<ClassLossCall> class_loss;
  Kernel<ClassLossCall> class_loss_backward;
  Kernel<StepCall> step;
  Kernel<ConfusionCall> confusion;
  ImageKernels image;
  SequenceKernels sequence;
};

}  // namespace reel::backend
