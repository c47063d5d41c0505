// The derivatives of whole functions, recompute, hooks and retain_grad.

#include <thread>

#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

Tensor cubed(T x) { return x * x * x; }

const bool added_recompute = add_rows({
    {"recompute", [](int64_t n) { return Inputs{{{2, n}}, {{n}}}; },
     [](In x) { return recompute([](T a, T b) { return sin(a * b); }, x); }, [](In x) { return sin(x[0] * x[1]); }},
});

TEST_CASE("jacobian puts the output's axes first, and gives zeros for what is unused") {
  const Tensor a = make({{1., 2., 3.}, {4., 5., 6.}}), x = make({1., -1., 2.});
  CHECK(equal(jacobian([&](T v) { return matmul(a, v); }, x), a));
  CHECK(equal(jacobian([](T v) { return v.slice(0, 0, 0); }, x), zeros({0, 3})));
  const auto blocks = jacobian([](T m, T v) { return Tensors{matmul(m, v), v * v}; }, {a, x});
  CHECK(equal(blocks[0][0], {{{1., -1., 2.}, {0., 0., 0.}}, {{0., 0., 0.}, {1., -1., 2.}}}));
  CHECK(equal(blocks[1][0], zeros({3, 2, 3})));
  CHECK(equal(blocks[1][1], {{2., 0., 0.}, {0., -2., 0.}, {0., 0., 4.}}));
  CHECK_FALSE(x.requires_grad());
  CHECK_ERROR(jacobian(cubed, make({1, 2})), "must be f32 or f64");
  CHECK_ERROR(jacobian(cubed, {x, x}), "does not take 2 tensors");
}

TEST_CASE("hessian and the three products agree with the closed forms") {
  const Tensor x = leaf({1., 2.}), v = make({3., -1.});
  const auto f = [](T p) { return p[0] * p[0] * cubed(p[1]); };
  const NoGrad works_anyway;
  CHECK(equal(hessian(f, x), {{16., 24.}, {24., 12.}}));
  CHECK(equal(hessian([](T p) { return p.sum(); }, x), zeros({2, 2})));
  CHECK(equal(hessian([](T p, T q) { return (p * q * q).sum(); }, {x, v})[0][1], {{6., 0.}, {0., -2.}}));
  const auto [value, curvature] = hvp(f, x, v);
  CHECK(value.item() == 8);
  CHECK_FALSE(value.requires_grad());
  CHECK(equal(curvature, {24., 60.}));
  const auto g = [](T p) { return p.cumsum(0) * p[0]; };
  CHECK(equal(jvp(g, x, v).product, {6., 11.}));
  CHECK(equal(vjp(g, x, v).product, {2., -1.}));
  CHECK(equal(jvp([](In in) { return in[0] * in[1]; }, {x, v}, {v, x}).product, {10., 5.}));
  CHECK_FALSE(x.grad().defined());
  CHECK_ERROR(hessian(g, x), "must return a scalar");
  CHECK_ERROR(jvp(g, x, v[0]), "needs a vector of that shape");
  CHECK_ERROR(vjp(g, x, {v, v}), "1 outputs need as many vectors");
}

TEST_CASE("derivatives of functions nest with create_graph, and hold what they capture constant") {
  const Tensor x = leaf(2.);
  CHECK(jacobian([&](T p) { return p * x; }, x, {.create_graph = true}).item() == 2);
  CHECK(jacobian([](T p) { return hessian(cubed, p, {.create_graph = true}); }, x).item() == 6);
  jvp(cubed, x, make(1.), {.create_graph = true}).product.backward();
  CHECK(x.grad().item() == 12);
}

