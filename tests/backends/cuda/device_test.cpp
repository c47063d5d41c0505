// The GPU as a whole: its errors, memory, uploads and threads, and sizes that only a real card can take.

#include <atomic>
#include <thread>

#include "like_cpu.hpp"

namespace test {
namespace {

TEST_SUITE_BEGIN("cuda");

TEST_CASE("weights stay as they are from a bad label until its error") {
  const Tensor w = leaf({{1., 2.}});
  optim::SGD optimizer({w}, {.lr = 1, .weight_decay = 0.5});
  const auto step = [&](int label) {
    optimizer.zero_grad();
    nn::cross_entropy(w, make({label})).backward();
    optimizer.step();
  };
  step(100);
  step(0);
  CHECK_ERROR(w.to_vector<float>(), "index 100 at position 0");
  CHECK(equal(w, {{1., 2.}}));
  step(0);
  CHECK(close(w, {{1.2310586, 0.2689414}}));
}

TEST_CASE("a save after a bad label throws its error, and leaves the old file") {
  const Folder folder;
  const std::string path = folder.path() + "/net.safetensors";
  nn::Linear net(2, 2, {.device = device()});
  save_checkpoint(path, net, {{"epoch", 1}});
  nn::cross_entropy(net(make({{1., 2.}})), make({100}));
  CHECK_ERROR(save_checkpoint(path, net, {{"epoch", 2}}), "index 100 at position 0");
  nn::cross_entropy(net(make({{1., 2.}})), make({100}));
  CHECK_ERROR(save_safetensors(path, net.state_dict()), "index 100 at position 0");
  CHECK(load_checkpoint(path, net).at("epoch") == 1);
}

TEST_CASE("a network learns, and to the same bits each time") {
  const auto train = [] {
    manual_seed(3);
    const Tensor tokens = randint(12, {48}, here()), labels = (tokens * tokens > 30).to(DType::i64);
    const Tensor table = randn({12, 8}, here({}, true));
    nn::Sequential net{nn::Linear(8, 20), nn::ReLU(), nn::Linear(20, 2)};
    net.to(device());
    optim::Adam optimizer(net.parameters(), {.lr = 0.05});
    optimizer.add_group({table}, {.lr = 0.05});
    Tensor loss;
    for (int step = 0; step < 30; ++step) {
      optimizer.zero_grad();
      loss = nn::cross_entropy(net(index_select(table, 0, tokens)), labels);
      loss.backward();
      optimizer.step();
    }
    CHECK(loss.item() < 0.01);
    return table.detach();
  };
  CHECK(equal(train(), train()));
}

TEST_CASE("uploads longer than the ring of pinned buffers arrive whole") {
  const Tensor small = arange(1001), large = arange(2500001);
  const Tensors moved{small.to(device()), large.to(device()), small.to(device())};
  CHECK((moved[1].to(Device::cpu()) == large).all().item<bool>());
  CHECK(equal(moved[0], small));
  CHECK(equal(moved[2], small));
}

TEST_CASE("offsets reach past 32 bits") {
  constexpr int64_t kRow = (int64_t{1} << 31) + 8;
  const Tensor huge(core::Array({3, kRow}, DType::u8, core::backend_of(device())));
  const Tensor values = make({{1, 2}, {3, 4}, {5, 6}}, DType::u8), last = make({kRow - 1, kRow - 2});
  huge.slice(1, kRow - 2, kRow).copy_(values);
  CHECK(equal(huge.slice(1, kRow - 2, kRow) + 1, values + 1));
  CHECK(equal(index_select(huge, 1, last), {{2, 1}, {4, 3}, {6, 5}}));
}

TEST_CASE("threads share a GPU") {
  Tensor results[3];
  const auto work = [](int seed) {
    Tensor x = full({8, 8}, seed, here(DType::f32));
    for (int i = 0; i < 20; ++i) x = softmax(matmul(x, x) + arange(8, here())).to(Device::cpu()).to(device()) + seed;
    return x;
  };
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) threads.emplace_back([&, i] { results[i] = work(i); });
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < 3; ++i) CHECK(equal(results[i], work(i)));
}

TEST_CASE("mixed devices are an error") {
  const Tensor host = ones({2, 2}), gpu = host.to(device()), labels = zeros({2}, {DType::i64});
  const char* words = "Move one with to(device)";
  CHECK_ERROR(gpu + host, words);
  CHECK_ERROR(matmul(gpu, host), words);
  CHECK_ERROR(nn::linear(gpu, gpu, host[0]), words);
  CHECK_ERROR(cat({gpu, host}, 0), words);
  CHECK_ERROR(index_select(gpu, 0, labels), words);
  CHECK_ERROR(nn::cross_entropy(gpu, labels), words);
  CHECK_ERROR(nn::cross_entropy(gpu, gpu, {.weight = host[0]}), words);
  CHECK_ERROR(metrics::confusion_matrix(labels.to(device()), labels), words);
}

TEST_CASE("a convolution whose patches come in several pieces" * doctest::skip(emulated())) {
  // Each image has 37 MB of patches.
  check_like_cpu(
      [](const Tensors& in) { return nn::conv2d(in[0], in[1], in[2], {.padding = 2}); },
      {variable({17, 20, 96, 96}, DType::f64), variable({6, 20, 5, 5}, DType::f64), variable({6}, DType::f64)},
      rounding(DType::f64));
}

TEST_CASE("no bad index is lost while another thread reads values" * doctest::skip(emulated())) {
  const Tensor table = ones({3}, here()), bad = make({7});
  std::atomic<int> reports = 0;
  std::atomic<bool> done = false;
  const auto count_report = [&](const std::function<void()>& wait) {
    try {
      wait();
    } catch (const Error&) {
      ++reports;
    }
  };
  std::thread reader([&] {
    while (!done) count_report([&] { (void)table.sum().item(); });
  });
  for (int i = 0; i < 300; ++i) {
    (void)index_select(table, 0, bad);
    count_report(synchronize);
  }
  done = true;
  reader.join();
  CHECK(reports == 300);
}

TEST_CASE("huge caches give way to cuBLAS and to kernels that load late" * doctest::skip()) {
  const Tensor x = ones({700, 900}, here(DType::f64));
  const auto fill_the_cache = [] {
    Tensors hoard;
    for (int64_t bytes = int64_t{1} << 32; bytes >= 1 << 16;) {
      try {
        hoard.emplace_back(core::Array({bytes}, DType::u8, core::backend_of(device())));
      } catch (const Error&) {
        bytes /= 4;
      }
    }
  };
  // Blocks for the results are in the cache too, so that it is the loading of code that runs out of memory.
  const auto with_full_cache = [&](const std::function<Tensor()>& f) {
    Tensors room{x.clone(), x.clone(), x.clone(), x.sum(), x.sum(1), x.to(DType::f32), x.to(DType::f32)};
    fill_the_cache();
    room.clear();
    return f();
  };
  CHECK(equal(with_full_cache([&] { return x.argmax(); }), 0));
  CHECK(equal(with_full_cache([&] { return matmul(x, x.transpose(0, 1)).min(); }), 900));
  const Tensor narrow = x.to(DType::f32);
  CHECK(equal(with_full_cache([&] { return matmul(narrow.transpose(0, 1).slice(0, 0, 700), narrow).min(); }), 700));
  CHECK(equal(with_full_cache([&] { return topk(x[0], 100).values.min(); }), 1));
  empty_cache();
}

TEST_SUITE_END;

}  // namespace
}  // namespace test
