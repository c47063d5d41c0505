#pragma once

#include <cstdint>

#include "calls.hpp"
#include "calls/attention.hpp"
#include "calls/chain.hpp"
#include "calls/norms.hpp"
#include "calls/recurrence.hpp"
#include "calls/windows.hpp"

namespace reel::detail::backend {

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

  /// Makes a graph of the kernels that `body` calls on this thread, and runs none of them. The graph owns their scratch
  /// memory. `body` calls only kernels, and may be called more than once.
  Status (*capture)(Status (*body)(const void* context), const void* context, void** graph) = nullptr;
  /// Queues all of a graph's kernels with one launch.
  Status (*launch_graph)(void* graph) = nullptr;
  void (*release_graph)(void* graph) = nullptr;

  Kernel<MapCall> map;
  Kernel<ChainCall> chain = nullptr;  ///< Only the CPU has it.
  Kernel<ReduceCall> reduce;
  Kernel<ScanCall> scan;
  Kernel<TopkCall> topk;
  Kernel<SearchCall> search;
  Kernel<NonzeroCall> nonzero;
  Kernel<IndexCall> gather;
  Kernel<IndexCall> scatter;
  Kernel<IotaCall> iota;
  Kernel<RandomCall> random;
  Kernel<DropoutCall> dropout;
  Kernel<MatmulCall> matmul;
  Kernel<SoftmaxCall> softmax;
  Kernel<SoftmaxCall> softmax_backward;
  Kernel<ClassLossCall> class_loss;
  Kernel<ClassLossCall> class_loss_backward;
  Kernel<StepCall> step;
  Kernel<ConfusionCall> confusion;
  Kernel<ConvolutionCall> convolve;             ///< Writes y.
  Kernel<ConvolutionCall> convolve_transposed;  ///< Writes x.
  Kernel<ConvolutionCall> convolve_to_weight;
  Kernel<PoolCall> pool;
  Kernel<PoolCall> unpool;
  Kernel<BatchNormCall> batch_norm;  ///< The backward pass if there is a `grad`.
  Kernel<RowNormCall> row_norm;
  Kernel<RowNormCall> row_norm_backward;
  Kernel<AttentionCall> attention;
  Kernel<AttentionCall> attention_backward;
  Kernel<RecurrenceCall> recurrence;
  Kernel<RecurrenceCall> recurrence_backward;
};

}  // namespace reel::detail::backend
