// What only the emulation can show: the calls that the back end makes, machines that lack something, and that the
// emulation itself notices mistakes. These need the allocator's cache.

#include <sys/wait.h>
#include <unistd.h>

#include "../../support/checks.hpp"
#include "emulation/machine.hpp"
#include "planted.hpp"

namespace test {
namespace {

using emulation::Counts;
using emulation::machine;

Counts calls_of(const std::function<void()>& action) {
  machine.counts = {};
  action();
  return machine.counts;
}

/// What `action` writes to stderr in a process of its own, if it ends that process.
std::string last_words(const std::function<void()>& action) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  if (fork() == 0) {
    dup2(ends[1], STDERR_FILENO);
    ::close(STDOUT_FILENO);
    action();
    _exit(0);
  }
  ::close(ends[1]);
  std::string words = "died: ";
  for (char c = 0; read(ends[0], &c, 1) == 1;) words += c;
  ::close(ends[0]);
  int status = 0;
  wait(&status);
  return status == 0 ? "" : words;
}

TEST_SUITE_BEGIN("emulated");

TEST_CASE("a training step neither waits nor allocates, and has few launches") {
  nn::Sequential net{nn::Linear(64, 32), nn::ReLU(), nn::Linear(32, 10)};
  net.to(device());
  optim::Adam optimizer(net.parameters());
  const Tensor x = randn({16, 64}), y = randint(10, {16});
  const auto step = [&] {
    optimizer.zero_grad();
    nn::cross_entropy(net(x.to(device())), y.to(device())).backward();
    optimizer.step();
  };
  step();
  step();
  const Counts calls = calls_of(step);
  CHECK(calls.synchronisations == 0);
  CHECK(calls.downloads == 0);
  CHECK(calls.allocations == 0);
  // Forward: two biases, two products, ReLU and the loss. Backward: its seed, the loss, three products that are each
  // mended, two biases and ReLU. Then Adam.
  CHECK(calls.launches == 18);
}

TEST_CASE("an optimizer has one launch for all its parameters") {
  Tensors parameters;
  parameters.reserve(100);
  for (int i = 0; i < 100; ++i) parameters.push_back(ones({5}, here({}, true)));
  optim::SGD optimizer(parameters);
  cat(parameters, 0).sum().backward();
  const Counts calls = calls_of([&] { optimizer.step(); });
  CHECK(calls.launches == 1);
  CHECK(calls.synchronisations == 0);
}

TEST_CASE("running out of memory frees the cache, retries, and then throws") {
  empty_cache();
  const int64_t others = machine.free_bytes - (1 << 20);
  machine.free_bytes -= others;
  (void)zeros({600 << 10}, here(DType::u8));
  const Tensor kept = ones({800 << 10}, here(DType::u8));
  CHECK_ERROR(zeros({600 << 10}, here(DType::u8)), "out of memory on cuda:0");
  CHECK(kept.sum().item<int64_t>() == 800 << 10);
  machine.free_bytes += others;
}

TEST_CASE("a kernel or a product with no room for its code frees the cache, retries, and then throws") {
  const Tensor x = ones({2, 2}, here());
  for (const auto& f : {+[](const Tensor& a) { return a + a; }, +[](const Tensor& a) { return matmul(a, a); }}) {
    (void)f(x);
    (void)zeros({1 << 20}, here(DType::u8));
    machine.bytes_to_load_code = machine.free_bytes + 1;
    CHECK(equal(f(x), {{2, 2}, {2, 2}}));
    machine.bytes_to_load_code = INT64_MAX;
    CHECK_THROWS_WITH(f(x), "out of memory on cuda:0");
    machine.bytes_to_load_code = 0;
  }
}

TEST_CASE("reading a value waits once") {
  const Tensor x = ones({3}, here());
  CHECK(calls_of([&] { (void)x[0].item(); }).synchronisations == 1);
}

TEST_CASE("the program's current GPU stays as it was") {
  for (const int chosen : {-1, 0, 1}) {
    emulation::current_device = chosen;
    for (const int used : {0, 1}) CHECK(equal(ones({2}, {.device = Device::cuda(used)}).sum(), 2));
    CHECK(emulation::current_device == chosen);
  }
}

TEST_CASE("products use TF32 only on request") {
  const Tensor x = ones({2, 2}, here());
  const auto tf32_products = [](const Tensor& a) { return calls_of([&] { (void)matmul(a, a); }).tf32_products; };
  CHECK(tf32_products(x) == 0);
  set_tf32(true);
  CHECK(tf32_products(x) == 1);
  CHECK(tf32_products(x.to(DType::f64)) == 0);
  set_tf32(false);
  CHECK(tf32_products(x) == 0);
}

TEST_CASE("each GPU has its own stream and its own errors") {
  const Tensor first = make({{1., 2.}}), second = first.to(Device::cuda(1));
  (void)nn::cross_entropy(second, make({5}).to(Device::cuda(1)));
  CHECK(equal(matmul(first, first.transpose(0, 1)), {{5.}}));
  CHECK_ERROR(0, "index 5");
  CHECK(equal(matmul(second, second.transpose(0, 1)), {{5.}}));
  CHECK_ERROR(first + second, "cuda:0 and on cuda:1");
}

TEST_CASE("asking for a GPU says what is missing") {
  const emulation::Machine working = machine;
  const auto ask = [] { return zeros({1}, {.device = Device::cuda(2)}); };
  CHECK_ERROR(ask(), "cuda:2 is not available: the NVIDIA driver finds only 2 GPU(s)");
  machine.gpus = 3;
  machine.has_kernel_image = false;
  CHECK_ERROR(ask(), "-Dgpu_architectures=89");
  machine.gpus = 0;
  CHECK_ERROR(ask(), "finds no GPU");
  machine.driver_version = 12040;
  CHECK_ERROR(ask(), "the NVIDIA driver is for CUDA 12.4");
  machine.driver_version = 0;
  CHECK_ERROR(ask(), "no NVIDIA driver is installed");
  machine = working;
}

TEST_CASE("the host cannot read device memory") {
  const Tensor x = ones({4}, here());
  CHECK(last_words([&] { (void)*x.array().data<volatile float>(); }).starts_with("died"));
}

TEST_CASE("a planted missing barrier gives a wrong result, whichever thread writes") {
  for (const int writer : {0, 100, 255}) {
    CHECK(planted::wrong_broadcasts(writer, true) == 0);
    CHECK(planted::wrong_broadcasts(writer, false) > 0);
  }
}

TEST_CASE("planted mistakes in a launch are refused or stop the program") {
  CHECK(last_words(planted::wait_in_a_branch).find("different barriers") != std::string::npos);
  CHECK(last_words([] { planted::read_pack_at(4); }).empty());
  CHECK(last_words([] { planted::read_pack_at(1); }).starts_with("died"));
  CHECK(planted::accepts_launch(65535, 1, 0));
  CHECK(planted::accepts_launch(1, 1024, 48 << 10));
  CHECK_FALSE(planted::accepts_launch(65536, 1, 0));
  CHECK_FALSE(planted::accepts_launch(1, 1025, 0));
  CHECK_FALSE(planted::accepts_launch(1, 1, (48 << 10) + 1));
}

TEST_CASE("a planted wrong index stops the program" * doctest::skip(!planted::has_address_sanitizer())) {
  for (const bool in_shared_memory : {false, true}) {
    CHECK(last_words([&] { planted::write_at(9, in_shared_memory); }).empty());
    CHECK(last_words([&] { planted::write_at(10, in_shared_memory); }).find("AddressSanitizer") != std::string::npos);
  }
}

TEST_SUITE_END;

}  // namespace
}  // namespace test
