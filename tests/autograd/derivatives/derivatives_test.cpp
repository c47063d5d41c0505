// custom_op, the derivatives of whole functions, recompute, hooks and retain_grad.

#include <thread>

#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

Tensor cubed(T x) { return x * x * x; }

CustomOp cube_op() {
  return custom_op(
      "cube", [](In in) { return cubed(in[0]); }, [](In in, T, T g) { return Tensors{3.0 * in[0] * in[0] * g}; });
}

const bool added = add_rows({
    {"custom_op", [](int64_t n) { return Inputs{{{2, n}}}; }, [](In x) { return cube_op()(x); },
     [](In x) { return pow(x[0], 3); }},
    // A saved tensor has no derivative, which is no obstacle while none is asked of it.
    {"custom_op with a saved tensor", [](int64_t n) { return Inputs{{{2, n}}}; },
     [](In x) {
       return custom_op(
           "ramp", [](In in, Tensors& saved) { return square(saved.emplace_back(nn::relu(in[0]))); },
           [](In in, T, T g, In saved) { return where(saved[0] > 0, 2 * g * in[0], 0); })(x);
     },
     [](In x) { return x[0] * x[0] * (x[0] > 0); }},
    {"recompute", [](int64_t n) { return Inputs{{{2, n}}, {{n}}}; },
     [](In x) { return recompute([](T a, T b) { return sin(a * b); }, x); }, [](In x) { return sin(x[0] * x[1]); }},
});

TEST_CASE("custom_op hands contiguous tensors to a kernel on raw pointers") {
  const auto scale = custom_op(
      "scale",
      [](In in) {
        const Tensor out = zeros_like(in[0]);
        const auto x = in[0].data<float>();
        for (std::size_t i = 0; i < x.size(); ++i) out.mutable_data<float>()[i] = 2 * x[i];
        return out;
      },
      [](In, T, T g) {
        for (float& value : g.mutable_data<float>()) value *= 2;
        return Tensors{g};
      });
  const Tensor x = tensor({{1., 2.}, {3., 4.}}, {.requires_grad = true});
  const Tensor y = scale({x.transpose(0, 1)});
  CHECK(equal(y, {{2., 6.}, {4., 8.}}));
  // The sum's gradient is expanded, and the addition hands one gradient to both sides.
  (y + x).sum().backward({.retain_graph = true});
  CHECK(equal(x.grad(), {{3., 3.}, {3., 3.}}));
  const Tensor seed = ones({2, 2});
  y.backward(seed);
  CHECK(equal(seed, ones({2, 2})));
}

TEST_CASE("custom_op keeps what each call saves, and outlives its handle") {
  const Tensor x = leaf({1., 2.});
  Tensor y;
  {
    const auto op = custom_op(
        std::string("exp ") + "twice over", [](In in, Tensors& saved) { return 2 * saved.emplace_back(exp(in[0])); },
        [](In, T, T g, In saved) { return Tensors{2 * g * saved[0]}; });
    y = op({x}) + op({2 * x});
  }
  CHECK(tape_table(y).find("exp twice over(#0)") != std::string::npos);
  y.sum().backward();
  CHECK(close(x.grad(), 2 * exp(x) + 4 * exp(2 * x)));
}

TEST_CASE("custom_op takes integer and absent inputs, and may return an input") {
  const auto first = custom_op("first", [](In in) { return in[0]; }, [](In, T, T g) { return Tensors{g, {}, {}}; });
  const Tensor x = leaf({1., 2.});
  const Tensor y = first({x, make({1, 2}), Tensor()});
  y.sum().backward();
  CHECK(equal(x.grad(), {1., 1.}));
  y.detach().fill_(0);
  CHECK(equal(x, {1., 2.}));
}

