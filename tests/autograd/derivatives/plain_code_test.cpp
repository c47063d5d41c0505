// gradcheck on code that knows nothing of reel, and custom ops with several outputs or written in xtensor.

#include <cmath>
#include <reel/xtensor.hpp>
#include <span>

#include "../../support/checks.hpp"

namespace test {
namespace {

using In = const Tensors&;
using Vector = std::vector<double>;

TEST_CASE("gradcheck takes a function and its gradient on vectors or spans") {
  const auto f = [](const Vector& x) { return x[0] * std::sin(x[1]); };
  const Vector at{0.5, 2};
  CHECK(gradcheck(f, [](const Vector& x) { return Vector{std::sin(x[1]), x[0] * std::cos(x[1])}; }, at));
  const auto wrong = gradcheck(f, [](const Vector& x) { return Vector{std::sin(x[1]), std::cos(x[1])}; }, at);
  CHECK_MESSAGE((wrong.verdict == Verdict::fail && wrong.reason.find("input 0[1]") != std::string::npos), wrong);
  CHECK(gradcheck(f, [](const Vector&) { return Vector{1}; }, at).verdict == Verdict::fail);

  const std::vector<float> floats{0.5F, 2};
  const auto pair = [](std::span<const float> x) { return std::vector{x[0] * x[1], x[1]}; };
  const auto pull_back = [](std::span<const float> x, std::span<const float> upstream, std::span<float> out) {
    out[0] = upstream[0] * x[1];
    out[1] = upstream[0] * x[0] + upstream[1];
  };
  CHECK(gradcheck(pair, pull_back, std::span(floats)));
}

TEST_CASE("gradcheck takes a function and its gradient on xtensor arrays") {
  using Array = xt::xarray<double>;
  const Array at{{1, 2}, {3, 4}};
  const auto f = [](const Array& x) { return xt::sum(x * x)(); };
  CHECK(gradcheck(f, [](const Array& x) { return 2 * x; }, at));
  CHECK(gradcheck(f, [](const Array& x) { return 3 * x; }, at).verdict == Verdict::fail);
  CHECK(gradcheck([](const Array& x) { return xt::sin(x); },
                  [](const Array& x, const Array& g) { return g * xt::cos(x); }, at));
}

TEST_CASE("a custom op may have several outputs") {
  const auto op = custom_op(
      "parts", [](In in) { return Tensors{exp(in[0]), in[0].argmax(), square(in[0]).sum()}; },
      [](In in, In out, In grad) {
        CHECK_FALSE(grad[1].defined());
        return grad[0] * out[0] + 2 * grad[2] * in[0];
      });
  const Tensor x = leaf({{1., 3.}, {2., 0.}});
  const Tensors out = op({x});
  CHECK(out[0].shape() == x.shape());
  CHECK(equal(out[1], 1));
  CHECK(equal(out[2], 14.));
  out[2].backward();
  CHECK(equal(x.grad(), {{2., 6.}, {4., 0.}}));
  CHECK(gradcheck(op, {x}, {.order = 2}));

  const auto scaled = custom_op(
      "scaled",
      [](In in, Tensors& saved) {
        saved.push_back(2 * in[0]);
        return Tensors{square(in[0]), in[0] > 1};
      },
      [](In, In, In grad, In saved) { return grad[0] * saved.back(); });
  CHECK(gradcheck(scaled, {x}));
  const auto mixed = custom_op(
      "mixed", [](In in) { return Tensors{in[0].to(DType::f32), in[0].to(DType::f64)}; },
      [](In, In, In g) { return g[0]; });
  CHECK_ERROR(mixed({x}), "one dtype");
}

TEST_CASE("a custom op may be written in xtensor expressions") {
  const Tensors inputs{tensor({1., 2.}), tensor({3., 0.5})};
  const auto exponential = xtensor_op<double>(
      "exp", [](const auto& in) { return xt::exp(in[0]); },
      [](const auto&, const auto& out, const auto& g) { return g * out; });
  CHECK(gradcheck(exponential, {inputs[0]}));
  const auto both = xtensor_op<double>(
      "both", [](const auto& in) { return std::tuple(in[0] * in[1], in[0] - in[1]); },
      [](const auto& in, const auto&, const auto& g) { return std::tuple(g[0] * in[1] + g[1], g[0] * in[0] - g[1]); });
  CHECK(gradcheck(both, inputs));
}

}  // namespace
}  // namespace test
