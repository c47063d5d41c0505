// If the true result fits the dtype, nothing overflows, wraps, cancels or is flushed on the way to it. The references
// are the same ops on moderate values in f64, moved by an exact offset and scale.

#include <cmath>

#include "../support/op_table.hpp"

namespace test {
namespace {

/// Whole numbers from -8 to 8, so that every offset and power of two below leaves them exact.
Tensor whole_values(const Shape& shape) { return randint(-8, 9, shape, here(DType::f64)); }

struct Range {
  DType dtype;
  double offset, unit;
  Tensor of(const Tensor& x) const { return ((x + offset) * unit).to(dtype).detach().set_requires_grad(); }
  double rounding() const { return dtype == DType::f32 ? 1e-5 : 1e-12; }
};

constexpr Range kRanges[] = {{DType::f32, 1e7, 1},       {DType::f32, 0, 0x1p124},  {DType::f32, 0, 0x1p60},
                             {DType::f32, 0, 0x1p-60},   {DType::f32, 0, 0x1p-110}, {DType::f32, 1e7, 0x1p100},
                             {DType::f64, 1e15, 1},      {DType::f64, 0, 0x1p1020}, {DType::f64, 0, 0x1p-1000},
                             {DType::f64, 1e15, 0x1p700}};

TEST_CASE("means, norms and spreads keep their digits at every offset and scale") {
  manual_seed(1);
  for (const Shape& shape : {Shape{4, 3, 5}, Shape{2, 700, 3}, Shape{70, 2, 70}}) {
    for (const Axes& axes : {Axes{1}, Axes{0, 2}, Axes{}}) {
      for (const Range& range : kRanges) {
        INFO(shape, " over ", axes, " in ", range.dtype, " at ", range.offset, " times ", range.unit);
        const Tensor plain = whole_values(shape).set_requires_grad(), x = range.of(plain);
        const auto rescaled = [&](const Tensor& y) { return y.detach().to(DType::f64) / range.unit; };
        CHECK(close(rescaled(x.mean(axes)), plain.mean(axes) + range.offset, range.rounding(), range.rounding()));
        CHECK(close(rescaled(x.stddev(axes)), plain.stddev(axes), range.rounding()));
        CHECK(close(grad(x.stddev(axes).sum(), x), grad(plain.stddev(axes).sum(), plain), 0, range.rounding()));
        const Tensor norm = (plain + range.offset).norm(axes), variance = plain.var(axes);
        if (isfinite(Range{range.dtype, 0, range.unit}.of(norm)).all().item<bool>()) {
          CHECK(close(rescaled(x.norm(axes)), norm, range.rounding()));
        }
        if (std::abs(std::log2(range.unit)) <= 60)
          CHECK(close(rescaled(x.var(axes)) / range.unit, variance, range.rounding()));
      }
    }
  }
}

TEST_CASE("sums and products may leave the range of floats on the way") {
  CHECK(close(make({3e38, 3e38, 3e38, -3e38, -3e38}).sum(), 3e38));
  CHECK(close(make({{1e308, 1.}, {1e308, 2.}, {-1e308, 3.}}, DType::f64).sum(0), {1e308, 6.}));
  for (const auto& [dtype, factor] : {std::pair{DType::f32, 0x1p100}, {DType::f64, 0x1p1000}}) {
    const Tensor x = cat({full({2, 3, 200}, factor, here(dtype)), full({2, 3, 200}, 1 / factor, here(dtype))});
    CHECK(equal(x.prod(), 1));
    CHECK(equal(x.prod({0, 2}), {1, 1, 1}));
  }
  CHECK(close(make({INT64_MAX, INT64_MAX}).mean(), 0x1p63));
  CHECK(equal(make({INT64_MAX - 2, INT64_MAX - 1, INT64_MAX}).var(), 1));
  CHECK(equal(full({1000}, 0.7, here()).stddev(), 0));
  CHECK(close(nn::avg_pool2d(full({1, 1, 2, 2}, 3e38, here()), 2).sum(), 3e38));
}

TEST_CASE("a spread may be of values that are more than the largest float apart") {
  for (const Range range : {Range{DType::f32, 0, 0x1p126}, Range{DType::f64, 0, 0x1p1022}}) {
    const Tensor plain = leaf({3.5, 3., 3.5, 3., 3.5, -3.5}, DType::f64), x = range.of(plain);
    CHECK(close(x.stddev().to(DType::f64) / range.unit, plain.stddev(), range.rounding()));
    for (const bool graph : {false, true}) {
      CHECK(close(grad(x.stddev(), x, {.create_graph = graph}), grad(plain.stddev(), plain), range.rounding()));
      CHECK(close(grad(x.var(), x, {.create_graph = graph}).to(DType::f64) / range.unit, grad(plain.var(), plain),
                  range.rounding()));
    }
  }
}

TEST_CASE("running sums and products may leave the range of floats and come back") {
  const Tensor terms = make({1e308, 1e308, -1e308, -1e308}, DType::f64);
  CHECK(equal(cumsum(terms, 0), make({1e308, kInf, 1e308, 0.}, DType::f64)));
  for (const auto& [dtype, power] : {std::pair{DType::f32, 100}, {DType::f64, 1000}}) {
    for (const Shape& shape : {Shape{20}, Shape{20, 3}, Shape{100}}) {
      for (const int sign : {1, -1}) {
        const Tensor away = full(shape, std::ldexp(1., sign * power), here(dtype));
        const Tensor products = cumprod(cat({away * 3, 1 / away}), 0);
        CHECK(equal(products[shape[0]], full(shape.without(0), sign > 0 ? kInf : 0)));
        CHECK(close(products[-1], full(shape.without(0), std::pow(3., shape[0]), {DType::f64}).to(dtype)));
      }
    }
  }
}

TEST_CASE("a scatter's sums may leave the range of floats and come back") {
  const Tensor index = make({0, 0, 1, 0, 1, 2, 2});
  for (const auto& [dtype, unit] : {std::pair{DType::f32, 0x1p126}, {DType::f64, 0x1p1022}}) {
    const Tensor terms = make({3., 2., 0x1p-40, -3., 0x1p-40, 3., 3.}, dtype) * unit;
    const Tensor expected = make({2., 0x1p-39, kInf}, dtype) * unit;
    CHECK(
        equal(scatter_add(make({1., 0., 0.}, dtype) * unit, 0, index, terms), expected + make({unit, 0., 0.}, dtype)));
    const Tensor table = zeros({3, 21}, here(dtype, true));
    nn::embedding(index, table).backward(terms.unsqueeze(1).expand({7, 21}));
    CHECK(equal(table.grad(), expected.unsqueeze(1).expand({3, 21})));
    // A GPU sorts longer lines, and both devices add the longest f32 lines in f64.
    for (const int64_t padding : {20, 100}) {
      const Tensor sums = scatter_add(zeros({3}, here(dtype)), 0, pad(index, {0, padding}), pad(terms, {0, padding}));
      CHECK(equal(sums, expected));
    }
  }
}

TEST_CASE("Nesterov's step fits wherever the momentum does") {
  const Tensor p = leaf({0.});
  optim::SGD optimizer({p}, {.lr = 0.25, .momentum = 0.5, .nesterov = true});
  p.backward(make({0x1.8p127}));
  optimizer.step();
  CHECK(equal(p, {-0x1.2p126}));
}

TEST_CASE("norm layers keep their digits at every offset and scale, with and without create_graph") {
  const Function layers[] = {
      [](const Tensors& in) { return nn::layer_norm(in[0], in[1], {}, {.eps = 0}); },
      [](const Tensors& in) { return nn::batch_norm(in[0], {}, {}, in[1], {}, {.training = true, .eps = 0}); },
      [](const Tensors& in) { return nn::rms_norm(in[0], in[1], {.eps = 0}); },
  };
  manual_seed(2);
  for (const Function& layer : layers) {
    for (const int64_t width : {20, 61}) {
      for (const Range& range : kRanges) {
        if (&layer == &layers[2] && range.offset != 0) continue;  // It subtracts no mean.
        INFO("layer ", &layer - layers, " in ", range.dtype, " at ", range.offset, " times ", range.unit);
        const Tensors plain{whole_values({37, width}).set_requires_grad(), rand({width}, here(DType::f64, true))};
        const Tensors moved{range.of(plain[0]), Range{range.dtype, 0, 1}.of(plain[1])};
        // The gradient of x shrinks as x grows, so a large x needs a large upstream gradient for it to fit.
        const double gain = range.unit > 1 ? 0x1p20 : 1;
        const Tensor upstream = whole_values({37, width}) / 8;
        const Tensors expected = grad(layer(plain), plain, {.grad_outputs = {upstream}});
        CHECK(close(layer(moved), layer(plain), 0, range.rounding()));
        for (const bool graph : {false, true}) {
          const Tensors got = grad(layer(moved), moved, {.grad_outputs = {upstream * gain}, .create_graph = graph});
          CHECK(close(got[0].to(DType::f64) / gain * range.unit, expected[0], 0, range.rounding()));
          CHECK(close(got[1] / gain, expected[1], range.rounding(), range.rounding()));
        }
      }
    }
  }
}

TEST_CASE("batch norm takes a weight that would leave the dtype over the deviation") {
  for (const double size : {0x1p50, 0x1p-50}) {
    const Tensor x = make({{size}, {-size}}), weight = make({1 / (size * size)});
    CHECK(close(nn::batch_norm(x, {}, {}, weight, {}, {.training = true, .eps = 0}) / weight, {{1}, {-1}}));
  }
}

TEST_CASE("a constant normalises to exactly 0") {
  const Tensor w = ones({1}, here({}, true)), v = ones({1000}, here({}, true));
  for (const bool graph : {false, true}) {
    const Tensor by_batch = nn::batch_norm(full({1000, 1}, 123456.7, here()), {}, {}, w, {}, {.training = true});
    CHECK(equal(grad(by_batch.sum(), w, {.create_graph = graph}), zeros({1})));
    CHECK(equal(grad(nn::layer_norm(full({1, 1000}, 123456.7, here()), v).sum(), v, {.create_graph = graph}),
                zeros({1000})));
  }
}

TEST_CASE("very many terms may meet in one place") {
  const int64_t count = emulated() ? 20'000 : 2'000'000, side = emulated() ? 256 : 1024;
  const Tensor index = zeros({count}, here(DType::i64));
  CHECK(close(scatter_add(zeros({1}, here()), 0, index, full({count}, 0.1, here())),
              full({1}, 0.1 * static_cast<double>(count))));
  for (const int64_t width : {1, 3}) {
    const Tensor table = zeros({2, width}, here({}, true));
    nn::embedding(index, table).mean().backward();
    CHECK(close(table.grad().sum(1), {1, 0}));
  }
  CHECK(close(nn::avg_pool2d(full({1, 1, side, side}, 0.1, here()), side).sum(), 0.1));
  CHECK(close(nn::adaptive_avg_pool2d(full({1, 2, 1, side * side}, 0.1, here()), 1).mean(), 0.1));
}

template <class Optimizer, class Options>
void check_scale_invariance(const Options& options, const Range& range) {
  const auto trained = [&](DType dtype, double unit) {
    manual_seed(3);
    Tensor p = ones({50}, here(dtype, true));
    Optimizer optimizer({p}, options);
    p.sum().backward();
    for (int step = 0; step < 5; ++step) p.grad().copy_(whole_values({50}) * unit), optimizer.step();
    return p;
  };
  CHECK(close(trained(range.dtype, range.unit), trained(DType::f64, 1), range.rounding()));
}

TEST_CASE("with no eps, adaptive optimizers take the same steps at every scale of the gradients") {
  for (const Range& range : kRanges) {
    INFO(range.dtype, " times ", range.unit);
    check_scale_invariance<optim::Adam>(optim::AdamOptions{.lr = 0.1, .eps = 0}, range);
    check_scale_invariance<optim::RMSprop>(optim::RMSpropOptions{.eps = 0, .momentum = 0.5}, range);
  }
}

TEST_CASE("AdamW applies a decay that is less than the last digit of a weight" * doctest::skip(emulated())) {
  constexpr int kSteps = 3000;
  const auto trained = [](DType dtype) {
    manual_seed(1);
    const Tensor p = (rand({2000}, here()) + 1).to(dtype).set_requires_grad();
    optim::AdamW optimizer({p}, {.lr = 1e-4, .weight_decay = 1e-4});
    p.sum().backward();
    for (int step = 0; step < kSteps; ++step) p.grad().copy_(randn({2000}, here())), optimizer.step();
    return p.detach().to(DType::f64);
  };
  CHECK(close((trained(DType::f32) / trained(DType::f64)).mean(), 1, 0.05 * kSteps * 1e-8));
}

TEST_CASE("clipping keeps gradients whose squares or norm overflow") {
  for (const auto& [dtype, size] : {std::pair{DType::f32, 3e38}, {DType::f64, 1e200}, {DType::f64, 1e308}}) {
    const Tensor p = ones({4}, here(dtype, true));
    p.backward(full_like(p, size));
    nn::clip_grad_norm_({p}, 1);
    CHECK(close(p.grad(), full({4}, 0.5), 2e-6));
  }
}

TEST_CASE("ranges, bounds and tails are exact") {
  CHECK(equal(linspace(0, 2, 99, here(DType::i64))[49], 1));
  CHECK(equal(linspace(0, 49, 50, here(DType::f64)), arange(50)));
  CHECK(equal(linspace(-0.3, 0.3, 99, here(DType::f64))[49], 0));
  CHECK(equal(linspace(0.1, 0.1, 7, here(DType::f64)), full({7}, 0.1, {DType::f64})));
  CHECK(equal(linspace(-0x1p1023, 0x1p1023, 5, here(DType::f64))[3], 0x1p1022));
  CHECK(equal(linspace(-0.3, 0.3, 9999, here())[4999], 0));
  CHECK(equal(linspace(-700, 700, 9801, here()).slice(0, 0, 9801, 7), arange(-700, 701)));
  CHECK_ERROR(randint(16777216, 16777220, {9}, here(DType::f32)), "cannot hold every integer");
  CHECK_ERROR(randint(3, {9}, here(DType::boolean)), "cannot hold every integer");
  CHECK_ERROR(full({}, UINT64_MAX, here(DType::i64)), "does not fit");
  CHECK(equal(clamp(make({1., 3.}), {.min = kNan}), {kNan, kNan}));
  CHECK(equal(clamp(make({1., 3.}), {.max = kNan}), {kNan, kNan}));
  for (const double x : {-3., -9., -30.}) {
    CHECK(close(nn::gelu(make(x, DType::f64)), 0.5 * x * std::erfc(-x / std::sqrt(2.)), 1e-12));
  }
  CHECK(metrics::confusion_matrix(make({0, 0}), make({0, 0})).shape() == Shape{2, 2});
}

}  // namespace
}  // namespace test