TEST_CASE("hooks see the whole gradient, may replace it, and can be removed") {
  const Tensor x = leaf({1., 2.}), h = x * 3;
  Tensor seen;
  h.register_hook([&](T g) { seen = g; });
  const HookHandle doubling = h.register_hook([](T g) { return 2 * g; });
  h.retain_grad();
  const Tensor loss = (h * h + h).sum();
  loss.backward({.retain_graph = true});
  CHECK(equal(seen, {7., 13.}));
  CHECK(equal(h.grad(), {14., 26.}));
  CHECK(equal(x.grad(), {42., 78.}));
  doubling.remove();
  loss.backward({.retain_graph = true});
  CHECK(equal(h.grad(), {21., 39.}));
  x.register_hook([](T g) { return g.sum(); });
  CHECK_ERROR(loss.backward(), "a hook was given");
  CHECK(equal(x.grad(), {63., 117.}));
  CHECK_ERROR(make(1.).retain_grad(), "not on the tape");
}

TEST_CASE("a result that was written through a view has its derivatives") {
  const auto assemble = [](const Tensor& x) {
    Tensor out = zeros_like(x);
    out[0].copy_(x[0] * x[1]);
    return out;
  };
  const Tensor x = make({2., 5.});
  CHECK(equal(jacobian(assemble, x), {{5, 2}, {0, 0}}));
  CHECK(equal(jvp(assemble, x, x).product, {20, 0}));
  const auto op = custom_op(
      "assembled", [](const Tensors& in) { return in[0].sum(); },
      [&](const Tensors& in, const Tensor&, const Tensor&) { return Tensors{assemble(in[0])}; });
  CHECK(equal(hessian([&](const Tensor& v) { return op({v}); }, x), {{5, 2}, {0, 0}}));
}

TEST_CASE("a generic lambda gets what the user passed, and a module is a function") {
  const Tensor x = make({0., 3.});
  CHECK(close(jacobian([](auto t) { return exp(t[0]); }, x), {1, 0}));
  CHECK(equal(jacobian([](const auto& in) { return in[0].sum(); }, {x})[0], {1, 1}));
  const nn::Linear layer(2, 3, {.device = device()});
  CHECK(equal(jacobian(layer, x), layer.weight));
  CHECK(equal(grad(recompute(std::cref(layer), x).sum(), layer.bias), {1, 1, 1}));
}

TEST_CASE("second derivatives are 0 where a function is flat or has a kink") {
  const auto curvature = [](const std::function<Tensor(const Tensor&)>& f, const Tensor& x) {
    return hvp([&](const Tensor& v) { return f(v).sum(); }, x, ones_like(x)).product;
  };
  CHECK(equal(curvature([](const Tensor& x) { return abs(x); }, make({0., 1., -1.})), {0, 0, 0}));
  const Tensor far = make({kInf, -kInf, 1e30, -1e30}), flat = zeros({4});
  CHECK(equal(curvature([](const Tensor& x) { return nn::silu(x); }, far), flat));
  CHECK(equal(curvature([](const Tensor& x) { return nn::gelu(x); }, far), flat));
  CHECK(equal(curvature([](const Tensor& x) { return nn::gelu(x, {.approximate = true}); }, far), flat));
}

TEST_CASE("recompute gives the same gradients, also to what it captures") {
  const nn::Linear layer(3, 3, {.device = device()});
  const Tensor x = randn({4, 3}, here({}, true));
  int calls = 0, hook_calls = 0;
  layer.weight.register_hook([&](T) { ++hook_calls; });
  const auto gradients = [&](bool again) {
    manual_seed(1);
    const Tensor captured = exp(layer.bias);
    const auto block = [&](T h) {
      ++calls;
      const Tensor y = tanh(layer(h)) * (rand_like(h) < 0.5) * captured;
      return Tensors{y, y.sum() * y, y.argmax()};
    };
    const auto nested = [&](T h) { return block(sin(recompute(block, h)[1])); };
    const Tensors y = again ? recompute(nested, x) : block(sin(block(x)[1]));
    Tensors result = grad((y[0] * y[1]).sum(), {x, layer.weight, layer.bias});
    result.push_back(rand({3}));
    return result;
  };
  const Tensors expected = gradients(false), got = gradients(true);
  for (std::size_t i = 0; i < got.size(); ++i) CHECK(close(got[i], expected[i], 1e-5, 1e-7));
  CHECK(calls == 2 + 5);
  CHECK(hook_calls == 2);
}

