// What the kernels promise at sizes that the op table does not reach.

#include <cmath>

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("long sums stay accurate along any axis") {
  const int64_t count = int64_t{1} << (emulated() ? 20 : 25);
  CHECK(equal(ones({count}, here()).sum(), count));
  const Tensor tenths = full({count}, 0.1, here());
  const double total = 0.1F * static_cast<double>(count);
  CHECK(close(tenths.reshape({-1, 2}).sum(0), {total / 2, total / 2}));
  CHECK(close(tenths.reshape({2, -1}).mean(1), {0.1, 0.1}));
  CHECK(close(tenths.cumsum(0)[-1], total));
  CHECK(close(softmax(tenths.reshape({-1, 2}), 0).sum(0), {1, 1}));
}

TEST_CASE("a long product of factors near 1 does not drift") {
  manual_seed(0);
  const Tensor x = (rand({2, 50001}, here()) - 0.5) * 2e-4 + 1;
  CHECK(close(x.prod(1), x.to(DType::f64).prod(1)));
  CHECK(close(x.transpose(0, 1).clone().prod(0), x.to(DType::f64).prod(1)));
}

TEST_CASE("the sum of 2^25 ones is exact") {
  CHECK(equal(ones({1 << 25}, here()).sum(), 33554432));
  if (!emulated()) CHECK(equal(ones({1 << 25, 2}, here()).sum(0), {33554432, 33554432}));
}

TEST_CASE("a value does not depend on its position") {
  manual_seed(3);
  const Tensor x = randn({37}, here()) * 3;
  const auto f = [](const Tensor& v) {
    return nn::gelu(v) + nn::softplus(v) * tanh(v) + sin(v) * nn::sigmoid(v) + log(abs(v));
  };
  const Tensor all = f(x);
  for (const int64_t start : {1, 7, 20, 36}) CHECK(equal(f(x.slice(0, start, 37)), all.slice(0, start, 37)));
  CHECK(equal(f(x[5]), all[5]));
}

TEST_CASE("products are exact across their blocks, for every transposition" * doctest::skip(emulated())) {
  manual_seed(4);
  for (const Shape& sizes : {Shape{31, 530, 150}, Shape{70, 40, 1700}, Shape{101, 1100, 9}, Shape{1, 700, 90},
                             Shape{90, 700, 2}, Shape{300, 90, 1}, Shape{130, 130, 130}}) {
    const Tensor a = randint(-3, 4, {sizes[0], sizes[1]}), b = randint(-3, 4, {sizes[1], sizes[2]}),
                 expected = matmul(a, b);
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (int turned = 0; turned < 4; ++turned) {
        INFO(sizes, " ", dtype, " ", turned);
        const auto operand = [&](const Tensor& x, bool by_columns) {
          const Tensor cast = x.to(device()).to(dtype);
          return by_columns ? cast.transpose(0, 1).clone().transpose(0, 1) : cast;
        };
        CHECK(equal(matmul(operand(a, turned % 2 == 1), operand(b, turned >= 2)), expected));
      }
    }
  }
}

TEST_CASE("narrow products and single rows are exact, with a bias and when they add to a gradient") {
  manual_seed(7);
  for (const int64_t rows : {1, 3, 7, 15, 19, 37}) {
    for (const auto& [depth, width] :
         {std::pair{2, 1}, {7, 2}, {9, 3}, {16, 4}, {70, 1}, {70, 2}, {100, 21}, {3, 150}}) {
      const Tensor x = randint(-3, 4, {rows, depth}), w = randint(-3, 4, {width, depth}), b = randint(-3, 4, {width});
      const Tensor upstream = randint(-3, 4, {rows, width});
      for (const DType dtype : {DType::f32, DType::f64}) {
        INFO(rows, " by ", depth, " by ", width, " in ", dtype);
        const auto leaf = [&](const Tensor& t) { return t.to(device()).to(dtype).set_requires_grad(); };
        const Tensor input = leaf(x), weight = leaf(w), bias = leaf(b);
        for (int turn = 0; turn < 2; ++turn) {
          const Tensor y = nn::linear(input, weight, bias);
          CHECK(equal(y, matmul(x, w.transpose(0, 1)) + b));
          (y * upstream.to(device())).sum().backward();
        }
        CHECK(equal(input.grad(), 2 * matmul(upstream, w)));
        CHECK(equal(weight.grad(), 2 * matmul(upstream.transpose(0, 1), x)));
      }
    }
  }
}

