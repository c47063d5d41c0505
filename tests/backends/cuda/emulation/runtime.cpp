// The calls of the CUDA runtime. Work is done at once, but a copy to pinned memory arrives only with a synchronisation.

#include <map>
#include <mutex>
#include <vector>

#include "include/cuda_runtime.h"
#include "machine.hpp"
#include "memory.hpp"
#include "streams.hpp"

namespace emulation {

Machine machine;
thread_local int current_device = -1;
std::mutex one_at_a_time;

namespace {

struct Tables {
  std::map<const char*, std::size_t> pinned;
  std::map<const void*, std::size_t> shared_bytes_allowed;
};

Tables& tables() {
  static auto* all = new Tables;
  return *all;
}

bool is_pinned(const void* data, std::size_t bytes) {
  const char* first = static_cast<const char*>(data);
  auto block = tables().pinned.upper_bound(first);
  if (block == tables().pinned.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second;
}

bool fits_limits(dim3 grid, dim3 block) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  return threads >= 1 && threads <= kMostThreads && block.z <= 64 && grid.x >= 1 && grid.x <= INT32_MAX &&
         grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535;
}

cudaError_t on_stream(cudaStream_t stream, Work work) {
  if (!is_usable(stream)) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(one_at_a_time);
  if (stream->capture) return stream->capture->add(std::move(work));
  const DeviceAccess access;
  machine.counts.launches += work.is_launch;
  work.run(*stream);
  return cudaSuccess;
}

/// A copy of a task, which freezes its arguments.
class Frozen {
 public:
  explicit Frozen(Task task)
      : bytes_(std::make_shared<std::max_align_t[]>(task.bytes() / sizeof(std::max_align_t) + 1)),
        task_(task.copied_to(bytes_.get())) {}
  const Task& task() const { return task_; }

 private:
  std::shared_ptr<std::max_align_t[]> bytes_;
  Task task_;
};

}  // namespace

cudaError_t allow_shared_bytes(const void* kernel, std::size_t bytes) {
  if (bytes > kMostSharedBytes) return cudaErrorInvalidValue;
  const std::lock_guard lock(one_at_a_time);
  tables().shared_bytes_allowed[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch_library(cudaStream_t stream, Task work) {
  return on_stream(stream, {true, [frozen = Frozen(work)](EmulatedStream& /*on*/) { frozen.task()(); }});
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, Task thread) {
  if (!fits_limits(config.gridDim, config.blockDim)) return cudaErrorInvalidConfiguration;
  if (machine.free_bytes < machine.bytes_to_load_code) return cudaErrorMemoryAllocation;
  if (config.dynamicSmemBytes > 48 << 10) {
    const std::lock_guard lock(one_at_a_time);
    if (config.dynamicSmemBytes > tables().shared_bytes_allowed[kernel]) return cudaErrorInvalidValue;
  }
  const auto run = [config, frozen = Frozen(thread)](EmulatedStream& /*on*/) {
    // The order changes from launch to launch, with no short period that a loop could fall in step with.
    const bool falling = __builtin_parityll(machine.counts.launches + machine.counts.launches_in_graphs) != 0;
    run_grid(config.gridDim, config.blockDim, config.dynamicSmemBytes, falling, frozen.task());
  };
  return on_stream(config.stream, {true, run});
}

}  // namespace emulation

using namespace emulation;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorIllegalState: return "the operation cannot be performed in the present state";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    case cudaErrorCapturedEvent: return "operation not permitted on an event last recorded in a capturing stream";
    case cudaErrorStreamCaptureWrongThread: return "attempt to terminate a thread-local capture from another thread";
    default: return "the device cannot be used";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine.driver_version < CUDART_VERSION) return cudaErrorInsufficientDriver;
  *count = machine.gpus;
  return machine.gpus == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             uint64_t /*flags*/) {
  static char contexts[64];
  int (*get)(void**) = [](void** context) {
    *context = current_device < 0 ? nullptr : contexts + current_device;
    return 0;
  };
  int (*set)(void*) = [](void* context) {
    current_device = context ? static_cast<int>(static_cast<char*>(context) - contexts) : -1;
    return 0;
  };
  *function = std::strcmp(name, "cuCtxGetCurrent") == 0   ? reinterpret_cast<void*>(get)
              : std::strcmp(name, "cuCtxSetCurrent") == 0 ? reinterpret_cast<void*>(set)
                                                          : nullptr;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= machine.gpus) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 8 : 9;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, void (* /*kernel*/)()) {
  return machine.has_kernel_image ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new EmulatedStream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (stream->capture) violation("a stream is destroyed while it captures");
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(one_at_a_time);
  if (stream->capture) return stream->capture->invalidate(cudaErrorStreamCaptureUnsupported);
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  ++machine.counts.synchronisations;
  for (const auto& [to, bytes] : stream->downloads) std::memcpy(to, bytes.data(), bytes.size());
  stream->downloads.clear();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new EmulatedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(one_at_a_time);
  event->capture = stream->capture;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(one_at_a_time);
  if (event->capture) return event->capture->invalidate(cudaErrorCapturedEvent);
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  ++machine.counts.synchronisations;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  const std::lock_guard lock(one_at_a_time);
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  ++machine.counts.allocations;
  *data = allocate_on_device(bytes);
  return *data ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMallocHost(void** data, std::size_t bytes) {
  const std::lock_guard lock(one_at_a_time);
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  char* block = new char[bytes];
  tables().pinned[block] = bytes;
  *data = block;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const std::lock_guard lock(one_at_a_time);
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  ++machine.counts.synchronisations;
  return free_on_device(data) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice, downloads = kind == cudaMemcpyDeviceToHost;
  if (is_device_memory(to) == downloads || is_device_memory(from) == uploads) return cudaErrorInvalidValue;
  // A graph keeps only the addresses, so it reads the host's memory at each launch.
  const auto copy = [=](EmulatedStream& on) {
    machine.counts.downloads += downloads;
    if (downloads && is_pinned(to, bytes)) {
      const char* first = static_cast<const char*>(from);
      on.downloads.emplace_back(to, std::vector<char>(first, first + bytes));
      return;
    }
    machine.counts.synchronisations += downloads || (uploads && !is_pinned(from, bytes));
    std::memcpy(to, from, bytes);
  };
  return on_stream(stream, {false, copy});
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  if (!is_device_memory(data)) return cudaErrorInvalidValue;
  return on_stream(stream, {false, [=](EmulatedStream& /*on*/) { std::memset(data, value, bytes); }});
}
