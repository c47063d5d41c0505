#pragma once

// Stands in for the toolkit's header, with only what reel uses, so that the kernel sources compile as host C++.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "../threads.hpp"

#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks take turns on the launching thread.
#define __shared__ thread_local
// Written after the type, it spares each thread a copy of the parameter.
#define __grid_constant__ &  // NOLINT(bugprone-macro-parentheses)

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorStubLibrary,
  cudaErrorInsufficientDriver,
  cudaErrorInvalidDeviceFunction,
  cudaErrorNoDevice,
  cudaErrorInvalidDevice,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidResourceHandle,
  cudaErrorIllegalState,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureInvalidated,
  cudaErrorCapturedEvent,
  cudaErrorStreamCaptureWrongThread,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed
};
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
inline constexpr unsigned cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2, cudaEnableDefault = 0;

struct cudaFuncAttributes {};
using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = struct EmulatedGraph*;
using cudaGraphExec_t = struct EmulatedExecutable*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version, uint64_t flags);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)());
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaMalloc(void** data, std::size_t bytes);
cudaError_t cudaMallocHost(void** data, std::size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream);

template <class T>
cudaError_t cudaMalloc(T** data, std::size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(data), bytes);
}
template <class T>
cudaError_t cudaMallocHost(T** data, std::size_t bytes) {
  return cudaMallocHost(reinterpret_cast<void**>(data), bytes);
}

namespace emulation {

cudaError_t allow_shared_bytes(const void* kernel, std::size_t bytes);
// A graph keeps a copy of the function object of these two, so it must hold its arguments by value.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, Task thread);
/// Runs a library's work as one launch, with device memory open.
cudaError_t launch_library(cudaStream_t stream, Task work);
bool is_device_memory(const void* data);

}  // namespace emulation

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute /*attribute*/, int bytes) {
  return emulation::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}

template <class... Parameters, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), const Args&... args) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some are pointers.
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters have 4 KiB");
  static_assert((std::is_trivially_copyable_v<std::decay_t<Parameters>> && ...), "parameters are copied as bytes");
  const auto run = [&](const std::decay_t<Parameters>&... copies) {
    return emulation::launch(*config, reinterpret_cast<const void*>(kernel),
                             [kernel, copies...] { kernel(copies...); });
  };
  return run(args...);
}

// Threads switch only at barriers, so every access is atomic.
inline void __threadfence() {}
inline void __syncthreads(int line = __builtin_LINE()) { emulation::wait_for_block(line); }
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  static int votes[emulation::kMostThreads];
  votes[emulation::thread_in_block()] = predicate;
  __syncthreads(line);
  static int result;
  if (emulation::thread_in_block() == 0) {
    result = 0;
    for (unsigned thread = 0; thread < blockDim.x * blockDim.y * blockDim.z; ++thread) result |= votes[thread];
  }
  __syncthreads(line);
  return result;
}
inline void __syncwarp(unsigned mask = ~0U) { emulation::exchange(0, mask); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(uint64_t{a} * b >> 32); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return emulation::exchange(value, mask)[lane % 32];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return emulation::exchange(value, mask)[(emulation::thread_in_block() ^ flip) % 32];
}

// There is none for floats: their sums would depend on the order.
template <class T>
concept AtomicWord = std::is_same_v<T, int> || std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>;

template <AtomicWord T>
T atomicExch(T* word, T value) {
  std::swap(*word, value);
  return value;
}
template <AtomicWord T>
T atomicAdd(T* word, T value) {
  return atomicExch<T>(word, *word + value);
}
template <AtomicWord T>
T atomicMax(T* word, T value) {
  return atomicExch(word, std::max(*word, value));
}
template <AtomicWord T>
T atomicCAS(T* word, T expected, T value) {
  return atomicExch(word, *word == expected ? value : *word);
}
inline unsigned atomicInc(unsigned* word, unsigned last) { return atomicExch(word, *word >= last ? 0 : *word + 1); }
