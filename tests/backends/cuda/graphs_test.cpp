// Graphs beside the ordinary calls that they were captured from.

#include <optional>
#include <thread>

#include "graph.hpp"

namespace test {
namespace {

using namespace backend;

constexpr DType kFloat = DType::f32;

/// The memory that some calls read and write.
class Buffers {
 public:
  Tensor add(const std::function<Tensor()>& draw) {
    draws_.push_back(draw);
    return all_.emplace_back(draw().to(device()));
  }
  void* floats(int64_t count) {
    return address(add([=] { return rand({count}) + 0.1; }));
  }
  int64_t* indices(int64_t count, int64_t limit) {
    return address<int64_t>(add([=] { return randint(limit, {count}); }));
  }

  /// Captures `calls`. On new contents, each launch must then give the same bits as `ordinary`, which by default is
  /// those calls. `refresh` precedes both.
  void check_graph(const Calls& calls, const Calls& ordinary = {}, const Calls& refresh = [] {}) {
    refresh();
    calls();
    const Tensors before_capture = redraw();
    const Graph graph(calls);
    CHECK(hold(before_capture));
    for (int launch = 0; launch < 2; ++launch) {
      refresh();
      const Tensors start = redraw();
      (ordinary ? ordinary : calls)();
      Tensors expected;
      for (const Tensor& buffer : all_) expected.push_back(buffer.to(Device::cpu()));
      CHECK_FALSE(hold(start));
      fill(start);
      empty_cache();  // What the graph does not own is gone now.
      graph.launch();
      CHECK(hold(expected));
    }
  }

 private:
  void fill(const Tensors& values) {
    for (std::size_t i = 0; i < all_.size(); ++i) all_[i].copy_(values[i].to(device()));
  }
  Tensors redraw() {
    Tensors values;
    for (const auto& draw : draws_) values.push_back(draw());
    fill(values);
    return values;
  }
  Finding hold(const Tensors& values) const {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (const Finding same = equal(all_[i], values[i]); !same)
        return {"buffer " + std::to_string(i) + ": " + same.problem};
    }
    return {};
  }

