// What gradcheck takes, leaves alone and reports. Its verdicts on many functions are in gradcheck_rates_test.cpp.

#include <sstream>

#include "../../support/checks.hpp"

namespace test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

Finding says(const GradcheckReport& report, Verdict verdict, const std::string& words,
             const std::string& culprit = "") {
  std::ostringstream text;
  text << report;
  const bool right =
      report.verdict == verdict && report.culprit == culprit && text.str().find(words) != std::string::npos;
  return {right ? "" : text.str() + "\nculprit: " + report.culprit};
}

/// sin, with its gradient times `factor`.
CustomOp sine_op(const char* name, double factor) {
  return custom_op(
      name, [](In in) { return sin(in[0]); }, [=](In in, T, T g) { return Tensors{factor * g * cos(in[0])}; });
}

TEST_CASE("gradcheck takes any form of function, and leaves the caller's tensors alone") {
  const Tensor w = leaf({1., 2.}), x = exp(w), labels = make({1, 0});
  (w * w).sum().backward();
  const RandomState before = random_state();
  CHECK(gradcheck([](In in) { return in[0] * in[1] * randn_like(in[0]); }, {x, w}));
  CHECK(gradcheck([](T a, T b) { return Tensors{a / b, a.argmax(), b.sum()}; }, {x, w}));
  CHECK(gradcheck([&](T a, T index) { return index_select(a * x, 0, index); }, {make({1., 2.}), labels}));
  CHECK(gradcheck(nn::sigmoid, {x}));
  CHECK(random_state() == before);
  CHECK(equal(w.grad(), {2., 4.}));
  x.sum().backward();
  const NoGrad works_anyway;
  CHECK(says(gradcheck([](T a, T b) { return a * b; }, {w, make(2.)}), Verdict::pass, "input 1 requires no gradient"));
}

TEST_CASE("gradcheck never passes what it could not check") {
  const Tensor x = leaf({1., 2.});
  CHECK(says(gradcheck([&](T) { return x * x; }, {x}), Verdict::inconclusive, "does not use input 0"));
  CHECK(says(gradcheck([](T a, T) { return a * a; }, {x, x}), Verdict::inconclusive, "does not use input 1"));
  CHECK(says(gradcheck([](T a) { return nn::relu(-a); }, {x}), Verdict::inconclusive, "every derivative is zero"));
  CHECK(says(gradcheck([](T a) { return a > 0; }, {x}), Verdict::inconclusive, "no float output"));
  CHECK(says(gradcheck([](T a) { return a * 1.5; }, {make({1, 2})}), Verdict::inconclusive, "no float input"));
  CHECK(says(gradcheck([](T a) { return a.sum(); }, {zeros({0})}), Verdict::inconclusive, "no float input"));
  CHECK(says(gradcheck([](T a) { return log(-a); }, {x}), Verdict::inconclusive, "NaN"));
  CHECK(says(gradcheck([](T a) { return a + 1e20; }, {x}), Verdict::inconclusive, "precision is lost"));
  const auto greedy = custom_op(
      "max", [](In in) { return in[0].max(); }, [](In in, T out, T g) { return Tensors{g * (in[0] == out)}; });
  CHECK(says(gradcheck(greedy, {make({2., 2., 2., 1.})}), Verdict::inconclusive, "do not add up"));
}

TEST_CASE("gradcheck's report has the op, its place, the element, both values and the seed") {
  const auto good = sine_op("good", 1), bad = sine_op("bad", 2);
  const auto f = [&](T a) { return good({bad({good({a})}).set_name("middle")}); };
  const auto report = gradcheck(f, {make({1., 0., 2.})}, {.seed = 7});
  CHECK_FALSE(report);
  CHECK(says(report, Verdict::fail, "(seed 7): fail: the backward of bad (#2 on the tape, 'middle') is wrong", "bad"));
  CHECK(says(report, Verdict::fail, "d output[1] / d input 0[1] at 0: backward gives 2, finite differences give 1 ",
             "bad"));
  CHECK(tape_table(f(leaf(1.))).find("2  middle  bad(#1)") != std::string::npos);
  CHECK(says(gradcheck([&](T a) { return recompute(f, a); }, {make({1., 2.})}), Verdict::fail, "bad", "bad"));
}

TEST_CASE("gradcheck blames no op for values that left the tape") {
  const Tensor x = make({1., 2.});
  CHECK(says(gradcheck([](T a) { return a * a.detach(); }, {x}), Verdict::fail, "input 1 of mul (#1 on the tape)"));
  CHECK(says(gradcheck([](T a) { return a / a.norm().item(); }, {x}), Verdict::fail, "has left the tape"));
  CHECK(says(gradcheck([](T a) { return exp(a).detach(); }, {x}), Verdict::fail, "no single op"));
  CHECK(gradcheck([](T a) { return where(a > 1.5, sqrt(a - 1.5), a); }, {x}));
}

struct Counting : nn::Module {
  nn::Linear& layer = add("layer", nn::Linear(3, 2, {.device = device()}));
  Tensor calls = buffer("calls", make(0.));
  double factor = 1;
  Tensor forward(T x) const {
    calls += 1;
    return sine_op("activation", factor)({recompute([this](T h) { return layer(h); }, x)}) * calls;
  }
};

