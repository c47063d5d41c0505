// The GPU beside the CPU, at sizes that take each kernel down each of its paths. The op table's sizes are all small.

#include <thread>

#include "../../support/checks.hpp"

namespace test {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The result, and the gradient of each input that asks for one.
Tensors evaluate(const Function& f, Tensors inputs, Device on) {
  for (Tensor& input : inputs) input = input.detach().to(on).set_requires_grad(input.requires_grad());
  Tensors results{f(inputs)};
  if (!results[0].requires_grad()) return results;
  manual_seed(1);
  results[0].backward(rand(results[0].shape(), {results[0].dtype()}).to(on));
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) results.push_back(input.grad());
  }
  return results;
}

/// Within `tolerance` times the largest value.
void check_like_cpu(const Function& f, const Tensors& inputs, double tolerance = 0) {
  const Tensors expected = evaluate(f, inputs, Device::cpu()), actual = evaluate(f, inputs, device());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result (0) or gradient: ", i);
    const Tensor values = expected[i].detach().to(DType::f64);
    const double largest = where(isfinite(values), abs(values), 0).max().item();
    CHECK(actual[i].dtype() == expected[i].dtype());
    CHECK(close(actual[i], expected[i], 0, tolerance * largest));
  }
}

Tensor variable(const Shape& shape, DType dtype = DType::f32) { return randn(shape, {dtype, {}, true}); }
double rounding(DType dtype) { return dtype == DType::f32 ? 3e-6 : 1e-13; }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
    synchronize();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

/// Lines along axis 1: rows for a thread, a warp and a block, in packs and not; then inner axes with teams of each
/// size.
const Shape kLineShapes[] = {{300, 3, 1},   {300, 16, 1}, {19, 17, 1}, {19, 512, 1}, {3, 513, 1}, {3, 20000, 1},
                             {2, 17001, 1}, {7, 3, 50},   {2, 21, 70}, {2, 300, 19}, {1, 2500, 2}};

TEST_SUITE_BEGIN("cuda");

TEST_CASE("softmax and the class losses, with each kind of team") {
  for (const Shape& shape : kLineShapes) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(shape, " ", dtype);
      const Shape positions = shape.without(1);
      const Tensors inputs{variable(shape, dtype), randint(shape[1], positions), rand(shape, {dtype}) + 0.1,
                           rand({shape[1]}, {dtype}), randint(4, positions)};
      const auto check = [&](const Function& f) { check_like_cpu(f, inputs, rounding(dtype)); };
      const auto all_options = [](const Tensors& in, Reduction reduction, double smoothing) {
        return nn::ClassLossOptions{in[3], in[4], 1, -100, smoothing, reduction};
      };
      check([](const Tensors& in) { return softmax(in[0], 1); });
      check([](const Tensors& in) { return log_softmax(in[0], 1); });
      check([](const Tensors& in) { return logsumexp(in[0].detach(), 1) + in[0].sum(1); });
      check([](const Tensors& in) { return nn::cross_entropy(in[0], in[1], {.axis = 1}); });
      check([&](const Tensors& in) { return nn::cross_entropy(in[0], in[1], all_options(in, Reduction::none, 0.1)); });
      check([&](const Tensors& in) { return nn::cross_entropy(in[0], in[2], all_options(in, Reduction::sum, 0.1)); });
      check([&](const Tensors& in) { return nn::nll_loss(in[0] - 4, in[1], all_options(in, Reduction::mean, 0)); });
      check([&](const Tensors& in) {
        return nn::cross_entropy_from_probs(nn::sigmoid(in[0]), in[2], all_options(in, Reduction::mean, 0));
      });
    }
  }
}

TEST_CASE("infinities, NaN and huge logits, with each kind of team") {
  for (const Shape& shape : kLineShapes) {
    for (const double special : {-kInf, kInf, kNan, 1e8}) {
      INFO(shape, " ", special);
      const Tensor x = where(rand(shape) < 0.3, special, randn(shape)), labels = randint(shape[1], shape.without(1));
      const auto loss = [](const Tensors& in) {
        return nn::cross_entropy(in[0], in[1], {.axis = 1, .reduction = Reduction::none});
      };
      CHECK(close(loss({x.to(device()), labels.to(device())}), loss({x, labels}), 3e-6));
    }
  }
}

