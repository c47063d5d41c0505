#pragma once

// What tests can see and change of the emulated machine.

#include <cstdint>

namespace emulation {

struct Counts {
  int64_t launches = 0;            ///< Kernels, and calls of cuBLAS and of CUB's sort, that ran outside graphs.
  int64_t launches_in_graphs = 0;  ///< Those that ran as part of a graph. A capture adds to neither count.
  int64_t graph_launches = 0;
  int64_t captures = 0;
  int64_t synchronisations = 0;  ///< Calls that may make the host wait, copies of unpinned memory among them.
  int64_t allocations = 0;
  int64_t downloads = 0;
  int64_t tf32_products = 0;
};

struct Machine {
  int driver_version = 13000;  ///< 0 for none.
  int gpus = 2;
  bool has_kernel_image = true;
  int64_t free_bytes = int64_t{12} << 30;
  int64_t bytes_to_load_code = 0;  ///< A kernel or a product fails unless so much is free.
  int64_t graphs = 0;              ///< Those that have not been destroyed, executable or not.
  Counts counts;
};

extern Machine machine;
/// The calling thread's GPU, or -1 if it has chosen none.
extern thread_local int current_device;

}  // namespace emulation