TEST_CASE("recompute notices a captured constant that keeps the result's norm") {
  const Tensor sign = make({1., 1.});
  const Tensor y = recompute([&](T h) { return h * sign; }, leaf({1., 2.}));
  sign *= -1;
  CHECK_ERROR(y.sum().backward(), "another result");
}

TEST_CASE("recompute frees what its ops saved") {
  core::Array inner;
  const Tensor x = leaf({1., 2.});
  const Tensor y = recompute(
      [&](T h) {
        const Tensor e = exp(h);
        inner = e.array();
        return e * e;
      },
      x);
  CHECK(inner.is_exclusive());
  y.sum().backward({.retain_graph = true});
  y.sum().backward();
  CHECK(close(x.grad(), 4 * exp(2 * x)));
  CHECK_ERROR(y.sum().backward(), "has freed");
}

TEST_CASE("recompute replays its own random numbers while another thread draws") {
  const Tensor x = leaf({1., 1., 1.});
  const auto noisy = [](T h) {
    const Tensor first = rand_like(h);
    std::thread([] { rand({1}); }).join();
    return h * first * rand_like(h);
  };
  const Tensor y = recompute(noisy, x);
  std::thread([&] { y.sum().backward(); }).join();
  CHECK(close(x.grad(), y));
}

TEST_CASE("recompute and gradcheck count no second batch in batch norm") {
  nn::BatchNorm2d norm(2);
  norm.to(device());
  const Tensor x = randn({3, 2, 2, 2}, here());
  const auto f = [&](T h) { return norm(h); };
  recompute(f, x).sum().backward();
  CHECK(gradcheck(f, {x}));
  CHECK(close(norm.state_dict().at("running_mean"), 0.1 * x.mean({0, 2, 3}), 1e-4, 1e-7));
}

TEST_CASE("recompute throws if the second call cannot be the same") {
  const Tensor x = leaf({1., 2.}), w = leaf({3., 4.});
  double factor = 1;
  const auto f = [&](T h) { return exp(h * factor + w); };
  const Tensor y = recompute(f, x);
  factor = 2;
  CHECK_ERROR(y.sum().backward(), "gave another result");
  factor = 1;
  w.detach() += 1e-6;
  CHECK_ERROR(y.sum().backward(), "changed in place");
  CHECK_ERROR(recompute([](T h) { return h *= 2; }, x * 1), "changed its input");
}

TEST_CASE("recompute keeps the values of an input that the user writes to through a pointer") {
  const Tensor input = tensor({1., 2.}), w = tensor(1.).set_requires_grad();
  const auto elements = input.mutable_data<float>();
  const Tensor y = recompute([&](T h) { return h * w; }, input);
  elements[0] = 100;
  CHECK(grad(y.sum(), w).item() == 3);
}

TEST_CASE("recompute notices another result among masked scores") {
  for (const double hidden : {-kInf, -1e9}) {
    double rate = 1;
    const Tensor x = leaf({0.1, 0.2, 0.3});
    const Tensor y = recompute([&](const Tensor& t) { return masked_fill(sin(t * rate), t < 0.15, hidden); }, x);
    rate = 5;
    CHECK_ERROR(softmax(y)[1].backward(), "another result");
  }
}

TEST_CASE("recompute takes one tensor several times") {
  const nn::MultiheadAttention attention(4, 2, nn::Layout::batch_first, {.device = device()});
  const Tensor x = randn({2, 3, 4}, here({}, true));
  const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v) { return attention(q, k, v); };
  CHECK(equal(grad(recompute(attend, {x, x, x}).sum(), x), grad(attend(x, x, x).sum(), x)));
}

}  // namespace
}  // namespace test