TEST_CASE("a loss adds up more blocks than a block has threads") {
  check_like_cpu([](const Tensors& in) { return nn::cross_entropy(in[0], in[1], {.ignore_index = 1}); },
                 {variable({70000, 3}), randint(3, {70000})}, 3e-6);
}

TEST_CASE("reductions, with each kind of team and in pieces") {
  std::vector<Shape> shapes(std::begin(kLineShapes), std::end(kLineShapes));
  shapes.insert(shapes.end(), {{1, 100000, 1}, {2, 70001, 1}, {2, 5000, 17}});
  for (const Shape& shape : shapes) {
    INFO(shape);
    const Tensor x = rand(shape), ties = randint(-50, 50, shape);
    check_like_cpu([](const Tensors& in) { return mean(in[0], 1); }, {x}, 1e-6);
    check_like_cpu([](const Tensors& in) { return norm(in[0], 1); }, {x}, 1e-6);
    check_like_cpu([](const Tensors& in) { return prod(in[0], 1); }, {1 + (x.to(DType::f64) - 0.5) / 100}, 1e-11);
    check_like_cpu([](const Tensors& in) { return cumsum(in[0], 1); }, {x.clone().set_requires_grad(true)}, 1e-6);
    for (const Tensor& values : {ties.to(DType::i32), where(ties == 7, kNan, ties.to(DType::f32))}) {
      check_like_cpu([](const Tensors& in) { return sum(in[0], 1); }, {values});
      check_like_cpu([](const Tensors& in) { return min(in[0], 1); }, {values});
      check_like_cpu([](const Tensors& in) { return argmax(in[0], 1); }, {values});
    }
  }
}

TEST_CASE("elementwise ops in packs, with tails, broadcasts and unaligned starts") {
  const Function f = [](const Tensors& in) { return in[0] * in[1] + 2; };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto values = [&](const Shape& shape) { return randn(shape, {dtype}); };
    check_like_cpu(f, {values({70003}), values({})});
    check_like_cpu(f, {values({5, 3, 7, 8}), values({3, 1, 8})});
    check_like_cpu(f, {values({5, 3, 7, 8}), values({5, 1, 7, 1})});
    for (const int64_t start : {0, 1, 2, 4}) {
      const auto sliced = [&](const Tensors& in) { return in[0].slice(1, start, start + 65538) * in[1]; };
      check_like_cpu(sliced, {values({2, 65544}), values({2, 1})});
    }
  }
}

TEST_CASE("topk by selection and by sorting keeps the order of equals") {
  for (const Shape& shape : {Shape{300, 16}, Shape{9, 100}, Shape{1, 3000}}) {
    const Tensor whole = randint(-9, 9, shape),
                 real = where(whole == 5, kNan, whole * where(rand(shape) < 0.5, -0.3, 0.3));
    for (const Tensor& x : {whole, whole.to(DType::u8), real, real.to(DType::f64) + 1e-12 * whole}) {
      for (const int64_t k : {int64_t{3}, shape[1]}) {
        INFO(shape, " ", x.dtype(), " k = ", k);
        check_like_cpu([&](const Tensors& in) { return topk(in[0], k, 1, true).indices; }, {x});
        check_like_cpu([&](const Tensors& in) { return topk(in[0], k, 1, false).indices; }, {x});
      }
    }
  }
}

TEST_CASE("scattered sums have the CPU's order, and so its bits") {
  for (const int64_t count : {5, 700}) {
    for (const int64_t inner : {1, 3, 8}) {
      INFO(count, " indices, inner size ", inner);
      const Shape table{2, 11, inner}, picked{2, count, inner};
      check_like_cpu([](const Tensors& in) { return index_select(in[0], 1, in[1]); },
                     {variable(table), randint(11, {count})});
      check_like_cpu([](const Tensors& in) { return scatter_add(in[0], 1, in[1], in[2]); },
                     {variable(table), randint(11, picked), variable(picked)});
    }
  }
}

