#pragma once

#include <cstdint>

#include "calls.hpp"

namespace reel::backend {

enum class [[nodiscard]] Status : uint8_t { ok, out_of_memory, bad_index, device_error };

/// The details of a status other than ok.
struct Failure {
  const char* what;  ///< For bad_index the op's name, else a description.
  int64_t value, position, limit;
};

template <class Call>
using Kernel = Status (*)(const Call&);

/// A device's memory and kernels. A kernel may only queue its work, and `synchronize` or `download` then report its
/// bad index. The memory entries are null for the CPU, whose buffers come from tensor/pool.hpp.
struct Backend {
  const char* name;
  int cuda_index;                 ///< -1 for the CPU.
  void (*activate)(int index);    ///< If set, precedes every other call, to say which device is meant.
  const Failure& (*failure)();    ///< The calling thread's latest.

  Status (*allocate)(int64_t bytes, void** data);
  void (*release)(void* data, int64_t bytes);
  Status (*upload)(void* device, const void* host, int64_t bytes);
  Status (*download)(void* host, const void* device, int64_t bytes);
  Status (*synchronize)();
  Status (*empty_cache)();

  Kernel<MapCall> map;
  Kernel<ReduceCall> reduce;
  Kernel<ScanCall> scan;
  Kernel<TopkCall> topk;
  Kernel<SearchCall> search;
  Kernel<IndexCall> gather;
  Kernel<IndexCall> scatter_add;
  Status (*iota)(int64_t* out, int64_t count);  ///< 0, 1, 2, ...
  Kernel<RandomCall> random;
  Kernel<MatmulCall> matmul;
  Kernel<SoftmaxCall> softmax;
  Kernel<SoftmaxCall> softmax_backward;
  Kernel<ClassLossCall> class_loss;
  Kernel<ClassLossCall> class_loss_backward;
  Kernel<StepCall> step;
  Kernel<ConfusionCall> confusion;
};

}  // namespace reel::backend
