// What only the emulation can show of graphs: the calls and the memory that they take, and that the emulation keeps
// CUDA's rules of stream capture.

#include <thread>

#include "emulation/include/cuda_runtime.h"
#include "emulation/machine.hpp"
#include "graph.hpp"

namespace test {
namespace {

using emulation::machine;

TEST_SUITE_BEGIN("emulated");

TEST_CASE("a compiled step is one graph launch, beside the copies of its arguments and its result") {
  nn::Sequential net{nn::Linear(4, 8), nn::ReLU(), nn::Dropout(), nn::Linear(8, 3)};
  net.to(device());
  optim::Adam optimizer(net.parameters());
  const auto step = compile([](nn::Sequential& model, optim::Adam& adam, const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(model(x), y);
    loss.backward();
    nn::clip_grad_norm_(model.parameters(), 1);
    adam.step();
    return loss;
  });
  const Tensor xs = randn({12, 5, 4}, here()), ys = randint(3, {12, 5}, here());
  Tensors losses;
  for (int i = 0; i < 12; ++i) {
    if (i == 7) machine.counts = {};
    losses.push_back(step(net, optimizer, xs[i], ys[i]));
  }
  CHECK(machine.counts.graph_launches == 5);
  CHECK(machine.counts.captures == 0);
  CHECK(machine.counts.launches == 5 * 3);
}

TEST_CASE("a graph is one launch, and neither it nor a small upload waits or allocates") {
  const Tensor x = ones({2, 2}, here()), square = matmul(x, x);
  machine.counts = {};
  const Graph graph([&] {
    for (int i = 0; i < 3; ++i) run(&Backend::matmul, square_of(x, square));
  });
  CHECK(machine.counts.captures == 1);
  CHECK(machine.counts.launches + machine.counts.launches_in_graphs == 0);
  machine.counts = {};
  for (int i = 1; i <= 10; ++i) {
    const std::vector<float> values(4, static_cast<float>(i));
    run(&Backend::upload, address(x), values.data(), int64_t{16});
    graph.launch();
  }
  CHECK(machine.counts.graph_launches == 10);
  CHECK(machine.counts.launches_in_graphs == 30);
  CHECK(machine.counts.launches == 0);
  CHECK(machine.counts.allocations == 0);
  CHECK(machine.counts.synchronisations <= 1);  // The ring of pinned buffers may move on to its next one.
  CHECK(equal(square, {{200., 200.}, {200., 200.}}));
}

TEST_CASE("a graph's calls share its scratch memory, which returns when it is released or its capture fails") {
  const Tensor x = ones({2, 2}, here()), square = matmul(x, x);
  const Calls products = [&] {
    for (int i = 0; i < 3; ++i) run(&Backend::matmul, square_of(x, square));
  };
  empty_cache();
  const emulation::Machine before = machine;
  {
    const Graph graph(products);
    empty_cache();
    CHECK(before.free_bytes - machine.free_bytes == 32 << 20);
    CHECK(machine.graphs == before.graphs + 1);
  }
  CHECK_ERROR(Graph([&] { products(), machine.bytes_to_load_code = INT64_MAX; }).launch(), "out of memory");
  machine.bytes_to_load_code = 0;
  empty_cache();
  CHECK(machine.free_bytes == before.free_bytes);
  CHECK(machine.graphs == before.graphs);
}

TEST_CASE("a capture that runs out of memory frees the cache and goes on") {
  const Tensor x = ones({2, 2}, here()), square = matmul(x, x) * 0;
  empty_cache();
  (void)core::Array({40 << 20}, DType::u8, table());
  const int64_t others = std::exchange(machine.free_bytes, 0);
  Graph([&] { run(&Backend::matmul, square_of(x, square)); }).launch();
  machine.free_bytes += others;
  CHECK(equal(square, x * 2));
}

TEST_CASE("a graph stays on one GPU") {
  Tensor far = ones({2}, {.device = Device::cuda(1)});
  CHECK_ERROR(Graph([&] { far += far; }), "capture");
  CHECK(equal(far + far, {2., 2.}));
}

/// A stream, and an int in device memory.
struct Bare {
  cudaStream_t stream = nullptr;
  int* word = nullptr;
  cudaGraph_t graph = nullptr;

