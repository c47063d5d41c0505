// Stream capture and graphs, by the rules that cuda_runtime_api.h gives at cudaStreamBeginCapture and
// cudaThreadExchangeStreamCaptureMode. Every thread is in the default, global mode.

#include <utility>

#include "memory.hpp"
#include "streams.hpp"

struct EmulatedGraph {
  int device;
  std::vector<emulation::Work> nodes;
};
struct EmulatedExecutable {
  EmulatedGraph graph;
};

namespace emulation {
namespace {

std::vector<Capture*>& ongoing() {
  static auto* all = new std::vector<Capture*>;
  return *all;
}

bool is_own(const Capture& capture) { return capture.thread == std::this_thread::get_id(); }

template <class Object>
cudaError_t destroy(Object* object) {
  if (!object) return cudaErrorInvalidValue;
  const std::lock_guard lock(one_at_a_time);
  --machine.graphs;
  delete object;
  return cudaSuccess;
}

}  // namespace

bool breaks_a_capture() {
  bool breaks = false;
  for (Capture* capture : ongoing()) {
    if (is_own(*capture) ? capture->mode != cudaStreamCaptureModeRelaxed
                         : capture->mode == cudaStreamCaptureModeGlobal) {
      capture->valid = false;
      breaks = true;
    }
  }
  return breaks;
}

}  // namespace emulation

using namespace emulation;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (!is_usable(stream)) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(one_at_a_time);
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = std::make_shared<Capture>(Capture{mode});
  ongoing().push_back(stream->capture.get());
  ++machine.counts.captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(one_at_a_time);
  *graph = nullptr;
  if (!stream->capture) return cudaErrorIllegalState;
  if (stream->capture->mode != cudaStreamCaptureModeRelaxed && !is_own(*stream->capture)) {
    return cudaErrorStreamCaptureWrongThread;
  }
  const std::shared_ptr<Capture> ended = std::exchange(stream->capture, nullptr);
  std::erase(ongoing(), ended.get());
  if (!ended->valid) return cudaErrorStreamCaptureInvalidated;
  *graph = new EmulatedGraph{stream->device, std::move(ended->nodes)};
  ++machine.graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  if (!graph || flags != 0) return cudaErrorInvalidValue;
  const std::lock_guard lock(one_at_a_time);
  if (machine.free_bytes < machine.bytes_to_load_code) return cudaErrorMemoryAllocation;
  *executable = new EmulatedExecutable{*graph};
  ++machine.graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (!is_usable(stream)) return cudaErrorInvalidResourceHandle;
  if (!executable || executable->graph.device != stream->device) return cudaErrorInvalidValue;
  const std::lock_guard lock(one_at_a_time);
  if (stream->capture) return stream->capture->invalidate(cudaErrorStreamCaptureUnsupported);
  const DeviceAccess access;
  ++machine.counts.graph_launches;
  for (const Work& node : executable->graph.nodes) {
    machine.counts.launches_in_graphs += node.is_launch;
    node.run(*stream);
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }
