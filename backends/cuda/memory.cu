// The caching allocator, and copies to and from the host.

#include <cstdlib>
#include <cstring>

#include "graph.hpp"

namespace reel::detail::gpu {
namespace {

/// With REEL_CUDA_CACHE=0 each tensor is an allocation of its exact size, so that a memory checker sees its bounds.
bool caches() {
  static const bool wanted = [] {
    const char* setting = std::getenv("REEL_CUDA_CACHE");
    return !setting || std::strcmp(setting, "0") != 0;
  }();
  return wanted;
}

/// Sizes step by 512 bytes, and from 8 KiB on by an eighth of each power of two.
int64_t block_size(int64_t bytes) {
  int64_t step = 512;
  while (step < bytes / 16) step *= 2;
  return caches() ? ceil_div(bytes, step) * step : bytes;
}

bool take_cached(int64_t size, void** data) {
  BlockCache& cache = context().cache;
  const std::lock_guard lock(cache.mutex);
  const auto found = cache.blocks.find(size);
  if (found == cache.blocks.end() || found->second.empty()) return false;
  *data = found->second.back();
  found->second.pop_back();
  return true;
}

/// One kernel both reads and clears the record, so that no other thread's kernel can report between the two.
__global__ void take_fault(Fault* record, Fault* on_host) {
  *on_host = *record;
  *record = {};
}

}  // namespace

void allocate(int64_t bytes, void** data) {
  if (!caches() && !capturing()) empty_cache();
  const int64_t size = block_size(bytes);
  if (take_cached(size, data)) return;
  void* block = nullptr;
  check_with_retry([&] { return cudaMalloc(&block, size); }, "cudaMalloc");
  *data = block;
}

// It makes no CUDA call: it could report no failure, and may run after the runtime has shut down.
void release(void* data, int64_t bytes) { release_to(context().cache, data, bytes); }

void release_to(BlockCache& cache, void* data, int64_t bytes) {
  const std::lock_guard lock(cache.mutex);
  cache.blocks[block_size(bytes)].push_back(data);
}

void empty_cache() {
  if (!capturing()) destroy_released_graphs();
  BlockCache& cache = context().cache;
  const std::lock_guard lock(cache.mutex);
  if (cache.blocks.empty()) return;
  check(cudaStreamSynchronize(context().stream), "empty_cache");
  for (auto& [size, blocks] : cache.blocks) {
    for (; !blocks.empty(); blocks.pop_back()) check(cudaFree(blocks.back()), "cudaFree");
  }
  cache.blocks.clear();
}

void upload(void* device, const void* host, int64_t bytes) {
  refuse_capture("upload");
  queue_upload(device, host, bytes);
}

void queue_upload(void* device, const void* host, int64_t bytes) {
  cudaStream_t queue = context().stream;
  Staging& ring = context().staging;
  const std::lock_guard lock(ring.mutex);
  for (int64_t done = 0; done < bytes;) {
    const int64_t piece = smaller(bytes - done, Staging::kSlabBytes);
    if (ring.used + piece > Staging::kSlabBytes) {
      const int next = (ring.slab + 1) % Staging::kSlabs;
      check(cudaEventRecord(ring.drained[ring.slab], queue), "upload");
      check(cudaEventSynchronize(ring.drained[next]), "upload");  // It waits only if the host is a whole ring ahead.
      ring.slab = next;
      ring.used = 0;
    }
    char* staged = ring.slabs + ring.slab * Staging::kSlabBytes + ring.used;
    std::memcpy(staged, static_cast<const char*>(host) + done, piece);
    check(cudaMemcpyAsync(static_cast<char*>(device) + done, staged, piece, cudaMemcpyHostToDevice, queue), "upload");
    ring.used += ceil_div(piece, 256) * 256;
    done += piece;
  }
}

void download(void* host, const void* device, int64_t bytes) {
  refuse_capture("synchronize");
  Inbox& inbox = context().inbox;
  const std::lock_guard lock(inbox.mutex);
  // A copy to ordinary memory waits for the stream by itself, so a short one goes through pinned memory.
  const bool staged = bytes <= Inbox::kBytes;
  launch(take_fault, {1, 1}, fault_record(), inbox.fault);
  if (bytes > 0) {
    check(cudaMemcpyAsync(staged ? inbox.bytes : host, device, bytes, cudaMemcpyDeviceToHost, stream()), "download");
  }
  check(cudaStreamSynchronize(stream()), "synchronize");
  if (inbox.fault->call != 0) fail_with_bad_index(inbox.fault->failure());
  if (staged && bytes > 0) std::memcpy(host, inbox.bytes, bytes);
}

void synchronize() { download(nullptr, nullptr, 0); }

void fill_with_zeros(void* device, int64_t bytes) {
  check(cudaMemsetAsync(device, 0, bytes, stream()), "cudaMemsetAsync");
}

}  // namespace reel::detail::gpu
