// The caching allocator, and copies to and from the host.

#include <cstdlib>
#include <cstring>

#include "context.hpp"

namespace reel::gpu {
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

bool take_new(int64_t size, void** data) {
  void* block = nullptr;
  const cudaError_t error = cudaMalloc(&block, size);
  if (error == cudaErrorMemoryAllocation) {
    (void)cudaGetLastError();
    return false;
  }
  check(error, "cudaMalloc");
  *data = block;
  return true;
}

}  // namespace

void allocate(int64_t bytes, void** data) {
  if (!caches()) empty_cache();
  const int64_t size = block_size(bytes);
  if (take_cached(size, data) || take_new(size, data)) return;
  empty_cache();
  if (!take_new(size, data)) throw Status::out_of_memory;
}

// It makes no CUDA call: it could report no failure, and may run after the runtime has shut down.
void release(void* data, int64_t bytes) {
  BlockCache& cache = context().cache;
  const std::lock_guard lock(cache.mutex);
  cache.blocks[block_size(bytes)].push_back(data);
}

void empty_cache() {
  BlockCache& cache = context().cache;
  const std::lock_guard lock(cache.mutex);
  if (cache.blocks.empty()) return;
  check(cudaStreamSynchronize(stream()), "empty_cache");
  for (auto& [size, blocks] : cache.blocks) {
    for (; !blocks.empty(); blocks.pop_back()) check(cudaFree(blocks.back()), "cudaFree");
  }
  cache.blocks.clear();
}

void upload(void* device, const void* host, int64_t bytes) {
  Staging& ring = context().staging;
  const std::lock_guard lock(ring.mutex);
  for (int64_t done = 0; done < bytes;) {
    const int64_t piece = smaller(bytes - done, Staging::kSlabBytes);
    if (ring.used + piece > Staging::kSlabBytes) {
      const int next = (ring.slab + 1) % Staging::kSlabs;
      check(cudaEventRecord(ring.drained[ring.slab], stream()), "upload");
      check(cudaEventSynchronize(ring.drained[next]), "upload");  // It waits only if the host is a whole ring ahead.
      ring.slab = next;
      ring.used = 0;
    }
    char* staged = ring.slabs + ring.slab * Staging::kSlabBytes + ring.used;
    std::memcpy(staged, static_cast<const char*>(host) + done, piece);
    check(cudaMemcpyAsync(static_cast<char*>(device) + done, staged, piece, cudaMemcpyHostToDevice, stream()),
          "upload");
    ring.used += ceil_div(piece, 256) * 256;
    done += piece;
  }
}

void download(void* host, const void* device, int64_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream()), "download");
  synchronize();
}

void fill_with_zeros(void* device, int64_t bytes) {
  check(cudaMemsetAsync(device, 0, bytes, stream()), "cudaMemsetAsync");
}

}  // namespace reel::gpu
