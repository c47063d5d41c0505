#pragma once

// What the calls of the runtime share with those of stream capture.

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "include/cuda_runtime.h"
#include "machine.hpp"

namespace emulation {

/// Guards all of the emulation's state.
extern std::mutex one_at_a_time;

/// One item of a stream or of a graph.
struct Work {
  bool is_launch;  ///< Else it is a copy or a fill.
  std::function<void(EmulatedStream& on)> run;
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Work> nodes = {};
  bool valid = true;

  cudaError_t add(Work work) {
    if (!valid) return cudaErrorStreamCaptureInvalidated;
    nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  /// From now on the capture takes no work, and ends without a graph.
  cudaError_t invalidate(cudaError_t cause) {
    valid = false;
    return cause;
  }
};

/// For a call that CUDA counts as potentially unsafe: an allocation, a free or a wait. Invalidates each capture whose
/// mode forbids this thread such a call, and returns whether there was one.
bool breaks_a_capture();

}  // namespace emulation

struct EmulatedStream {
  int device = emulation::current_device;
  std::vector<std::pair<void*, std::vector<char>>> downloads;
  std::shared_ptr<emulation::Capture> capture;
};

struct EmulatedEvent {
  int device = emulation::current_device;
  std::shared_ptr<emulation::Capture> capture;  ///< In which it was last recorded, if in any.
};

namespace emulation {

/// Work must go to a stream of the current device, and never to the default one.
inline bool is_usable(cudaStream_t stream) { return stream && stream->device == current_device; }

}  // namespace emulation