TEST_CASE("a shallow product has the same bits however it is split" * doctest::skip(device().is_cuda())) {
  manual_seed(8);
  for (const Shape& sizes : {Shape{40, 20, 2}, Shape{40, 300, 1}, Shape{40, 500, 20}, Shape{12, 500, 130}}) {
    INFO(sizes);
    const Tensor a = randn({sizes[0], sizes[1]}), b = randn({sizes[2], sizes[1]}).transpose(0, 1), whole = matmul(a, b);
    for (int64_t row = 0; row < sizes[0]; row += 4) {
      CHECK(equal(matmul(a.slice(0, row, row + 4), b), whole.slice(0, row, row + 4)));
    }
    if (sizes[2] > 3) CHECK(equal(matmul(a, b.clone()), whole));
  }
  // Seven threads leave the last one three rows, which alone would go by dot products.
  const Tensor a = randn({27, 500}), b = randn({111, 500}).transpose(0, 1);
  const auto with_threads = [&](int count) {
    const Threads threads(count);
    return matmul(a, b);
  };
  for (const int count : {2, 7}) CHECK(equal(with_threads(count), with_threads(1)));
}

TEST_CASE("rows of any width give what each gives alone") {
  manual_seed(9);
  for (const int64_t classes : {1, 2, 3, 5, 10, 31, 32, 70}) {
    INFO(classes);
    const int64_t rows = 301;
    const Tensor x = randn({rows, classes}, here({}, true)), labels = randint(classes, {rows}, here());
    labels[299].fill_(-100);
    const nn::ClassLossOptions options{
        .weight = rand({classes}, here()), .label_smoothing = 0.1, .reduction = Reduction::none};
    const auto outcome = [&](int64_t first, int64_t end) {
      const Tensor scores = x.slice(0, first, end),
                   loss = nn::cross_entropy(scores, labels.slice(0, first, end), options);
      const Tensor y = log_softmax(scores, 1) * softmax(scores, 1) + loss.unsqueeze(1);
      return cat({y, grad(y.sum(), {x})[0].slice(0, first, end)}, 1);
    };
    const Tensor all = outcome(0, rows);
    for (const int64_t row : {0, 13, 255, 256, 299, 300})
      CHECK(close(all.slice(0, row, row + 1), outcome(row, row + 1), 1e-5, 1e-5));
  }
}

TEST_CASE("lines across memory give what rows give") {
  manual_seed(5);
  const auto outcome = [](const Tensor& x, const Tensor& labels, const Tensor& upstream, int axis) {
    const Tensor scores = x.clone().set_requires_grad(true);
    const nn::ClassLossOptions options{.axis = axis};
    const Tensor loss = nn::cross_entropy(scores, labels, options) + nn::cross_entropy(scores, upstream, options) +
                        nn::nll_loss(scores, labels, options) + (log_softmax(scores, axis) * upstream).mean() +
                        (softmax(scores, axis) * upstream).sum() + logsumexp(scores, axis).mean();
    return grad(loss, {scores})[0] * loss;
  };
  for (const Shape& shape : {Shape{2, 21, 1301}, Shape{9, 300, 3}, Shape{1, 33000, 2}, Shape{2, 700, 37},
                             Shape{1, 130, 3}, Shape{2, 1100, 19}}) {
    const Tensor x = randn(shape, here(DType::f64)), upstream = rand_like(x);
    const Tensor labels = randint(shape[1], shape.without(1), here());
    const Tensor by_rows = outcome(x.transpose(1, 2).clone(), labels, upstream.transpose(1, 2).clone(), 2);
    CHECK(allclose(outcome(x, labels, upstream, 1), by_rows.transpose(1, 2), 1e-9, 1e-9));
  }
}

