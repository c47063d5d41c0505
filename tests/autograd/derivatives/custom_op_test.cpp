#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

CustomOp cube_op() {
  return custom_op(
      "cube", [](In in) { return in[0] * in[0] * in[0]; },
      [](In in, T, T g) { return Tensors{3.0 * in[0] * in[0] * g}; });
}

const bool added_custom_ops = add_rows({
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

TEST_CASE("a custom op loses no derivative through what it captures") {
  const Tensor x = leaf({1., 2.}), w = leaf(3.);
  Tensor kept;
  const auto caching = custom_op(
      "caching", [&](In in) { return kept = exp(in[0]), exp(in[0]); }, [&](In, T, T g) { return Tensors{g * kept}; });
  CHECK(close(grad(caching({x}).sum(), x), exp(x)));
  CHECK_ERROR(hessian([&](T v) { return caching({v}).sum(); }, x), "no second derivative");
  const auto scaling =
      custom_op("scaling", [&](In in) { return in[0] * w; }, [&](In, T, T g) { return Tensors{g * w}; });
  CHECK_ERROR(scaling({x}), "Pass it as an input");
  w.set_requires_grad(false);
  CHECK(equal(grad(scaling({x}).sum(), x), {3, 3}));
}

TEST_CASE("a custom forward may use its own leaves and its inputs, but not read a captured parameter") {
  const Tensor x = leaf({1., 2.}), w = leaf(3.);
  const auto with_forward = [](std::function<Tensor(In)> forward) {
    return custom_op("op", std::move(forward), [](In, T, T g) { return Tensors{g}; });
  };
  CHECK(equal(with_forward([](In in) { return in[0].clone().set_requires_grad() + 1; })({x}), {2, 3}));
  CHECK(equal(with_forward([](In in) { return in[0] + leaf(1.); })({x}), {2, 3}));
  CHECK(equal(with_forward([&](In) { return x + 1; })({x}), {2, 3}));
  CHECK(equal(with_forward([&](In in) { return in[0] + w.detach(); })({x}), {4, 5}));
  CHECK_ERROR(with_forward([&](In in) { return in[0] + w.item(); })({x}), "Pass it as an input");
  const auto inner = with_forward([&](In in) { return in[0] + w; });
  CHECK_ERROR(with_forward(inner)({x}), "Pass it as an input");
  const NoGrad guard;
  CHECK(equal(with_forward(inner)({x}), {4, 5}));
}

TEST_CASE("a custom op has no second derivative through a captured tensor that its kernel filled") {
  const Tensor slope = zeros({}, {DType::f64});
  const auto square = custom_op(
      "square", [&](In in) { return slope.mutable_data<double>()[0] = 2 * in[0].item(), in[0] * in[0]; },
      [&](In, T, T g) { return Tensors{g * slope}; });
  CHECK(jacobian(square, {tensor(3.)})[0].item() == 6);
  CHECK_ERROR(hessian([&](T v) { return square({v}); }, tensor(3.)), "no second derivative");
}

TEST_CASE("a custom backward keeps its second derivative when it finds indices or masks") {
  const auto square = custom_op(
      "square", [](In in) { return in[0] * in[0]; },
      [](In in, T, T g) { return Tensors{where(isfinite(in[0]) & (in[0].argmax() >= 0), 2 * in[0] * g, 0)}; });
  CHECK(equal(hessian([&](T v) { return square({v}).sum(); }, make({1., 2.})), {{2, 0}, {0, 2}}));
}

}  // namespace
}  // namespace test
