// Stream capture. A graph is captured on a stream of its own, so that the work of other threads stays out of it. It is
// launched on the GPU's one stream, which orders it with all other work and with the reuse of memory.

#include <utility>

#include "graph.hpp"

namespace reel::detail::gpu {
namespace {

/// Device memory whose address is frozen in a graph's kernels.
struct Block {
  void* data;
  int64_t bytes;
  bool spare;  ///< The kernels captured so far are done with it, so later ones may have it.
};

struct Graph {
  Context& owner = context();
  std::vector<Block> blocks;
  bool checks_indices = false;
  std::mutex launching;  ///< CUDA's graph objects are not thread-safe.
  cudaGraphExec_t executable = nullptr;

  // It makes no CUDA call, since it may run after the runtime has shut down. A launch may still be running, but whoever
  // gets the blocks next queues behind it.
  ~Graph() {
    for (const Block& block : blocks) release_to(owner.cache, block.data, block.bytes);
    if (!executable) return;
    const std::lock_guard lock(owner.released_graphs.mutex);
    owner.released_graphs.executables.push_back(executable);
  }

  void* add_block(int64_t bytes) {
    void* data = nullptr;
    allocate(bytes, &data);
    blocks.push_back({data, bytes, false});
    return data;
  }
};

/// What this thread is capturing, and on which stream.
constinit thread_local Graph* unfinished = nullptr;
constinit thread_local cudaStream_t capture_stream = nullptr;

Graph* graph_being_captured() {
  if (unfinished && &unfinished->owner != &context()) fail("capture", "a graph's kernels must all be on one GPU");
  return unfinished;
}

/// Sends this thread's kernels into a graph. However it ends, the thread's later kernels run as usual.
class Capture {
 public:
  Capture() { check(cudaStreamCreateWithFlags(&capture_stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags"); }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (std::exchange(unfinished, nullptr)) (void)cudaStreamEndCapture(capture_stream, &nodes_);
    if (nodes_) (void)cudaGraphDestroy(nodes_);
    (void)cudaStreamDestroy(std::exchange(capture_stream, nullptr));
    (void)cudaGetLastError();
  }

  // The stricter modes forbid cudaMalloc, since a graph does not repeat it. Here the graph keeps what is allocated.
  void begin(Graph& graph) {
    check(cudaStreamBeginCapture(capture_stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    unfinished = &graph;
  }

  cudaGraphExec_t finish() {
    unfinished = nullptr;
    check(cudaStreamEndCapture(capture_stream, &nodes_), "cudaStreamEndCapture");
    cudaGraphExec_t executable = nullptr;
    check_with_retry([&] { return cudaGraphInstantiateWithFlags(&executable, nodes_, 0); }, "cudaGraphInstantiate");
    return executable;
  }

 private:
  cudaGraph_t nodes_ = nullptr;
};

/// A captured call has the same number in every launch, so its next bad index would be mixed into this one's record.
__global__ void close_fault(Fault* record) {
  if (record->call & Fault::kCaptured) record->call = Fault::kClosed;
}

}  // namespace

void capture(Status (*body)(const void* argument), const void* argument, void** graph) {
  refuse_capture("capture");
  destroy_released_graphs();
  auto made = std::make_unique<Graph>();
  Capture recording;
  recording.begin(*made);
  Status status = Status::ok;
  try {
    status = body(argument);
  } catch (...) {
    fail("capture", "the calls ended in an exception");
  }
  if (status != Status::ok) throw Status{status};
  if (made->checks_indices) launch(close_fault, {1, 1}, fault_record());
  made->executable = recording.finish();
  *graph = made.release();
}

void launch_graph(void* graph) {
  refuse_capture("launch_graph");
  Graph& own = *static_cast<Graph*>(graph);
  if (&own.owner != &context()) fail("launch_graph", "the graph is another GPU's");
  const std::lock_guard lock(own.launching);
  check_with_retry([&] { return cudaGraphLaunch(own.executable, own.owner.stream); }, "cudaGraphLaunch");
}

void release_graph(void* graph) { delete static_cast<Graph*>(graph); }

// The driver lets a launch that is still running finish first.
void destroy_released_graphs() {
  ReleasedGraphs& released = context().released_graphs;
  const std::lock_guard lock(released.mutex);
  while (!released.executables.empty()) {
    cudaGraphExec_t executable = released.executables.back();
    released.executables.pop_back();
    check(cudaGraphExecDestroy(executable), "cudaGraphExecDestroy");
  }
}

bool capturing() { return unfinished != nullptr; }

void refuse_capture(const char* call) {
  if (capturing()) fail(call, "only kernels can be captured in a graph");
}

void note_index_check() {
  if (unfinished) unfinished->checks_indices = true;
}

cudaStream_t stream() { return graph_being_captured() ? capture_stream : context().stream; }

void* take_scratch(int64_t bytes) {
  Graph* graph = graph_being_captured();
  if (!graph) {
    void* data = nullptr;
    allocate(bytes, &data);
    return data;
  }
  Block* best = nullptr;
  for (Block& block : graph->blocks) {
    // A small need must not take a large block, since a large need that follows would then add another.
    const bool fits = block.spare && block.bytes >= bytes && block.bytes / 2 <= bytes;
    if (fits && (!best || block.bytes < best->bytes)) best = &block;
  }
  if (!best) return graph->add_block(bytes);
  best->spare = false;
  return best->data;
}

void return_scratch(void* data, int64_t bytes) {
  if (!unfinished) return release(data, bytes);
  for (Block& block : unfinished->blocks) block.spare |= block.data == data;
}

// A graph's list is uploaded once, now. So it needs a block that no other kernel of the graph has, earlier or later.
DeviceList::DeviceList(const void* host, int64_t bytes) : scratch_(capturing() ? 0 : bytes), data_(scratch_.data()) {
  if (bytes == 0) return;
  if (Graph* graph = graph_being_captured()) data_ = graph->add_block(bytes);
  queue_upload(data_, host, bytes);
}

}  // namespace reel::detail::gpu
