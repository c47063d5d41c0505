// reel within another program: on small stacks, across fork, beside the program's own threads and floating-point modes,
// and when memory runs out.

#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <future>
#include <thread>

#include "../../tensor/pool.hpp"
#include "../support/op_table.hpp"

namespace test {
namespace {

/// Sanitizers pad the stack, reserve address space, and do not follow the threads of a forked child.
bool is_instrumented() {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
  return true;
#endif
#endif
  return emulated() || !core::pool::keeps_blocks();
}

/// Whether `succeeds` returns true in a forked child, within a minute.
bool in_child(const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(succeeds() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::max<std::size_t>(64 << 10, PTHREAD_STACK_MIN));
  pthread_attr_setguardsize(&attributes, 1 << 20);
  pthread_t thread{};
  const auto run = [](void* f) -> void* { return (*static_cast<std::function<void()>*>(f))(), nullptr; };
  REQUIRE(pthread_create(&thread, &attributes, run, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("every op runs on a stack of 64 KB" * doctest::skip(is_instrumented())) {
  std::size_t ran = 0;
  on_small_stack([&] {
    for (const auto& [name, row] : op_table()) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        Tensors inputs;
        for (const Input& input : row.inputs(dtype == DType::f64 && row.large > 0 ? row.large : row.sizes.back())) {
          const Tensor value = draw(input).to(device());
          inputs.push_back(input.kind == Input::variable ? value.to(dtype).set_requires_grad() : value);
        }
        if (const Tensor result = row.call(inputs); result.requires_grad()) result.sum().backward();
      }
      ++ran;
    }
    CHECK(equal(ones({1 << 20, 9}, here(DType::f64)).sum(0)[0], 1 << 20));
    CHECK(gradcheck([](const Tensor& x) { return softmax(matmul(x, x), 0); }, {randn({4, 4}, here())}));
    const Folder folder;
    nn::Linear net(3, 3);
    optim::Adam optimizer(net.parameters());
    save_checkpoint(folder.path() + "/run", net, optimizer);
    load_checkpoint(folder.path() + "/run", net, optimizer);
    CHECK(data::load_mnist("examples/data/digits").test.size() > 0);
    CHECK(data::parse_csv("a,y\n1.5,p\n").x.numel() == 1);
    CHECK_ERROR(matmul(ones({2}), ones({3})), "do not fit");
  });
  CHECK(ran == op_table().size());
}

TEST_CASE("a child can use reel, though another thread was inside it at the fork" *
          doctest::skip(is_instrumented() || device().is_cuda())) {
  const auto work = [] {
    const Threads three(3);
    return (matmul(rand({200, 200}) * 0 + 1, ones({200, 200})) == 200).all().item<bool>();
  };
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) (void)rand({1}), (void)zeros({20000}), work();
  });
  for (int i = 0; i < 30; ++i) CHECK(in_child(work));
  stop = true;
  busy.join();
}

TEST_CASE("kernel threads follow the caller's floating-point mode" * doctest::skip(device().is_cuda())) {
  const Threads three(3);
  const Tensor x = ones({1 << 20}), nearest = x / 3;
  for (int i = 0; i < 10; ++i) {
    std::fesetround(FE_DOWNWARD);
    const Tensor lower = x / 3;
    std::fesetround(FE_TONEAREST);
    CHECK((lower < nearest).all().item<bool>());
  }
}

TEST_CASE("a thread may have its own count of threads, and its own random numbers") {
  const int count = get_num_threads();
  manual_seed(4);
  const Tensor expected = rand({5}, here());
  manual_seed(9);
  {
    const Threads many(count + 2);
    const LocalRandom own(4);
    CHECK(get_num_threads() == count + 2);
    CHECK(std::async(std::launch::async, [] { return (void)rand({1}), get_num_threads(); }).get() == count);
    CHECK(equal(rand({5}, here()), expected));
    CHECK(random_state() == RandomState{4, 1});
  }
  CHECK(get_num_threads() == count);
  CHECK(random_state() == RandomState{9, 1});
  CHECK_ERROR(Threads(0), "at least 1");
}

TEST_CASE("generators of a thread's own may end in any order") {
  manual_seed(9);
  auto guard = std::make_unique<LocalRandom>(1);
  guard = std::make_unique<LocalRandom>(2);
  CHECK(random_state() == RandomState{2, 0});
  guard.reset();
  CHECK(random_state() == RandomState{9, 0});
}

TEST_CASE("a thread's last destructors can still call kernels") {
  struct Late {
    bool* right;
    static bool attends() {
      const Tensor q = ones({1, 100, 16});
      return allclose(nn::scaled_dot_product_attention(q, q, q), 1);
    }
    ~Late() { *right = attends(); }  // NOLINT(bugprone-exception-escape)
  };
  bool right = false;
  std::thread([&] {
    thread_local const Late late{&right};
    Late::attends();
  }).join();
  CHECK(right);
}

TEST_CASE("nothing that a temporary tensor returns dangles") {
  using Elements = decltype(ones({2}).data<float>());
  static_assert(!std::is_constructible_v<std::span<const float>, Elements>);
  static_assert(std::is_convertible_v<Elements&, std::span<const float>>);
  std::vector<float> seen;
  for (const float value : zeros({2}).fill_(3).data<float>())
    seen.push_back(value + full({2}, -7.).sum().item<float>());
  CHECK(seen == std::vector{-11.F, -11.F});
  const Tensor& kept = zeros({2}) += 5;
  CHECK(equal(full({2}, 1.) + kept, {6, 6}));
}

TEST_CASE("a write notices that its source overlaps it, whoever owns the memory") {
  for (const bool donates : {false, true}) {
    Tensor x = arange(40.);
    const Tensor alias = from_blob(x.mutable_data<float>().data(), {40}), before = x.clone();
    if (donates) {
      CHECK(equal(std::move(x) + alias[0].detach() + 1, before + 1));
      CHECK(equal(alias, before));
    } else {
      x.slice(0, 1, 40) += alias.slice(0, 0, 39);
      CHECK(equal(x.slice(0, 1, 40), 2 * arange(39.) + 1));
    }
  }
}

void leave_megabytes(rlim_t count) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * sysconf(_SC_PAGESIZE) + (count << 20), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
}

TEST_CASE("running out of memory is an Error that changes nothing" *
          doctest::skip(is_instrumented() || device().is_cuda())) {
  CHECK(in_child([] {
    const Tensor small = ones({2}).set_requires_grad(), large = ones({30'000'000}).set_requires_grad();
    optim::Adam optimizer({small, large});
    (small.sum() + large.sum()).backward();
    empty_cache();
    leave_megabytes(20);
    const bool refused = throws([&] { optimizer.step(); }, "out of memory") && equal(small, {1, 1}) &&
                         throws([] { (void)ones({1}).expand({1 << 30}).split(1); }, "out of memory") &&
                         throws([] { ones({1}).expand({1 << 30}).to_vector<std::size_t>(); }, "out of memory");
    large.zero_grad();
    optimizer.step();
    return refused && close(small, {0.999, 0.999});
  }));
}

}  // namespace
}  // namespace test