TEST_CASE("custom_op refuses writes and gradients that do not fit") {
  const Tensor x = leaf({{1., 2., 3.}});
  const auto run = [&](Tensors (*backward)(In, T, T)) {
    custom_op("mine", [](In in) { return in[0].expand({2, 3}); }, backward)({x}).sum().backward();
  };
  CHECK_ERROR(run([](In, T, T g) { return Tensors{g}; }), "mine: its backward gave a gradient of shape (2, 3)");
  CHECK_ERROR(run([](In, T, T g) { return Tensors{g.sum(0)}; }), "shape (3");
  CHECK_ERROR(run([](In, T, T g) { return Tensors{g, g}; }), "2 gradients for 1 inputs");
  CHECK_ERROR(run([](In in, T, T) { return Tensors{in[0] > 0}; }), "gradient of boolean");
  CHECK_FALSE(x.grad().defined());

  const Tensor h = x * 1, y = cube_op()({h}), z = cube_op()({x});
  h.detach().fill_(0);
  z.detach().fill_(0);
  CHECK_ERROR(y.sum().backward(), "cube: its backward needs its input");
  CHECK_ERROR(z.sum().backward(), "cube: its backward needs its result");
  const auto writer = custom_op("writer", [](In in) { return in[0] += 1; }, [](In, T, T g) { return Tensors{g}; });
  CHECK_ERROR(writer({h}), "wrote to input 0");
}

TEST_CASE("a second derivative through a backward that left the tape throws") {
  const Tensor x = leaf(2.);
  const auto second = [&](auto backward) {
    const auto op =
        custom_op("cube", [](In in, Tensors& saved) { return saved.emplace_back(in[0] * in[0]) * in[0]; }, backward);
    // The other term keeps the first derivative on the tape, so that a lost term would go unnoticed.
    const Tensor slope = grad(op({x}) + x * x, {x}, {.create_graph = true})[0];
    CHECK(slope.item() == 16);
    return grad(slope, {x})[0].item();
  };
  using Backward = Tensor (*)(In, T, T, In);
  const Backward kLeaving[] = {
      [](In in, T, T g, In) { return 3 * g * in[0] * in[0].item(); },
      [](In in, T, T g, In) { return 3 * g * in[0] * in[0].detach(); },
      [](In in, T, T g, In) { return 3 * g * in[0] * in[0].to(Device::cpu()).data<float>()[0]; },
      [](In in, T, T g, In) { return 3 * g * in[0] * in[0].to_vector<double>()[0]; },
      [](In, T, T g, In saved) { return 3 * g * saved[0]; },
      [](In in, T, T g, In) {
        const NoGrad guard;
        return 3 * g * in[0] * in[0];
      },
  };
  for (const Backward backward : kLeaving) CHECK_ERROR(second(backward), "cube: it has no second derivative");
  CHECK(second(+[](In in, T out, T g, In) { return 3 * g * out / in[0] * (in[0] > 0); }) == 14);
  CHECK(second(+[](In in, T, T g, In) { return 3 * g * cube_op()(in) / in[0]; }) == 14);
}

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

TEST_CASE("a result that was written through a view does not pass for a constant") {
  const auto assemble = [](const Tensor& x) {
    Tensor out = zeros_like(x);
    out[0].copy_(x[0] * x[1]);
    return out;
  };
  const Tensor x = make({2., 5.});
  CHECK_ERROR(jacobian(assemble, x), "changed in place");
  CHECK_ERROR(jvp(assemble, x, x), "changed in place");
  const auto op = custom_op(
      "assembled", [](const Tensors& in) { return in[0].sum(); },
      [&](const Tensors& in, const Tensor&, const Tensor&) { return Tensors{assemble(in[0])}; });
  CHECK_ERROR(hessian([&](const Tensor& v) { return op({v}); }, x), "changed in place");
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

TEST_CASE("a custom op loses no derivative through what it captures") {
  const Tensor x = leaf({1., 2.}), w = leaf(3.);
  Tensor kept;
  const auto caching = custom_op(
      "caching", [&](const Tensors& in) { return kept = exp(in[0]), exp(in[0]); },
      [&](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g * kept}; });
  CHECK(close(grad(caching({x}).sum(), x), exp(x)));
  CHECK_ERROR(hessian([&](const Tensor& v) { return caching({v}).sum(); }, x), "no second derivative");
  const auto scaling = custom_op(
      "scaling", [&](const Tensors& in) { return in[0] * w; },
      [&](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g * w}; });
  CHECK_ERROR(scaling({x}), "Pass it as an input");
  w.set_requires_grad(false);
  CHECK(equal(grad(scaling({x}).sum(), x), {3, 3}));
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