TEST_CASE("gradcheck checks a module's parameters, and leaves it as it was") {
  Counting net;
  const Tensor x = randn({4, 3}, here()), pending = net.layer(x * net.layer.weight[0]).sum();
  const StateDict before = net.state_dict();
  CHECK(says(gradcheck(net, {x}, {.order = 2}), Verdict::pass, "160 derivatives"));
  CHECK(gradcheck(net, [&](T a, T y) { return nn::cross_entropy(net.forward(a), y); }, {x, make({0, 1, 1, 0})}));
  CHECK(says(gradcheck(net, [&](T a) { return matmul(net.layer.weight, a[0]); }, {x}), Verdict::inconclusive,
             "does not use layer.bias"));
  net.factor = 1.001;
  CHECK(says(gradcheck(net, {x}), Verdict::fail, "1.001 times", "activation"));
  CHECK_ERROR(gradcheck(net, {randn({4, 5}, here())}), "linear");
  for (const auto& [name, value] : net.state_dict()) {
    CHECK(value.dtype() == DType::f32);
    CHECK(equal(value, before.at(name)));
  }
  CHECK_FALSE(net.layer.weight.grad().defined());
  pending.backward();
  CHECK(net.layer.weight.grad().defined());
}

TEST_CASE("gradcheck takes a network of a million parameters in a few hundred calls") {
  nn::Sequential net{nn::Linear(784, 1024), nn::ReLU(), nn::Linear(1024, 256), nn::ReLU(), nn::Linear(256, 10)};
  net.to(device());
  int calls = 0;
  const auto loss = [&](T x, T y) {
    ++calls;
    return nn::cross_entropy(net(x), y);
  };
  CHECK(says(gradcheck(net, loss, {randn({8, 784}, here()), arange(8, here())}), Verdict::pass, "14 directions"));
  CHECK(calls < 400);
}

TEST_CASE("gradcheck checks second derivatives when asked") {
  const Tensor x = make({1., 2.});
  const auto with = [](const std::function<Tensor(T, T)>& slope) {
    return custom_op("outer", [](In in) { return -cos(in[0]); }, [=](In in, T, T g) { return slope(in[0], g); });
  };
  CHECK(says(gradcheck(with([](T a, T g) { return g * sin(a); }), {x}, {.order = 2}), Verdict::pass, "second order"));
  CHECK(gradcheck([](T a) { return 2 * a; }, {x}, {.order = 2}));
  const auto wrong = with([](T a, T g) { return g * sine_op("inner", 1.001)({a}); });
  CHECK(gradcheck(wrong, {x}));
  CHECK(says(gradcheck(wrong, {x}, {.order = 2}), Verdict::fail, "has a wrong derivative, at inner", "outer"));
  CHECK(says(gradcheck(with([](T a, T g) { return g * sin(a.detach()); }), {x}, {.order = 2}), Verdict::fail,
             "left the tape", "outer"));
  const auto two_faced = with([](T a, T g) { return g * sin(a) * (is_grad_enabled() ? 2 : 1); });
  CHECK(says(gradcheck(two_faced, {x}, {.order = 2}), Verdict::fail, "with create_graph", "outer"));
}

TEST_CASE("gradcheck compares another dtype and device with f64 on the CPU") {
  const Tensor x = make({1., 2.});
  const GradcheckOptions options{.compare_dtype = DType::f32, .compare_device = device()};
  const auto in_f32 = [](T a, double factor) { return a.dtype() == DType::f32 ? factor : 1; };
  CHECK(says(gradcheck(sine_op("sine", 1), {x}, options), Verdict::pass, "in f32 on"));
  const auto slope_off = [&](T a) { return sine_op("sine", in_f32(a, 1.01))({a}); };
  CHECK(gradcheck(slope_off, {x}));
  CHECK(says(gradcheck(slope_off, {x}, options), Verdict::fail, "in f32", "sine"));
  CHECK(says(gradcheck([&](T a) { return a * in_f32(a, 1.01); }, {x}, options), Verdict::fail, "outputs differ"));
  CHECK(says(gradcheck([](T a) { return sin(a / 3 + 1e6); }, {x}, options), Verdict::inconclusive, "rounding"));
}

TEST_CASE("gradcheck checks a float-only kernel in f32, and refuses bad options") {
  const auto twice = [](T a) { return tensor(2 * a.data<float>()[0]); };
  const auto op = custom_op("twice", [&](In in) { return twice(in[0]); }, [&](In, T, T g) { return twice(g); });
  const Tensor x = tensor(0.7);
  CHECK(gradcheck(op, {x}, {.dtype = DType::f32}));
  CHECK_ERROR(gradcheck(op, {x}), "{.dtype = DType::f32}");
  CHECK_ERROR(gradcheck(op, {x}, {.order = 3}), "order");
  CHECK_ERROR(gradcheck(op, {x}, {.dtype = DType::i64}), "f32 or f64");
  CHECK_ERROR(gradcheck(op, {x}, {.tolerance = kNan}), "tolerance");
}

}  // namespace
}  // namespace test
