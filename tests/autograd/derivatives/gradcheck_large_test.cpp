// gradcheck where finite differences are at their limits: large inputs, f32, small entries and noisy forwards.

#include <cmath>

#include "../../support/checks.hpp"

namespace test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

bool mentions(const GradcheckReport& report, const char* words) {
  return report.reason.find(words) != std::string::npos;
}

/// sin, with the last entry of its gradient times `factor`.
CustomOp tail_op(double factor, int& calls) {
  const auto forward = [&calls](In in) {
    ++calls;
    return sin(in[0]);
  };
  return custom_op("tail", forward, [=](In in, T, T g) {
    const Tensor d = g * cos(in[0]);
    d[-1] *= factor;
    return Tensors{d};
  });
}

Tensor tail_input(int64_t size) {
  manual_seed(0);
  const Tensor x = randn({size});
  x[-1].fill_(0.1);
  return x;
}

TEST_CASE("gradcheck in f32 checks a custom op alone where a loss hides its entries") {
  const Tensor x = tail_input(6000);
  const GradcheckOptions options{.dtype = DType::f32};
  int calls = 0;
  const auto check = [&](double factor) {
    return gradcheck([&](T v) { return square(tail_op(factor, calls)({v}) - 3).mean(); }, {x}, options);
  };
  const GradcheckReport right = check(1);
  CHECK_MESSAGE((right && mentions(right, "alone")), right);
  for (const double factor : {0.0, 1.02}) {
    const GradcheckReport wrong = check(factor);
    CHECK_MESSAGE((wrong.culprit == "tail" && mentions(wrong, "input 0[5999]")), wrong);
  }
  // Right ops prove nothing if a value leaves the tape between them, or a hook changes a gradient.
  const auto cut = [&](T v) { return square(tail_op(1, calls)({v}) - 3).mean() + 1e-5 * v[0].detach(); };
  CHECK_FALSE(gradcheck(cut, {x}, options));
  const GradcheckReport coarse = gradcheck([](T v) { return square(sin(v) - 3).mean(); }, {x}, options);
  CHECK_MESSAGE((coarse.verdict == Verdict::inconclusive && mentions(coarse, "could hide")), coarse);
}

TEST_CASE("gradcheck finds a fault among entries that are small beside the largest") {
  manual_seed(0);
  const Tensor x = 4 * randn({1500});
  const auto total = [](double factor) {
    return custom_op(
        "total", [](In in) { return exp(in[0]).sum(); },
        [=](In in, T, T g) { return Tensors{g * exp(in[0]) * where(in[0] < 0, factor, ones_like(in[0]))}; });
  };
  CHECK(gradcheck(total(1), {x}));
  CHECK(gradcheck(total(0), {x}).culprit == "total");
  CHECK(gradcheck(total(1.01), {x}).culprit == "total");
}

TEST_CASE("gradcheck does not fail a right gradient for a ripple that its steps jump over") {
  manual_seed(0);
  for (int i = 0; i < 20; ++i) {
    const auto report =
        gradcheck([](T x) { return x + 0.01 * sin(x); }, {3e4 * (1 + rand({1}))}, {.dtype = DType::f32});
    CHECK_MESSAGE(report.verdict != Verdict::fail, report);
  }
}

TEST_CASE("gradcheck says that a forward solved to a tolerance is noisy, and still finds a gross fault in it") {
  const auto solve = [](In in) {
    auto values = in[0].to_vector<double>();
    for (double& m : values) {
      double e = m;
      for (double change = 1; std::abs(change) > 1e-5; e += change) change = m + 0.6 * std::sin(e) - e;
      m = e;
    }
    return from_data(values, in[0].shape());
  };
  const auto kepler = [&](double eccentricity) {
    return custom_op("kepler", solve, [=](In, T e, T g) { return Tensors{g / (1 - eccentricity * cos(e))}; });
  };
  const Tensor x = arange(40).to(DType::f64) / 13 + 0.01;
  int noisy = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const GradcheckReport report = gradcheck(kepler(0.6), {x[i]});
    CHECK_MESSAGE(report.verdict != Verdict::fail, report);
    noisy += mentions(report, "looks noisy") ? 1 : 0;
  }
  CHECK(noisy > 0);
  CHECK(gradcheck(kepler(0.5), {x}).culprit == "kepler");
}

TEST_CASE("gradcheck reports a fault in a large op within a few hundred calls") {
  int calls = 0;
  const GradcheckReport report = gradcheck(tail_op(0, calls), {tail_input(3000)});
  CHECK_MESSAGE(report.culprit == "tail", report);
  CHECK(calls < 400);
}

}  // namespace
}  // namespace test
