// Opens a GPU, and reports what goes wrong on it.

#include <cstdio>
#include <memory>

#include "context.hpp"
#include "entry.hpp"

namespace reel::gpu {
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
  check(cudaSetDevice(request.index), "cudaSetDevice");
  require_kernels(request.index);
  auto made = std::make_unique<Context>();
  made->table = kernel_table();
  made->table.cuda_index = request.index;
  made->blas.tf32 = request.tf32;
  check(cudaStreamCreateWithFlags(&made->stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  check(cudaMalloc(&made->state, sizeof(DeviceState)), "cudaMalloc");
  check(cudaMemsetAsync(made->state, 0, sizeof(DeviceState), made->stream), "cudaMemsetAsync");
  check(cudaMallocHost(&made->fault_copy, sizeof(Fault)), "cudaMallocHost");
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
  fail(call, cudaGetErrorString(error));
}

const Failure& last_failure() { return failure; }
void activate(int index) { active = index; }
Context& context() { return *contexts[active]; }
cudaStream_t stream() { return context().stream; }
Fault* fault_record() { return &context().state->fault; }
unsigned* finished_blocks() { return &context().state->finished_blocks; }

void select_device() {
  // The program's own CUDA code may have picked another since the last call.
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  thread_local bool has_context = false;
  if (current != active || !has_context) check(cudaSetDevice(active), "cudaSetDevice");
  has_context = true;
}

IndexCheck::IndexCheck(const char* op, int64_t limit)
    : fault_(fault_record()), call_(++checked_calls), op_(op), limit_(limit) {}

void synchronize() {
  Context& gpu = context();
  const std::lock_guard lock(gpu.fault_mutex);
  check(cudaMemcpyAsync(gpu.fault_copy, fault_record(), sizeof(Fault), cudaMemcpyDeviceToHost, gpu.stream),
        "synchronize");
  check(cudaStreamSynchronize(gpu.stream), "synchronize");
  if (gpu.fault_copy->call == 0) return;
  fill_with_zeros(fault_record(), sizeof(Fault));
  failure = gpu.fault_copy->failure();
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
  } catch (Status) {
    *problem = message;
  } catch (const std::bad_alloc&) {
    *problem = "out of memory";
  }
  return nullptr;
}

}  // namespace reel::gpu
