#pragma once

// The host's side of a kernel: its GPU, errors, scratch memory and the launch. Inside this library a failure is thrown,
// and `entry` turns it into a status.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <new>

#include "../backend.hpp"

namespace reel::detail::gpu {

using namespace backend;

inline constexpr int kWarp = 32;
/// Threads per block. So many fit on every GPU, however many registers a kernel takes.
inline constexpr int kBlock = 256;
/// About as many threads as a large GPU runs at once. It is no device property, so that results repeat on any card.
inline constexpr int64_t kThreadsToFill = 1 << 17;
/// What a block may have on every default architecture.
inline constexpr std::size_t kMostSharedBytes = 96 << 10;

REEL_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
REEL_INLINE constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/// Throws Status::device_error, with a message that names the `call`.
[[noreturn]] void fail(const char* call, const char* reason);
/// Throws Status::out_of_memory, or fails, unless `error` is cudaSuccess.
void check(cudaError_t error, const char* call);

/// Returns the cached blocks to the driver.
void empty_cache();

/// Makes a `call` that may need device memory of its own, as the first launch of a kernel does for its code. If there
/// is none, it frees the cache and tries once more.
template <class Call>
void check_with_retry(Call call, const char* name) {
  cudaError_t error = call();
  if (error == cudaErrorMemoryAllocation) {
    (void)cudaGetLastError();
    empty_cache();
    error = call();
  }
  check(error, name);
}

/// While it lives, CUDA calls of this thread go to the GPU that the thread has activated. The program's own choice of
/// device, or its lack of one, comes back afterwards.
class DeviceGuard {
 public:
  DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  void* previous_ = nullptr;  ///< The driver's context.
  bool switched_ = false;
};

/// The one stream of the activated GPU. All work goes on it, so memory may be reused as soon as its last use is queued.
/// While this thread captures a graph, it is the stream of that capture.
cudaStream_t stream();

/// `function`, which returns nothing and may throw, as an entry of the kernel table.
template <auto function, class... Args>
Status entry(Args... args) noexcept {
  try {
    const DeviceGuard guard;
    function(args...);
    return Status::ok;
  } catch (Status status) {
    return status;
  } catch (const std::bad_alloc&) {
    return Status::out_of_memory;
  }
}

/// Device memory from the cache, aligned to 256 bytes.
void allocate(int64_t bytes, void** data);
void release(void* data, int64_t bytes);
/// The same for the kernels of one call. If those go into a graph, the memory stays the graph's.
void* take_scratch(int64_t bytes);
void return_scratch(void* data, int64_t bytes);
void fill_with_zeros(void* device, int64_t bytes);

/// Uninitialised device memory for the kernels of one call.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : bytes_(count * int64_t{sizeof(T)}) {
    if (bytes_ > 0) data_ = take_scratch(bytes_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_) return_scratch(data_, bytes_);
  }
  T* data() const { return static_cast<T*>(data_); }

 private:
  void* data_ = nullptr;
  int64_t bytes_;
};

/// A copy in device memory of a list on the host, for the kernels of one call to read. The list may be freed at once.
class DeviceList {
 public:
  DeviceList(const void* host, int64_t bytes);
  template <class T>
  const T* data() const {
    return static_cast<const T*>(data_);
  }

 private:
  Scratch<char> scratch_;
  void* data_;
};

struct Grid {
  int64_t blocks;  ///< gridDim.x.
  int threads = kBlock;
  std::size_t shared_bytes = 0;  ///< For shared_memory().
  int layers = 1;                ///< gridDim.y, at most 65535.
};

/// At least `count` threads.
inline Grid threads_for(int64_t count) { return {ceil_div(count, kBlock)}; }

/// Queues a kernel, unless the grid is empty.
template <class... Parameters, class... Args>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Args&... args) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) fail("launch", "the tensor needs more blocks than a grid has");
  // Past 48 KiB, static variables included, a kernel must ask.
  if (grid.shared_bytes > 40 << 10) {
    check_with_retry(
        [&] { return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes); },
        "launch");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks), grid.layers);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream();
  check_with_retry([&] { return cudaLaunchKernelEx(&config, kernel, args...); }, "launch");
}

/// with_float for host code: nvcc does not let that one, which kernels can call too, take a host lambda.
template <class F>
void on_float(DType dtype, F f) {
  if (!is_float(dtype)) __builtin_trap();
  dtype == DType::f32 ? f(float{}) : f(double{});
}

/// The same for any dtype. A boolean counts as u8.
template <class F>
void on_number(DType dtype, F f) {
  if (is_float(dtype)) return on_float(dtype, f);
  if (dtype == DType::i32) return f(int32_t{});
  dtype == DType::i64 ? f(int64_t{}) : f(uint8_t{});
}

/// Whether 16-byte accesses may start at each pointer.
template <class... T>
REEL_INLINE bool aligned(const T*... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

}  // namespace reel::detail::gpu