TEST_CASE("narrow columns and short rows reduce as their transposes do") {
  manual_seed(6);
  for (const Shape& shape : {Shape{3, 131, 2}, Shape{2, 67, 3}, Shape{1, 1001, 5}, Shape{4, 40, 8}}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::i32}) {
      INFO(shape, " ", dtype);
      const Tensor x = randint(-50, 50, shape, here()).to(dtype), turned = x.transpose(1, 2).clone();
      CHECK(equal(x.sum(1), turned.sum(2)));
      CHECK(equal(x.min(1), turned.min(2)));
      CHECK(close(x.norm(1), turned.norm(2)));
      CHECK(equal(x.argmax(2), turned.argmax(1)));
      CHECK(equal(x.argmin(1), turned.argmin(2)));
    }
  }
  CHECK(equal(arange(300001, here()).sum(), int64_t{300001} * 150000));
}

TEST_CASE("argmax gives the first tie or the first NaN, in narrow columns and in short rows") {
  for (const Shape& shape : {Shape{203, 2}, Shape{203, 7}, Shape{24, 301}, Shape{5, 301}}) {
    INFO(shape);
    const Tensor place = arange(shape[0], here()).unsqueeze(1),
                 first = (arange(shape[1], here()) * 5 / shape[1]).to(DType::i64);
    const Tensor ties = (place >= first).to(DType::f32), nans = where(place >= first, NAN, ties + 9);
    for (const Tensor& x : {ties, nans}) {
      CHECK(equal(x.argmax(0), first));
      CHECK(equal(x.transpose(0, 1).clone().argmax(1), first));
    }
  }
}

TEST_CASE("logsumexp reads its input in any order of axes") {
  const Tensor block = randn({5, 37, 3}, here(DType::f64));
  for (const Axes& order : {Axes{0, 2, 1}, Axes{1, 2, 0}, Axes{2, 0, 1}, Axes{2, 1, 0}}) {
    const Tensor x = block.permute(order);
    for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2}, Axes{0, 2}}) {
      CHECK(close(logsumexp(x, axes), log(exp(x).sum(axes))));
    }
  }
}

TEST_CASE("triangles of wide and tall matrices end at every diagonal") {
  for (const Shape& shape : {Shape{2, 3, 11}, Shape{1, 11, 3}, Shape{1, 0, 4}}) {
    const Tensor x = rand(shape, here()) + 1, above = arange(shape[2], here()) - arange(shape[1], here()).unsqueeze(1);
    for (const int64_t diagonal : {INT64_MIN, int64_t{-3}, int64_t{0}, int64_t{1}, int64_t{7}, INT64_MAX}) {
      CHECK(equal(tril(x, diagonal), where(above <= diagonal, x, 0)));
      CHECK(equal(triu(x, diagonal), where(above >= diagonal, x, 0)));
    }
  }
}

TEST_CASE("results too large for the cache arrive whole" * doctest::skip(emulated())) {
  const Tensor x = arange((3 << 20) + 5, here(DType::f32)), doubled = x + x;
  CHECK(doubled.slice(0, 1, x.numel()).to(DType::i32).sum().item<int64_t>() == x.numel() * (x.numel() - 1));
  CHECK(all(full(x.shape(), 3.0, here()) == 3).item<bool>());
}

