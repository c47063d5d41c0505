// An upstream gradient of exactly 0 beats an infinite or NaN derivative, in every op and at every order.

#include <array>

#include "../../nn/layers/recurrent_op.hpp"
#include "../support/op_table.hpp"

namespace test {
namespace {

/// Their products and sums are exact.
Tensor whole_values(const Shape& shape) { return randint(-8, 9, shape, here(DType::f64)); }

TEST_CASE("an upstream gradient of 0 beats an infinite or NaN derivative") {
  using Op = Tensor (*)(const Tensor&);
#define OP(expression) [](const Tensor& x) -> Tensor { return expression; }
  const Op ops[] = {OP(sqrt(x)),
                    OP(rsqrt(x)),
                    OP(log(x)),
                    OP(log1p(x)),
                    OP(exp(x)),
                    OP(expm1(x)),
                    OP(1 / x),
                    OP(x / (x + 1)),
                    OP(x * x),
                    OP(square(x)),
                    OP(pow(x, 3)),
                    OP(pow(x, x)),
                    OP(abs(x)),
                    OP(sin(x) + cos(x)),
                    OP(tanh(x) + erf(x)),
                    OP(nn::gelu(x)),
                    OP(nn::silu(x)),
                    OP(nn::sigmoid(x)),
                    OP(nn::softplus(x)),
                    OP(nn::elu(x)),
                    OP(softmax(x, 1)),
                    OP(log_softmax(x, 1)),
                    OP(x.norm(1, true)),
                    OP(x.prod(1, true)),
                    OP(x.var(1, true)),
                    OP(x.stddev(1, true)),
                    OP(x.logsumexp(1, true)),
                    OP(nn::layer_norm(x))};
  const Tensor kept = make({{true}, {false}, {false}, {false}});
  for (const Op& op : ops) {
    INFO("op ", &op - ops);
    const Tensor x = leaf({{0.5, 2.}, {-1., 0.}, {kInf, 200.}, {kNan, 1.}}), good = leaf({{0.5, 2.}});
    const auto loss = [&](const Tensor& v) { return square(v.is(x) ? where(kept, op(v), 0) : op(v)).sum(); };
    const auto padded = [](const Tensor& g) { return pad(g, {0, 0, 0, 3}); };
    CHECK(close(grad(loss(x), x), padded(grad(loss(good), good)), 1e-6, 1e-6));
    const Tensor first = grad(loss(x), x, {.create_graph = true}),
                 expected = grad(loss(good), good, {.create_graph = true});
    CHECK(close(first, padded(expected), 1e-6, 1e-6));
    CHECK(close(grad(first[0][0], x), padded(grad(expected[0][0], good)), 1e-6, 1e-6));
  }
}

TEST_CASE("derivatives that pass through an upstream gradient of 0 stay right") {
  const auto branch = [](const Tensor& x) { return where(x > 0, sqrt(x), x); };
  const Tensor x = make({-1., 4.});
  CHECK(equal(jvp(branch, x, ones_like(x)).product, {1., 0.25}));
  CHECK(equal(hessian([&](const Tensor& v) { return branch(v).sum(); }, x), {{0., 0.}, {0., -1. / 32}}));
  CHECK(equal(hessian([](const Tensor& v) { return square(log(v)).sum(); }, make({1.})), {{2.}}));
}

// A compiled function captures nothing, so it finds what to run here.
const Function* masked_layer = nullptr;

/// The layer's result, with zeros in place of samples 1, 4, 7 and so on.
Tensor masked_result(const Tensors& inputs) {
  const Tensor y = (*masked_layer)(inputs);
  Shape per_sample{y.size(0)};
  while (per_sample.rank() < y.ndim()) per_sample.push_back(1);
  return where((remainder(arange(y.size(0), here()), 3) != 1).reshape(per_sample), y, 0);
}

/// Each element has a phase of its own, since a norm layer would cancel most digits of a nearly constant gradient.
Tensor masked_loss(const Tensors& inputs) {
  const Tensor y = masked_result(inputs).flatten();
  return sin(y + arange(y.numel(), here())).sum();
}

/// The layer is used twice, so its second gradients are added to the first in place.
Tensors masked_gradients(const Tensors& inputs) {
  return grad(masked_loss(inputs) + square(masked_result(inputs)).sum(), inputs);
}

/// Puts NaN and infinities into the samples that `masked_result` drops, and checks that no derivative changes. The
/// first `batched` inputs have the samples on their first axis.
void check_masked_samples(const Function& layer, const std::vector<Shape>& shapes, std::size_t batched = 1) {
  INFO("shapes ", shapes[0], " and ", shapes[1]);
  masked_layer = &layer;
  for (const DType dtype : {DType::f32, DType::f64}) {
    INFO("dtype ", dtype);
    Tensors clean, spoilt, direction;
    for (const Shape& shape : shapes) {
      clean.push_back((randn(shape, here(dtype)) / 8).set_requires_grad());
      direction.push_back(randn(shape, here(dtype)) / 8);
      const Tensor copy = clean.back().detach().clone();
      if (spoilt.size() < batched) {
        copy.slice(0, 1, shape[0], 3).fill_(kNan);
        copy[1].fill_(kInf);
      }
      spoilt.push_back(Tensor(copy).set_requires_grad());
    }
    const auto check = [&](const char* what, const std::function<Tensors(const Tensors&)>& derivatives) {
      INFO(std::string(what));
      const Tensors actual = derivatives(spoilt), expected = derivatives(clean);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        REQUIRE(isfinite(expected[i]).all().item<bool>());
        const double rounding = dtype == DType::f32 ? 1e-5 : 1e-13;
        CHECK(close(actual[i], expected[i], 0, rounding * abs(expected[i]).max().item()));
      }
    };
    check("first order", [](const Tensors& in) { return grad(masked_loss(in), in); });
    check("accumulated", masked_gradients);
    check("create_graph", [](const Tensors& in) { return grad(masked_loss(in), in, {.create_graph = true}); });
    check("hvp", [&](const Tensors& in) { return hvp(masked_loss, in, direction).product; });
    check("jvp", [&](const Tensors& in) { return Tensors{jvp(masked_result, in, direction).product}; });
    const auto compiled = compile(masked_gradients);
    const Tensors plain = masked_gradients(spoilt);
    for (int call = 0; call < 3; ++call) CHECK_MESSAGE(identical(compiled(spoilt), plain), compiled.program());
    CHECK_MESSAGE(compiled.replays() > 0, compiled.program());
  }
}

TEST_CASE("samples that the loss masks spoil no derivative of a matrix product") {
  manual_seed(5);
  const Function linear = [](const Tensors& in) { return nn::linear(in[0], in[1], in[2]); };
  const Function product = [](const Tensors& in) { return matmul(in[0], in[1]); };
  // These reach the CPU's tiles, whole and overlapping, and its paths for a single column and for deep products.
  std::vector<std::array<int64_t, 3>> sizes{{5, 3, 2}, {23, 37, 41}, {40, 1, 20}, {40, 70, 1}};
  if (!emulated()) sizes.insert(sizes.end(), {{7, 300, 150}, {2100, 20, 19}});
  for (const auto& [samples, in, out] : sizes) {
    check_masked_samples(linear, {{samples, in}, {out, in}, {out}});
    check_masked_samples(product, {{samples, in}, {in, out}});
  }
  check_masked_samples(product, {{4, 3, 5}, {4, 5, 6}}, 2);
  check_masked_samples(product, {{4, 2, 3}, {4, 3, 2}}, 2);
  // A compiled step moves ReLU's derivative into a product, and runs the layers block by block.
  check_masked_samples([](const Tensors& in) { return nn::linear(nn::relu(nn::linear(in[0], in[1])), in[2]); },
                       {{emulated() ? 20 : 3000, 10}, {35, 10}, {3, 35}});
}

TEST_CASE("masked samples spoil no derivative of an op between two layers") {
  manual_seed(9);
  using Op = Tensor (*)(const Tensor&);
  const Op ops[] = {[](const Tensor& x) { return tanh(x); },
                    [](const Tensor& x) { return nn::gelu(x); },
                    [](const Tensor& x) { return x * x / (x + 2); },
                    [](const Tensor& x) { return softmax(x, 1); },
                    [](const Tensor& x) { return log_softmax(x, 1); },
                    [](const Tensor& x) { return x * x.logsumexp(1, true); },
                    [](const Tensor& x) { return x * x.norm(1, true); },
                    [](const Tensor& x) { return x * x.stddev(1, true); },
                    [](const Tensor& x) { return x * x.prod(1, true); },
                    [](const Tensor& x) { return nn::layer_norm(x); },
                    [](const Tensor& x) { return cross(x, cos(x)); }};
  for (const Op& op : ops) {
    INFO("op ", &op - ops);
    check_masked_samples([&](const Tensors& in) { return nn::linear(op(nn::linear(in[0], in[1])), in[2]); },
                         {{5, 4}, {3, 4}, {2, 3}});
  }
}

TEST_CASE("in a product's gradient a zero beats NaN in every layout, and only a zero does") {
  // Few columns take the CPU's dot products if the depth is long, and else vectors that run down the columns.
  const int64_t sizes[][3] = {{2, 100, 2}, {37, 100, 1}, {37, 9, 1}, {37, 9, 2}, {1, 5, 140}, {19, 6, 70}};
  for (const auto& [rows, depth, columns] : sizes) {
    for (const bool transposed : {false, true}) {
      INFO(rows, " by ", depth, " by ", columns, ", transposed: ", transposed);
      const Tensor g = whole_values({rows, depth}), finite = whole_values({columns, depth});
      g.slice(1, 2, 4).fill_(0);
      g[0][2].fill_(1);
      const Tensor stored = (transposed ? finite.transpose(0, 1) : finite).contiguous().clone();
      const Tensor w = transposed ? stored.transpose(0, 1) : stored;
      w[-1][2].fill_(kNan);
      w[0][3].fill_(-kInf);
      const Tensor expected = matmul(g, finite.transpose(0, 1));
      expected[0][-1].fill_(kNan);
      const Tensor x = zeros({rows, columns}, here(DType::f64, true)), y = matmul(x, w);
      CHECK(isnan(y.slice(1, 2, 4)).all().item<bool>());  // A forward pass keeps to IEEE 754.
      CHECK(equal(grad(y, x, {.grad_outputs = {g}}), expected));
    }
  }
}

TEST_CASE("samples that the loss masks spoil no derivative of a convolution") {
  manual_seed(6);
  struct Channels {
    int64_t in, out, groups, stride;
  };
  // Dense, from a picture's few channels, into few channels, in narrow groups, and depthwise.
  for (const Channels c : {Channels{5, 18, 1, 1}, {1, 24, 1, 2}, {18, 1, 1, 1}, {4, 6, 2, 2}, {19, 19, 19, 1}}) {
    const Shape weight{c.out, c.in / c.groups, 3, 3};
    check_masked_samples(
        [=](const Tensors& in) {
          return nn::conv2d(in[0], in[1], in[2], {.stride = c.stride, .padding = 1, .groups = c.groups});
        },
        {{3, c.in, 3, 7}, weight, {c.out}});
    check_masked_samples(
        [=](const Tensors& in) {
          return nn::conv_transpose2d(in[0], in[1], {}, {.stride = c.stride, .groups = c.groups});
        },
        {{3, c.out, 2, 5}, weight});
  }
}

TEST_CASE("a convolution's NaN weight reaches the input's gradient only through a gradient that is not 0") {
  for (const auto& [in, out, groups] : {std::array<int64_t, 3>{18, 5, 1}, {1, 24, 1}, {19, 19, 19}}) {
    INFO(in, " to ", out, " channels");
    const Tensor x = whole_values({2, in, 3, 9}).set_requires_grad(), finite = whole_values({out, in / groups, 3, 3});
    const Tensor g = whole_values({2, out, 3, 9}), weight = finite.clone();
    g.slice(1, 0, 1).fill_(0);
    weight[0].fill_(kNan);
    const nn::Conv2dOptions options{.padding = 1, .groups = groups};
    const auto gradient = [&](const Tensor& w) {
      return grad(nn::conv2d(x, w, {}, options), x, {.grad_outputs = {g}});
    };
    CHECK(equal(gradient(weight), gradient(finite)));
    g[1][0][1][4].fill_(1);
    CHECK(isnan(gradient(weight)).sum().item<int64_t>() == 9 * in / groups);
  }
}

TEST_CASE("sequences that the loss masks spoil no derivative of a recurrent layer or of attention") {
  manual_seed(7);
  for (const backend::Cell cell : {backend::Cell::lstm, backend::Cell::gru}) {
    const int64_t gates = 5 * gate_count(cell);
    const Function layer = [=](const Tensors& in) {
      const tape::Steps steps{4, arange(0, 13, 4).array()};
      const Tensor rows = in[0].transpose(0, 1).flatten(0, 1);
      const auto result = tape::recurrence(cell, steps, rows, {in[1], in[2], {}, {}}, {}, {});
      return result.output().reshape({3, 4, 5}).transpose(0, 1);
    };
    check_masked_samples(layer, {{4, 3, 2}, {gates, 2}, {gates, 5}});

    const Tensors inputs{randn({4, 3, 2}, here({}, true)), randn({gates, 2}, here({}, true)),
                         full({gates, 5}, kNan, here({}, true))};
    const Tensor y = layer(inputs);
    for (const Tensor& g : grad(y, inputs, {.grad_outputs = {zeros_like(y)}})) CHECK(equal(g, zeros_like(g)));
  }
  const Shape heads{3, 1, 5, 4};
  for (const std::size_t batched : {1, 3}) {
    check_masked_samples([](const Tensors& in) { return nn::scaled_dot_product_attention(in[0], in[1], in[2]); },
                         {heads, heads, heads}, batched);
  }
}

TEST_CASE("channels that the loss masks spoil no derivative of batch_norm") {
  manual_seed(8);
  // The channels take the place of the samples.
  for (const Shape& shape : {Shape{20, 6}, Shape{4, 3, 8}}) {
    for (const bool training : {true, false}) {
      const Function layer = [=](const Tensors& in) {
        const Tensor x = in[0].transpose(0, 1).contiguous(), variance = ones_like(in[1]);
        return nn::batch_norm(x, zeros_like(variance), variance, in[1], in[2], {.training = training}).transpose(0, 1);
      };
      check_masked_samples(layer, {shape, {shape[0]}, {shape[0]}});
      check_masked_samples([&](const Tensors& in) { return layer({in[1], in[0], in[2]}); },
                           {{shape[0]}, shape, {shape[0]}});
    }
  }
}

TEST_CASE("matrices that the loss masks get a gradient of 0 in linear algebra" * doctest::skip(device().is_cuda())) {
  manual_seed(10);
  using Op = Tensor (*)(const Tensor&);
  const Op ops[] = {[](const Tensor& a) { return linalg::solve(a, cos(a)); },
                    [](const Tensor& a) { return linalg::solve_triangular(a, cos(a)); },
                    [](const Tensor& a) { return linalg::inverse(a); },
                    [](const Tensor& a) { return linalg::det(a); },
                    [](const Tensor& a) { return linalg::slogdet(a).log_abs; },
                    [](const Tensor& a) { return linalg::qr(a).q + linalg::qr(a).r; }};
  const auto check = [](Op op, const Tensor& good, const Tensor& bad) {
    const Tensor alone = good.clone().set_requires_grad(), both = cat({good, bad}).set_requires_grad();
    const auto loss = [&](const Tensor& a) { return sin(op(a)[0]).sum(); };
    const auto padded = [&](const Tensor& g) { return cat({g, zeros_like(bad)}); };
    CHECK(close(grad(loss(both), both), padded(grad(loss(alone), alone)), 1e-10, 1e-12));
    if (bad.max().item() == 0) return;  // A second derivative at a singular matrix is an error.
    CHECK(close(hvp(loss, both, ones_like(both)).product, padded(hvp(loss, alone, ones_like(alone)).product), 1e-10,
                1e-12));
  };
  for (const int64_t n : {3, 70}) {
    const Tensor good = randn({1, n, n}, {DType::f64}) / (4 * n) + eye(n);
    for (const Op& op : ops) {
      INFO("op ", &op - ops, " of size ", n);
      check(op, good, full_like(good, kNan));
    }
    // These two take a singular matrix, though their gradient does not exist there.
    check(ops[4], good, zeros_like(good));
    check(ops[5], good, zeros_like(good));
  }
}

}  // namespace
}  // namespace test
