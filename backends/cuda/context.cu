// Opens a GPU, and reports what goes wrong on it.

#include <cstdio>
#include <memory>

#include "context.hpp"
#include "entry.hpp"
#include "graph.hpp"

namespace reel::detail::gpu {
namespace {

constexpr int kMostDevices = 64;

std::mutex opening;
Context* contexts[kMostDevices];
std::atomic<Fault::Word> checked_calls{0};

thread_local int active = 0;
thread_local Failure failure{"", 0, 0, 0};
thread_local char message[400];

template <class... Args>
[[noreturn]] void fail_with(const char* format, Args... args) {
  std::snprintf(message, sizeof message, format, args...);
  failure = {message, 0, 0, 0};
  throw Status::device_error;
}

/// The current device is a context of the driver, which all copies of the runtime in a process share. Restoring it with
/// cudaSetDevice would start a context on GPU 0 for a thread that had none.
struct Driver {
  int (*get_context)(void** context);
  int (*set_context)(void* context);
} driver;

template <class Function>
void find_in_driver(const char* name, Function*& function) {
  if (function) return;
  void** address = reinterpret_cast<void**>(&function);
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, address, 12000, cudaEnableDefault), name);
#else
  check(cudaGetDriverEntryPoint(name, address, cudaEnableDefault), name);
#endif
  if (!function) fail(name, "the driver lacks it");
}

/// Stands for all kernels, since they are compiled for the same GPUs.
__global__ void probe() {}

void require_device(int index) {
  int driver = 0, count = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (driver == 0 || error == cudaErrorStubLibrary) fail_with("%s", "no NVIDIA driver is installed");
  if (error == cudaErrorInsufficientDriver) {
    fail_with("the NVIDIA driver is for CUDA %d.%d, and reel was built with CUDA %d. Update the driver.", driver / 1000,
              driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (error == cudaErrorNoDevice) fail_with("%s", "the NVIDIA driver finds no GPU");
  check(error, "cudaGetDeviceCount");
  if (index >= count || index >= kMostDevices) fail_with("the NVIDIA driver finds only %d GPU(s)", count);
}

void require_kernels(int index) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, probe);
  if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction) {
    return check(error, "loading the kernels");
  }
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index), "cudaDeviceGetAttribute");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index), "cudaDeviceGetAttribute");
  fail_with("reel has no kernels for this GPU. Build it with -Dgpu_architectures=%d%d.", major, minor);
}

Context* open(const OpenRequest& request) {
  find_in_driver("cuCtxGetCurrent", driver.get_context);
  find_in_driver("cuCtxSetCurrent", driver.set_context);
  struct Restore {
    void* previous = nullptr;
    ~Restore() { driver.set_context(previous); }
  } restore;
  driver.get_context(&restore.previous);
  check(cudaSetDevice(request.index), "cudaSetDevice");
  require_kernels(request.index);
  auto made = std::make_unique<Context>();
  driver.get_context(&made->driver_context);
  made->table = kernel_table();
  made->table.cuda_index = request.index;
  made->blas.tf32 = request.tf32;
  check(cudaStreamCreateWithFlags(&made->stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  check(cudaMalloc(&made->state, sizeof(DeviceState)), "cudaMalloc");
  check(cudaMemsetAsync(made->state, 0, sizeof(DeviceState), made->stream), "cudaMemsetAsync");
  check(cudaMallocHost(&made->inbox.fault, sizeof(Fault)), "cudaMallocHost");
  check(cudaMallocHost(&made->inbox.bytes, Inbox::kBytes), "cudaMallocHost");
  check(cudaMallocHost(&made->staging.slabs, Staging::kSlabs * Staging::kSlabBytes), "cudaMallocHost");
  for (cudaEvent_t& event : made->staging.drained) {
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  return made.release();
}

}  // namespace

void fail(const char* call, const char* reason) { fail_with("%s: %s", call, reason); }

void check(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  (void)cudaGetLastError();  // Else CUB would take it for its own.
  if (error == cudaErrorMemoryAllocation) throw Status::out_of_memory;
  fail(call, cudaGetErrorString(error));
}

const Failure& last_failure() { return failure; }
void activate(int index) { active = index; }
Context& context() { return *contexts[active]; }
Fault* fault_record() { return &context().state->fault; }
unsigned* finished_blocks() { return &context().state->finished_blocks; }

DeviceGuard::DeviceGuard() {
  void* const wanted = context().driver_context;
  driver.get_context(&previous_);
  switched_ = previous_ != wanted;
  if (switched_ && driver.set_context(wanted) != 0) fail("cuCtxSetCurrent", "the GPU's context is gone");
}

DeviceGuard::~DeviceGuard() {
  if (switched_) driver.set_context(previous_);
}

IndexCheck::IndexCheck(const char* op, int64_t limit)
    : fault_(fault_record()), call_(++checked_calls | (capturing() ? Fault::kCaptured : 0)), op_(op), limit_(limit) {
  note_index_check();
}

void fail_with_bad_index(const Failure& details) {
  failure = details;
  throw Status::bad_index;
}

extern "C" __attribute__((visibility("default"))) const Backend* reel_cuda_open_v1(const OpenRequest& request,
                                                                                   const char** problem) {
  try {
    if (request.table_bytes != sizeof(Backend)) fail_with("%s", "its library is from another build of reel");
    const std::lock_guard lock(opening);
    require_device(request.index);
    if (!contexts[request.index]) contexts[request.index] = open(request);
    return &contexts[request.index]->table;
  } catch (Status status) {
    *problem = status == Status::out_of_memory ? "out of memory" : message;
  } catch (const std::bad_alloc&) {
    *problem = "out of memory";
  }
  return nullptr;
}

}  // namespace reel::detail::gpu