TEST_CASE("single precision functions are within a few roundings everywhere") {
  const auto check = [](const std::function<Tensor(const Tensor&)>& f, double low, double high, double error) {
    const Tensor x = linspace(low, high, 20001, here());
    CHECK(close(f(x), f(x.to(DType::f64)), error, 1e-37));
  };
  // The CUDA C++ Programming Guide allows expf 2 ulp, counted from the correctly rounded result.
  const double exp_error = device().is_cuda() ? 2.5 * std::numeric_limits<float>::epsilon() : 2e-7;
  check([](auto& x) { return exp(x); }, -87, 88.7, exp_error);
  for (const double reach : {1e-30, 0.3, 12.0, 1e4, 2e6, 1e38}) {
    INFO(reach);
    check([](auto& x) { return sin(x); }, -reach, reach, 3e-7);
    check([](auto& x) { return cos(x); }, -reach, reach, 3e-7);
    check([](auto& x) { return tanh(x); }, -reach, reach, 4e-7);
    check([](auto& x) { return erf(x); }, -reach, reach, 3e-7);
  }
  check([](auto& x) { return pow(x, x / 2); }, 0, 45, 2e-7);
  check([](auto& x) { return pow(x, 5); }, -9, 9, 2e-7);
  check([](auto& x) { return nn::gelu(x); }, -3, 10, 1e-6);
  check([](auto& x) { return nn::softplus(x); }, -80, 20, 4e-7);
  CHECK(equal(pow(2, arange(20, here(DType::f32))), pow(2, arange(20, {DType::f64}))));
}

TEST_CASE("single precision functions keep their limits and signs, whatever their neighbours hold") {
  const Tensor x =
      make({0., -0., 1e-40, 0.4, -2.5, 20., -20., 88.72, 88.73, -200., 3e6, -3e38, HUGE_VAL, -HUGE_VAL, NAN});
  const std::function<Tensor(const Tensor&)> functions[] = {
      [](auto& v) { return sin(v); }, [](auto& v) { return cos(v); }, [](auto& v) { return tanh(v); },
      [](auto& v) { return erf(v); }, [](auto& v) { return exp(v); }};
  for (const auto& f : functions) {
    const Tensor together = f(x), expected = f(x.to(DType::f64)).to(DType::f32);
    for (int64_t i = 0; i < x.numel(); ++i) {
      INFO("function ", &f - functions, " of ", x[i].item());
      const double got = together[i].item(), alone = f(x[i]).item(), wanted = expected[i].item();
      if (std::isnan(wanted)) {
        CHECK((std::isnan(got) && std::isnan(alone)));
        continue;
      }
      const bool is_limit = wanted == std::round(wanted) && (std::abs(wanted) <= 1 || std::isinf(wanted));
      CHECK(got == alone);
      CHECK((is_limit ? got == wanted : std::abs(got / wanted - 1) < 4e-7));
      if (x[i].item() == 0) CHECK(std::signbit(got) == (wanted == 0 && i == 1));
    }
  }
}

TEST_CASE("powers of either zero are the C library's") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double base : {0.0, -0.0}) {
      for (const double exponent : {-HUGE_VAL, -3.0, -0.5, 0.0, 1.7, 3.0, HUGE_VAL}) {
        const double got = pow(full({1}, base, here(dtype)), full({1}, exponent, here(dtype))).item();
        CHECK(got == std::pow(base, exponent));
        CHECK(std::signbit(got) == std::signbit(std::pow(base, exponent)));
      }
    }
    CHECK(std::isnan(pow(zeros({1}, here(dtype)), full({1}, NAN, here(dtype))).item()));
  }
}

TEST_CASE("exp of doubles is within a few roundings up to the ends of its range") {
  const Tensor x = linspace(-708.3, 709.78, 5001, here(DType::f64));
  const std::vector<double> given = x.to_vector<double>(), got = exp(x).to_vector<double>();
  double worst = 0;
  for (std::size_t i = 0; i < given.size(); ++i) worst = std::max(worst, std::abs(got[i] / std::exp(given[i]) - 1));
  CHECK(worst < 1e-15);
}

