#include "planted.hpp"

#include <sanitizer/asan_interface.h>

#include "../../../backends/cuda/thread.hpp"

#pragma weak __asan_poison_memory_region

namespace test::planted {
namespace {

using namespace reel::detail::gpu;

template <class Kernel, class... Args>
bool run(Kernel kernel, dim3 grid, int threads, std::size_t shared_bytes, Args... args) {
  static cudaStream_t own = nullptr;
  cudaSetDevice(0);
  if (!own) cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
  const cudaLaunchConfig_t config{grid, dim3(threads), shared_bytes, own};
  return cudaLaunchKernelEx(&config, kernel, args...) == cudaSuccess;
}

float* ten_floats() {
  float* data = nullptr;
  cudaMalloc(&data, 10 * sizeof(float));
  return data;
}

// The emulation lets a kernel reach the host's memory, which makes `wrong` easy to read.
void broadcast(unsigned writer, bool with_barrier, int* wrong) {
  if (threadIdx.x == writer) *shared_memory<int>() = 7;
  if (with_barrier) __syncthreads();
  *wrong += *shared_memory<int>() != 7;
}

void split_barrier() {
  if (threadIdx.x < kWarp) __syncthreads();
  __syncthreads();
}

void copy_pack(float* data, int index) { Pack<float>::load(data + index).store(data); }
void write_one(float* data, int index) { (data ? data : shared_memory<float>())[index] = 1; }
void do_nothing() {}

}  // namespace

bool has_address_sanitizer() { return &__asan_poison_memory_region != nullptr; }

int wrong_broadcasts(int writer, bool with_barrier) {
  int wrong = 0;
  for (int launch = 0; launch < 3; ++launch) run(broadcast, 1, kBlock, sizeof(int), writer, with_barrier, &wrong);
  return wrong;
}

void wait_in_a_branch() { run(split_barrier, 1, kBlock, 0); }
void read_pack_at(int index) { run(copy_pack, 1, 1, 0, ten_floats(), index); }

void write_at(int index, bool in_shared_memory) {
  run(write_one, 1, 1, 10 * sizeof(float), in_shared_memory ? nullptr : ten_floats(), index);
}

bool accepts_launch(int grid_y, int threads, int shared_bytes) {
  return run(do_nothing, dim3(1, grid_y), threads, shared_bytes);
}

}  // namespace test::planted