  Bare() {
    cudaSetDevice(0);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&word, sizeof(int));
    cudaMemsetAsync(word, 0, sizeof(int), stream);
  }
  Bare(const Bare&) = delete;
  Bare& operator=(const Bare&) = delete;
  ~Bare() {
    if (graph) cudaGraphDestroy(graph);
    cudaFree(word);
    cudaStreamDestroy(stream);
  }

  int read() const {
    int value = -1;
    cudaMemcpyAsync(&value, word, sizeof value, cudaMemcpyDeviceToHost, stream);
    return value;
  }
};

void add_to(int* word, int amount) { *word += amount; }

TEST_CASE("an emulated graph freezes arguments, but reads the host's memory at each launch") {
  Bare bare;
  int on_host = 1, amount = 20;
  const cudaLaunchConfig_t config{1, 1, 0, bare.stream};
  REQUIRE(cudaStreamBeginCapture(bare.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(cudaStreamBeginCapture(bare.stream, cudaStreamCaptureModeGlobal) == cudaErrorIllegalState);
  cudaMemcpyAsync(bare.word, &on_host, sizeof on_host, cudaMemcpyHostToDevice, bare.stream);
  cudaLaunchKernelEx(&config, add_to, bare.word, amount);
  std::thread([&] {
    CHECK(cudaStreamEndCapture(bare.stream, &bare.graph) == cudaErrorStreamCaptureWrongThread);
  }).join();
  REQUIRE(cudaStreamEndCapture(bare.stream, &bare.graph) == cudaSuccess);
  CHECK(bare.read() == 0);
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, bare.graph, 0) == cudaSuccess);
  on_host = 3;
  amount *= 2;
  cudaGraphLaunch(executable, bare.stream);
  CHECK(bare.read() == on_host + amount / 2);
  cudaGraphExecDestroy(executable);
}

TEST_CASE("an emulated capture forbids allocations by its mode") {
  for (const auto mode :
       {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed}) {
    for (const bool own_thread : {true, false}) {
      Bare bare;
      void* data = nullptr;
      cudaError_t error = cudaSuccess;
      const auto allocate = [&] { error = cudaMalloc(&data, 8); };
      cudaStreamBeginCapture(bare.stream, mode);
      own_thread ? allocate() : std::thread(allocate).join();
      const bool allowed = own_thread ? mode == cudaStreamCaptureModeRelaxed : mode != cudaStreamCaptureModeGlobal;
      CHECK(error == (allowed ? cudaSuccess : cudaErrorStreamCaptureUnsupported));
      CHECK(cudaStreamEndCapture(bare.stream, &bare.graph) ==
            (allowed ? cudaSuccess : cudaErrorStreamCaptureInvalidated));
      if (data) cudaFree(data);
    }
  }
}

TEST_CASE("waiting for captured work invalidates an emulated capture in any mode") {
  for (const bool by_event : {false, true}) {
    Bare bare;
    cudaEvent_t event = nullptr;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaStreamBeginCapture(bare.stream, cudaStreamCaptureModeRelaxed);
    cudaEventRecord(event, bare.stream);
    if (by_event) CHECK(cudaEventSynchronize(event) == cudaErrorCapturedEvent);
    if (!by_event) CHECK(cudaStreamSynchronize(bare.stream) == cudaErrorStreamCaptureUnsupported);
    CHECK(cudaMemsetAsync(bare.word, 1, sizeof(int), bare.stream) == cudaErrorStreamCaptureInvalidated);
    CHECK(cudaStreamEndCapture(bare.stream, &bare.graph) == cudaErrorStreamCaptureInvalidated);
    CHECK(bare.graph == nullptr);
    CHECK(bare.read() == 0);
  }
}

TEST_SUITE_END;

}  // namespace
}  // namespace test