TEST_CASE("confusion matrices, small, large and weighted") {
  for (const int64_t classes : {3, 100}) {
    const Tensor labels = randint(classes, {9000}), predictions = randint(classes, {9000});
    check_like_cpu([](const Tensors& in) { return metrics::confusion_matrix(in[0], in[1]); }, {labels, predictions});
    for (const Tensor& weights : {randint(-5, 5, {9000}), randint(64, {9000}).to(DType::f64) / 8}) {
      check_like_cpu([](const Tensors& in) { return metrics::confusion_matrix(in[0], in[1], {.weights = in[2]}); },
                     {labels, predictions, weights});
    }
  }
}

TEST_CASE("a seed gives the CPU's random numbers") {
  const auto draws = [](Device on) {
    manual_seed(5);
    return Tensors{rand({1027}, {DType::f32, on}),
                   rand({1027}, {DType::f64, on}),
                   randint(1000, {1027}, {{}, on}),
                   randperm(1027, {{}, on}),
                   randn({1027}, {DType::f32, on}),
                   randn({1027}, {DType::f64, on}),
                   multinomial(arange(9, {DType::f64, on}), 300, {.replacement = true})};
  };
  const Tensors expected = draws(Device::cpu()), actual = draws(device());
  for (const int i : {0, 1, 2, 3, 6}) CHECK(equal(actual[i], expected[i]));
  CHECK(close(actual[4], expected[4], 0, 1e-5));
  CHECK(close(actual[5], expected[5], 0, 1e-13));
}

TEST_CASE("an optimizer steps a short and a long list of parameters") {
  for (const int64_t count : {3, 40}) {
    const auto trained = [&](Device on) {
      manual_seed(2);
      Tensors parameters;
      // Slices, so that some start at an odd address.
      for (int64_t i = 0; i < count; ++i) {
        parameters.push_back(
            rand({2 + i * 101}, {{}, on}).slice(0, i % 2, 2 + i * 101).detach().set_requires_grad(true));
      }
      optim::AdamW optimizer(parameters, {.lr = 0.1});
      for (int step = 0; step < 2; ++step) {
        optimizer.zero_grad();
        square(cat(parameters, 0) + 1).sum().backward();
        optimizer.step();
      }
      return cat(parameters, 0);
    };
    CHECK(close(trained(device()), trained(Device::cpu()), 0, 1e-6));
  }
}

TEST_CASE("a bad index becomes the CPU's error, for the first bad position of the first op") {
  for (const int64_t count : {12, 3000}) {
    for (const int64_t bad : {int64_t{4}, int64_t{-1}, INT64_MIN, int64_t{1} << 40}) {
      const Tensor index = where(arange(count) == 7, bad, where(arange(count) > 9, 99, randint(4, {count})));
      const Function uses[] = {
          [](const Tensors& in) { return nn::cross_entropy(in[0], in[1]); },
          [](const Tensors& in) { return nn::nll_loss(in[0], in[1]); },
          [](const Tensors& in) { return index_select(in[0], 1, in[1]); },
          [](const Tensors& in) { return scatter_add(in[0][0], 0, in[1], ones_like(in[1]).to(DType::f32)); },
          [](const Tensors& in) { return one_hot(in[1], 4); },
          [](const Tensors& in) { return metrics::confusion_matrix(in[1] * 0, in[1], {.num_classes = 4}); },
          [](const Tensors& in) { return metrics::confusion_matrix(in[1], in[1], {4, in[1].to(DType::f64)}); },
      };
      for (const Function& use : uses) {
        const auto run = [&](Device on) {
          const Tensor x = zeros({count, 4}, {{}, on}), later = full({1}, 77, {DType::i64, on});
          (void)use({x, index.to(on)});
          (void)index_select(x, 1, later);
        };
        const std::string expected = error_of([&] { run(Device::cpu()); });
        CHECK(expected.find("position 7") != std::string::npos);
        CHECK(error_of([&] { run(device()); }) == expected);
      }
    }
  }
}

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

TEST_SUITE_END;

}  // namespace
}  // namespace test