TEST_CASE("a bad index is found in any thread's share" * doctest::skip(emulated())) {
  for (const int64_t place : {0, 199'999}) {
    const Tensor index = zeros({200'000}, here(DType::i64));
    index[place].fill_(3);
    CHECK_ERROR(gather(ones({3}, here()), 0, index), std::to_string(place));
  }
}

TEST_CASE("every loop of gather and scatter_add stops at a bad index") {
  // Short and long sums, along adjacent and strided lines, and into a table that is much larger or empty.
  for (const DType dtype : {DType::f32, DType::f64, DType::i64}) {
    for (const Shape& shape : {Shape{5, 1}, Shape{5, 3}, Shape{70, 1}, Shape{70, 3}}) {
      for (const int64_t length : {0, 4, 400}) {
        const Tensor table = zeros(shape.with(0, length), here(dtype)), index = zeros(shape, here(DType::i64));
        index(-1, -1) = length == 4 ? -(int64_t{1} << 50) : length;
        CHECK_ERROR(gather(table, 0, index), "out of range");
        CHECK_ERROR(scatter_add(table, 0, index, ones(shape, here(dtype))), "out of range");
      }
    }
  }
}

TEST_CASE("long copies, fills and casts reach every element" * doctest::skip(emulated())) {
  constexpr int64_t kLength = 20'011;
  for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64, DType::u8}) {
    const Tensor places = arange(3 * kLength, here(DType::i64)).reshape({3, kLength}), x = (places % 251).to(dtype);
    for (const int64_t step : {1, 2, 5, 70}) {
      CHECK(equal(x.slice(1, 1, kLength, step).clone(), places.slice(1, 1, kLength, step) % 251));
    }
    CHECK(equal(tril(x, 5000), x * (places % kLength <= arange(3, here(DType::i64)).unsqueeze(1) + 5000).to(dtype)));
    x.slice(1, 1, kLength).fill_(7);
    CHECK(equal(x, where(places % kLength == 0, places % 251, 7)));
  }
  // Results of this size bypass the cache.
  const Tensor whole = arange((3 << 20) + 5, here(DType::i32));
  for (const DType dtype : {DType::f32, DType::f64}) CHECK((whole.to(dtype) == whole).all().item<bool>());
}

TEST_CASE("integer sums across memory take every row") {
  for (const int64_t rows : {4, 5, 9, 70}) {
    for (const int64_t columns : {3, 40}) {
      const Tensor x = randint(1000, {rows, columns}, here());
      CHECK(equal(sum(x, 0), sum(x.to(DType::f64), 0)));
    }
  }
}

TEST_CASE("narrow copies and broadcasts keep every bit, and stay inside their rows") {
  for (const int64_t width : {2, 3, 7, 8, 19}) {
    // As doubles, these integers would be signalling NaNs.
    const Tensor column = arange(50, here()).unsqueeze(1) + int64_t{0x7ff0000000000001};
    Tensor wide = zeros({50, width + 1}, here(DType::i64));
    wide.slice(1, 0, width).copy_(column);
    CHECK((wide.slice(1, 0, width).clone() == column).all().item() == 1);
    CHECK(wide.slice(1, width, width + 1).any().item() == 0);
  }
}

TEST_CASE("copies of every n-th element keep every bit, up to the end of the memory") {
  for (const DType dtype : {DType::i32, DType::i64}) {
    const int64_t nan_bits = dtype == DType::i32 ? 0x7f800001 : 0x7ff0000000000001;
    for (int64_t step = 2; step <= 9; ++step) {
      for (const int64_t count : {5, 9, 16, 17, 33, 70}) {
        const Tensor x = (arange(2 * ((count - 1) * step + 1), here(dtype)) + nan_bits).reshape({2, -1});
        const Tensor expected = x.slice(1, 0, 1) + arange(count, here(dtype)) * step;
        CHECK((x.slice(1, 0, x.size(1), step).clone() == expected).all().item() == 1);
      }
    }
  }
}

TEST_CASE("copies are right across their tiles") {
  for (const Shape& shape : {Shape{2, 37, 150}, Shape{2, 3, 1100}, Shape{2, 1100, 3}, Shape{1100, 2, 3}}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::i32}) {
      const Tensor x = arange(shape.product(0, 3), here(dtype)).reshape(shape);
      const Tensor expected = arange(shape[0]).reshape({-1, 1, 1}) * shape.product(1, 3) +
                              arange(shape[2]).unsqueeze(1) + arange(shape[1]) * shape[2];
      CHECK(equal(x.transpose(1, 2).clone(), expected));
      CHECK(equal(x.transpose(1, 2).clone() + x.transpose(1, 2), 2 * expected));
    }
  }
}

}  // namespace
}  // namespace test