  Tensors all_;
  std::vector<std::function<Tensor()>> draws_;
};

template <class Call>
Calls call(Kernel<Call> Backend::* kernel, const Call& arguments) {
  return [=] { run(kernel, arguments); };
}

Calls in_turn(const std::vector<Calls>& list) {
  return [=] {
    for (const Calls& calls : list) calls();
  };
}

TEST_SUITE_BEGIN("cuda graphs");

TEST_CASE("a graph of maps, reductions and scans") {
  Buffers b;
  Tensor sum = b.add([] { return rand({40, 50}); });
  const Tensor whole = b.add([] { return randint(9, {50}); }), turned = b.add([] { return rand({50, 40}); });
  void* line = b.floats(40000);
  b.check_graph(in_turn({
      [&] { sum += whole; },
      [&] { sum.copy_(turned.transpose(0, 1)); },
      [&] { sum *= whole; },
      call(&Backend::reduce, {ReduceOp::sum, kFloat, {1, 40000, 1}, line, b.floats(1)}),
      call(&Backend::reduce, {ReduceOp::norm, kFloat, {2, 20000, 1}, line, b.floats(2)}),
      call(&Backend::scan, {ReduceOp::sum, kFloat, {40, 50, 1}, false, false, address(sum), b.floats(2000)}),
      call(&Backend::iota, {7, b.indices(7, 100)}),
  }));
}

TEST_CASE("a graph of sorting and indexing") {
  Buffers b;
  void *x = b.floats(600), *rows = b.floats(300 * 3);
  int64_t* index = b.indices(700, 300);
  const Tensor rising = b.add([] { return cumsum(rand({30}), 0) / 15; });
  const Tensor mask = b.add([] { return (randperm(90) < 20).to(DType::u8); });
  b.check_graph(in_turn({
      call(&Backend::topk, {kFloat, 2, 300, 3, true, x, b.indices(6, 9)}),
      call(&Backend::topk, {kFloat, 2, 300, 40, true, x, b.indices(80, 9)}),
      call(&Backend::search, {kFloat, 1, 30, 600, false, address(rising), x, b.indices(600, 9)}),
      call(&Backend::nonzero, {90, 20, address<uint8_t>(mask), b.indices(20, 9)}),
      call(&Backend::scatter, {"scatter", kFloat, {1, 300, 3}, 700, index, false, rows, b.floats(2100)}),
      call(&Backend::gather, {"gather", kFloat, {1, 300, 3}, 700, index, false, rows, b.floats(2100)}),
      call(&Backend::confusion, {DType::i64, 50, 4, b.indices(50, 4), b.indices(50, 4), nullptr, b.indices(16, 9)}),
  }));
}

TEST_CASE("a graph of products, softmax and a loss") {
  Buffers b;
  const Lines lines{300, 5, 1};
  void *logits = b.floats(1500), *shares = b.floats(1500);
  const MatmulCall product{kFloat, 1,          300, 5, 4, {b.floats(1200), 0, 4, 1}, {b.floats(20), 0, 5, 1},
                           logits, b.floats(5)};
  const ClassLossCall loss{.op = "loss",
                           .scores = Scores::logits,
                           .dtype = kFloat,
                           .reduction = Reduction::mean,
                           .lines = lines,
                           .x = logits,
                           .labels = b.indices(300, 5),
                           .dense = nullptr,
                           .weight = nullptr,
                           .mask = nullptr,
                           .ignore_index = -100,
                           .smoothing = 0,
                           .cache = b.floats(601),
                           .grad = b.floats(1),
                           .out = b.floats(1)};
  ClassLossCall backward = loss;
  backward.out = b.floats(1500);
  b.check_graph(in_turn({
      call(&Backend::matmul, product),
      call(&Backend::matmul, {kFloat, 2, 3, 3, 3, {logits, 9, 3, 1}, {logits, 0, 1, 3}, b.floats(18), nullptr, true}),
      call(&Backend::softmax, {SoftmaxOp::softmax, kFloat, lines, logits, nullptr, shares}),
      call(&Backend::softmax_backward, {SoftmaxOp::softmax, kFloat, lines, shares, logits, b.floats(1500)}),
      call(&Backend::class_loss, loss),
      call(&Backend::class_loss_backward, backward),
  }));
}

TEST_CASE("a graph of convolution and pooling") {
  const Windows windows{2, {6, 4, 3}, {6, 4, 3}};
  for (const int64_t groups : {1, 20}) {
    Buffers b;
    const int64_t each = 20 / groups;
    const ConvolutionCall convolution{
        kFloat, windows, groups, each, each, b.floats(1440), b.floats(180 * each), b.floats(640), b.floats(20)};
    const PoolCall pooling{kFloat, Pooling::max, false, windows, 20, convolution.x, b.floats(640), b.floats(640)};
    b.check_graph(in_turn({call(&Backend::convolve, convolution), call(&Backend::convolve_transposed, convolution),
                           call(&Backend::convolve_to_weight, convolution), call(&Backend::pool, pooling),
                           call(&Backend::unpool, pooling)}));
  }
}

TEST_CASE("a graph of norms") {
  Buffers b;
  void *x = b.floats(240), *weight = b.floats(6), *bias = b.floats(6), *grad = b.floats(240);
  const BatchNormCall batch{kFloat,      {40, 6, 1},  true,         0.1,     1e-5,          x,       weight, bias,
                            b.floats(6), b.floats(6), b.floats(24), nullptr, b.floats(240), nullptr, nullptr};
  BatchNormCall batch_backward = batch;
  batch_backward.grad = grad;
  batch_backward.out = b.floats(240);
  batch_backward.weight_grad = b.floats(6);
  batch_backward.bias_grad = b.floats(6);
  const RowNormCall row{kFloat, 40, 6, true, 1e-5, x, weight, bias, b.floats(160), b.floats(240)};
  RowNormCall row_backward = row;
  row_backward.out = b.floats(240);
  row_backward.grad = grad;
  row_backward.affine_grad = b.floats(12);
  b.check_graph(in_turn({call(&Backend::batch_norm, batch), call(&Backend::batch_norm, batch_backward),
                         call(&Backend::row_norm, row), call(&Backend::row_norm_backward, row_backward)}));
}

TEST_CASE("a graph of recurrent layers keeps their lists of steps") {
  for (const int64_t width : {4, 130}) {
    Buffers b;
    const Tensor weight = b.add([=] { return randn({3 * width, width}) / width; });
    const int64_t units = 6 * width;
    const RecurrenceCall layer{Cell::gru,
                               kFloat,
                               false,
                               3,
                               3,
                               width,
                               nullptr,
                               address(weight),
                               b.floats(3 * width),
                               b.floats(3 * units),
                               b.floats(units),
                               b.floats(units),
                               b.floats(3 * units),
                               b.floats(3 * units),
                               b.floats(units),
                               b.floats(3 * width)};
    // Lists of one size, so that memory which was shared between them would show.
    b.check_graph([&] {
      for (const int64_t second : {4, 5}) {
        const std::vector<int64_t> starts{0, 3, second, second + 1};
        RecurrenceCall with_steps = layer;
        with_steps.starts = starts.data();
        run(&Backend::recurrence, with_steps);
        run(&Backend::recurrence_backward, with_steps);
      }
    });
  }
}

TEST_CASE("a graph draws from the stream in live memory") {
  Buffers b;
  const auto matrices = [&] { return HeadMatrices{b.floats(2 * 9 * 4), 0, 9 * 4, 4}; };
  RandomCall normal{Distribution::normal, kFloat, 0, 0, 0, 50, b.floats(50)};
  RandomCall integers{Distribution::integer, DType::i64, 0, 0, 1000, 50, b.indices(50, 9)};
  DropoutCall dropout{kFloat, 0, 0, 0.5, 50, b.floats(50), b.floats(50)};
  AttentionCall attention{
      kFloat,     1,          2,          9,          9,          4,          4,          0.5, true, 0,
      0.3,        0,          0,          matrices(), matrices(), matrices(), matrices(), {},  {},   b.floats(36),
      matrices(), matrices(), matrices(), matrices()};
  const auto calls_with = [&](uint64_t seed, uint64_t stream, LiveStream live) {
    const auto set = [&](auto arguments) {
      arguments.seed = seed;
      arguments.stream = stream;
      arguments.live = live;
      return arguments;
    };
    return in_turn({call(&Backend::random, set(normal)), call(&Backend::random, set(integers)),
                    call(&Backend::dropout, set(dropout)), call(&Backend::attention, set(attention)),
                    call(&Backend::attention_backward, set(attention))});
  };
  const Tensor live = zeros({2}, here(DType::i64));
  uint64_t turn = 0;
  b.check_graph(
      calls_with(0, 0, address<uint64_t>(live)), [&] { calls_with(turn, turn << 40, nullptr)(); },
      [&] {
        ++turn;
        uint64_t words[] = {turn, turn << 40};
        run(&Backend::upload, address(live), words, int64_t{sizeof words});
        std::fill_n(static_cast<volatile uint64_t*>(words), 2, 0);
      });
}

TEST_CASE("a graph steps with the settings in live memory") {
  using Settings = StepSettings<double>;
  // A short list of parameters travels with the launch, and a long one is uploaded.
  for (const int64_t count : {3, 20}) {
    for (const StepRule rule :
         {StepRule::sgd, StepRule::sgd_momentum, StepRule::adam, StepRule::rmsprop, StepRule::adadelta}) {
      Buffers b;
      const auto floats = [&] { return static_cast<float*>(b.floats(8 * count)); };
      float *values = floats(), *gradients = floats(), *first = floats(), *second = floats();
      const Tensor live = zeros({count * int64_t{sizeof(Settings)}}, here(DType::u8));
      std::vector<Settings> settings(count);
      const auto step = [&](const Settings* in_memory) {
        std::vector<StepTensor> list(count);
        for (int64_t i = 0; i < count; ++i) {
          list[i] = {values + 8 * i,
                     gradients + 8 * i,
                     {first + 8 * i, second + 8 * i},
                     7,
                     in_memory ? Settings{} : settings[i]};
        }
        run(&Backend::step, StepCall{rule, kFloat, list.data(), count, in_memory});
      };
      double rate = 0;
      b.check_graph([&] { step(address<Settings>(live)); }, [&] { step(nullptr); },
                    [&] {
                      for (Settings& own : settings)
                        own = {rate += 0.01, 0.9, 0.99, 0.1, 0.01, 1e-8, 0.1, 0.01, 1.5, true};
                      run(&Backend::upload, address(live), settings.data(), live.size(0));
                    });
    }
  }
}

TEST_CASE("a graph reports the bad index of its first launch that has one, and changes no weight until then") {
  const Tensor weights = make({1., 2., 3.}), gradient = zeros({3}, here()), momentum = zeros({3}, here());
  const Tensor source = ones({4}, here());
  Tensor index = make({0, 0, 0});
  const StepTensor tensor{
      address(weights), address(gradient), {address(momentum), nullptr}, 3, {1, 0.5, 0, 1, 0, 0, 0, 0, 1, false}};
  const Graph graph(in_turn({
      call(&Backend::gather,
           {"pick", kFloat, {1, 4, 1}, 3, address<int64_t>(index), false, address(source), address(gradient)}),
      call(&Backend::step, {StepRule::sgd_momentum, kFloat, &tensor, 1}),
  }));
  const auto launch_with = [&](const Tensor& indices) {
    index.copy_(indices);
    graph.launch();
  };
  for (int repeat = 0; repeat < 2; ++repeat) {
    launch_with(make({0, 7, 0}));
    launch_with(make({9, 8, 0}));
    launch_with(make({0, 1, 2}));
    CHECK_ERROR(0, "pick: index 7 at position 1");
    CHECK(equal(weights, {1., 2., 3.}));
    CHECK(equal(momentum, {0., 0., 0.}));
  }
  graph.launch();
  CHECK(equal(weights, {0., 1., 2.}));
}

TEST_CASE("another thread's work neither enters a graph nor breaks its capture") {
  const Tensor x = ones({2, 2}, here()), square = zeros({2, 2}, here());
  Tensor count = zeros({2, 2}, here());
  float seen = 0;
  const Calls product = call(&Backend::matmul, square_of(x, square));
  product();
  const Graph graph([&] {
    product();
    std::thread([&] {
      count += matmul(x, ones({2, 2}).to(device()));
      seen = count.sum().item<float>();
      empty_cache();
      const Graph own([&] { count += x; });
      own.launch();
    }).join();
    product();
  });
  square.copy_(count);
  CHECK(seen == 8);
  graph.launch();
  CHECK(equal(count, {{3., 3.}, {3., 3.}}));
  CHECK(equal(square, {{2., 2.}, {2., 2.}}));
}

TEST_CASE("a graph may be released by another thread before its launch has ended") {
  const Tensor x = ones({64, 64}, here()), square = matmul(x, x) * 0;
  std::optional<Graph> graph(std::in_place, call(&Backend::matmul, square_of(x, square)));
  graph->launch();
  std::thread([&] { graph.reset(); }).join();
  empty_cache();
  CHECK(equal(square, x * 64));
}

TEST_CASE("a capture that fails runs nothing, and leaves the GPU usable") {
  const Tensor x = ones({2, 2}, here()), square = matmul(x, x) * 0;
  const Calls product = call(&Backend::matmul, square_of(x, square));
  const Graph nothing([] {});
  const Calls mistakes[] = {
      [] { synchronize(); },     [] { (void)ones({2}).to(device()); }, [&] { const Graph inner(product); },
      [&] { nothing.launch(); }, [] { throw std::bad_alloc(); },
  };
  for (const Calls& mistake : mistakes) CHECK_ERROR(Graph(in_turn({product, mistake})), "capture");
  void* graph = nullptr;
  CHECK(table().capture([](const void*) { return Status::out_of_memory; }, nullptr, &graph) == Status::out_of_memory);
  CHECK(graph == nullptr);
  nothing.launch();
  CHECK(equal(square, x * 0));
  CHECK(equal(matmul(x, x), x * 2));
  Graph(product).launch();
  CHECK(equal(square, x * 2));
}

TEST_SUITE_END;

}  // namespace
}  // namespace test
