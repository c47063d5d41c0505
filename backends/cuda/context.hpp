#pragma once

// What the library keeps for each GPU. It is never destroyed, since a user's static tensors may outlive it.

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "fault.hpp"

struct cublasContext;

namespace reel::detail::gpu {

/// Released blocks of device memory, by size.
struct BlockCache {
  std::mutex mutex;
  std::unordered_map<int64_t, std::vector<void*>> blocks;
};

/// A ring of pinned host buffers, since a copy from ordinary memory may wait for the stream.
struct Staging {
  static constexpr int kSlabs = 4;
  static constexpr int64_t kSlabBytes = 4 << 20;
  std::mutex mutex;
  char* slabs = nullptr;
  cudaEvent_t drained[kSlabs] = {};  ///< Each follows the last copy out of its slab.
  int slab = 0;
  int64_t used = 0;
};

/// Pinned memory for what the host waits for.
struct Inbox {
  static constexpr int64_t kBytes = 64 << 10;
  std::mutex mutex;
  Fault* fault = nullptr;
  char* bytes = nullptr;
};

struct Blas {
  std::mutex mutex;  ///< The kernels of two products must not interleave, as they share a workspace.
  cublasContext* handle = nullptr;
  void* workspace = nullptr;
  std::unique_ptr<char[]> stack;
  const std::atomic<bool>* tf32 = nullptr;
};

/// They wait here for a call that may use the CUDA runtime.
struct ReleasedGraphs {
  std::mutex mutex;
  std::vector<cudaGraphExec_t> executables;
};

struct DeviceState {
  Fault fault;
  unsigned finished_blocks;
};

struct Context {
  Backend table{};
  void* driver_context = nullptr;
  cudaStream_t stream = nullptr;
  DeviceState* state = nullptr;  ///< In device memory.
  Inbox inbox;
  BlockCache cache;
  Staging staging;
  Blas blas;
  ReleasedGraphs released_graphs;
  std::atomic<bool> has_sorted = false;
};

/// That of the GPU which the calling thread has activated.
Context& context();

void activate(int index);
const Failure& last_failure();
[[noreturn]] void fail_with_bad_index(const Failure& details);
void release_to(BlockCache& cache, void* data, int64_t bytes);
void synchronize();
/// Queues a copy, and does not wait for it. `host` may be freed at once.
void upload(void* device, const void* host, int64_t bytes);
/// The same, also during a capture: the copy is made once, and is no part of the graph.
void queue_upload(void* device, const void* host, int64_t bytes);
void download(void* host, const void* device, int64_t bytes);

/// The entries, for no GPU in particular.
Backend kernel_table();

}  // namespace reel::detail::gpu
