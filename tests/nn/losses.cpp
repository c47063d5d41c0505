// Inputs that other frameworks have got wrong, and the losses' errors.

#include <cmath>

#include "../support/checks.hpp"

namespace test {
namespace {

constexpr double kLog2 = 0.6931471805599453;

/// Checks a loss and its gradient, fused and recorded.
void check_loss(const core::Literal& scores, const std::function<Tensor(const Tensor&)>& loss, double value,
                const core::Literal& gradient) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = leaf(scores, dtype);
    CHECK(close(loss(x), value));
    CHECK(close(grad(loss(x), {x})[0], gradient));
    CHECK(close(grad(loss(x), {x}, {.create_graph = true})[0], gradient));
  }
}

auto against(const Tensor& target, const nn::ClassLossOptions& options = {}) {
  return [=](const Tensor& x) { return nn::cross_entropy(x, target, options); };
}

TEST_CASE("cross-entropy subtracts the maximum first") {
  check_loss({1e8, 1e8}, against(make(1)), kLog2, {0.5, -0.5});
  check_loss({1e8, 1e8}, against(make({0., 1.})), kLog2, {0.5, -0.5});
  CHECK(close(log_softmax(make({1e8, 1e8})), {-kLog2, -kLog2}));
  const Tensor x = leaf({1e8, 1e8});
  CHECK(close(grad(logsumexp(x), {x})[0], {0.5, 0.5}));
}

TEST_CASE("cross-entropy takes its limits at infinity") {
  check_loss({-kInf, 0., 0.}, against(make(1)), kLog2, {0, -0.5, 0.5});
  check_loss({-kInf, 0.}, against(make({0., 1.})), 0, {0, 0});
  check_loss({-kInf, 0.}, against(make({1., 1.}), {.weight = make({0., 1.})}), 0, {0, 0});
  check_loss({-kInf, 0.}, against(make(0), {.weight = make({0., 1.}), .reduction = Reduction::sum}), 0, {0, 0});
  check_loss({kInf, 0.}, against(make(0)), 0, {0, 0});
  check_loss({kInf, 0.}, against(make(1)), kInf, {1, -1});
  check_loss({0., 1.}, [](const Tensor& p) { return nn::cross_entropy_from_probs(p, make({0., 1.})); }, 0, {0, -1});
}

TEST_CASE("lines with infinities are right at every length and on every axis") {
  for (const int64_t classes : {3, 17, 49, 130}) {
    const Tensor x = full({classes, 5}, -kInf, here());
    x[classes - 1].fill_(7);
    x[0].fill_(7);
    const Tensor expected = (x == 7).to(DType::f32) / 2, rows = x.transpose(0, 1).clone();
    CHECK(equal(softmax(x, 0), expected));
    CHECK(equal(softmax(rows, 1), expected.transpose(0, 1)));
    CHECK(close(nn::cross_entropy(rows, zeros({5}, here(DType::i64))), kLog2));
    CHECK(close(softmax(full({classes}, -kInf, here())), full({classes}, 1.0 / static_cast<double>(classes))));
    CHECK(equal(logsumexp(full({classes}, -kInf, here())), -kInf));
    rows[2][1].fill_(kNan);
    CHECK(equal(isnan(log_softmax(rows)).all(1), {false, false, true, false, false}));
  }
}

TEST_CASE("a dropped position counts for nothing, whatever it holds") {
  check_loss({{-kInf, -kInf}, {0., 0.}}, against(make({-100, 0})), kLog2, {{0, 0}, {-0.5, 0.5}});
  check_loss({{kNan, kInf}, {0., 0.}}, against(make({77, 0}), {.mask = make({0., 1e-30}), .label_smoothing = 0.5}),
             kLog2, {{0, 0}, {-0.25, 0.25}});
  check_loss({{kNan, 1.}, {0., 0.}}, against(make({{kNan, kInf}, {1., 0.}}), {.mask = make({0, 2})}), kLog2,
             {{0, 0}, {-0.5, 0.5}});
  check_loss({{kNan, kNan}, {-1., -2.}}, [](const Tensor& x) { return nn::nll_loss(x, make({-100, 1})); }, 2,
             {{0, 0}, {0, -1}});
}

TEST_CASE("a mean over nothing is 0") {
  check_loss({{1., 2.}}, against(make({-100})), 0, {{0, 0}});
  check_loss({{1., 2.}}, against(make({0}), {.weight = make({0., 1.})}), 0, {{0, 0}});
  check_loss({{1., 2.}}, against(make({0}), {.weight = make({0., 1.}), .label_smoothing = 0.5}), 0, {{0, 0}});
  check_loss({{1., 2.}}, against(make({{1., 0.}}), {.mask = make({false})}), 0, {{0, 0}});
  CHECK(equal(nn::mse_loss(zeros({0}, here()), zeros({0}, here())), 0));
}

TEST_CASE("small losses keep their relative accuracy") {
  const double tiny = std::exp(-20.0);
  const Tensor x = leaf({20., 0.});
  const Tensor loss = nn::cross_entropy(x, make(0));
  CHECK(close(loss, tiny));
  CHECK(close(grad(loss, {x})[0], {-tiny, tiny}));
  const auto binary = [](const Tensor& z) { return nn::binary_cross_entropy_with_logits(z, make({1., 0.})); };
  check_loss({20., -20.}, binary, tiny, {-tiny / 2, tiny / 2});
}

TEST_CASE("the binary loss is right far from 0") {
  CHECK(close(nn::binary_cross_entropy_with_logits(make({-14.913008}), make({1.}), {.pos_weight = make({3.})}),
              44.739025));
  const Tensor x = leaf({-kInf, 100., kInf, -kInf});
  const Tensor losses = nn::binary_cross_entropy_with_logits(
      x, make({0., 0., 1., 1.}), {.weight = make({1., 1., 1., 0.}), .reduction = Reduction::none});
  CHECK(equal(losses, {0, 100, 0, 0}));
  CHECK(equal(grad(losses.sum(), {x})[0], {0, 1, 0, 0}));
  const Tensor zero = leaf(0.);
  const Tensor slope = grad(nn::binary_cross_entropy_with_logits(zero, make(1.)), {zero}, {.create_graph = true})[0];
  CHECK(close(grad(slope, {zero})[0], 0.25));
}

TEST_CASE("activations keep NaN, and take their limits") {
  const auto check = [](const std::function<Tensor(const Tensor&)>& f, const core::Literal& values,
                        const core::Literal& slopes) {
    const Tensor x = leaf({-kInf, kInf, -1e30, 1e30});
    CHECK(close(f(x), values));
    CHECK(close(grad(f(x).sum(), {x})[0], slopes));
    CHECK(equal(f(make({kNan})), {kNan}));
  };
  check([](auto& x) { return nn::relu(x); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::sigmoid(x); }, {0, 1, 0, 1}, {0, 0, 0, 0});
  check([](auto& x) { return tanh(x); }, {-1, 1, -1, 1}, {0, 0, 0, 0});
  check([](auto& x) { return nn::silu(x); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::gelu(x); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::gelu(x, {.approximate = true}); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::softplus(x); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::elu(x); }, {-1, kInf, -1, 1e30}, {0, 1, 0, 1});
  check([](auto& x) { return nn::leaky_relu(x, 0.0); }, {0, kInf, 0, 1e30}, {0, 1, 0, 1});
}

TEST_CASE("a bad label is an error that gives its value and position") {
  const Tensor x = zeros({3, 2}, here());
  CHECK_ERROR(nn::cross_entropy(x, make({0, 1, 100})), "cross_entropy: index 100 at position 2");
  CHECK_ERROR(nn::nll_loss(x, make({0, -1, 5})), "nll_loss: index -1 at position 1");
  CHECK(close(nn::cross_entropy(x, make({0, 1, 1}, DType::u8)), kLog2));
}

TEST_CASE("the class axis is never guessed") {
  const Tensor labels = zeros({2, 4}, here(DType::i64));
  CHECK_ERROR(nn::cross_entropy(zeros({2, 4, 9}, here()), labels),
              "cross_entropy: logits (2, 4, 9) with classes on axis 1 need a target of shape (2, 9), got (2, 4).\n"
              "If the classes are on the last axis, pass {.axis = -1}.");
  const Tensor square = zeros({2, 4, 4}, here());
  CHECK_ERROR(nn::cross_entropy(square, labels), "Say which");
  CHECK_ERROR(nn::nll_loss(square, labels), "Say which");
  CHECK_ERROR(nn::cross_entropy(square, square), "Say which");
  CHECK(close(nn::cross_entropy(square, labels, {.axis = -1}), 2 * kLog2));
  CHECK(close(nn::cross_entropy(zeros({2, 8, 4}, here()), labels), 3 * kLog2));
}

TEST_CASE("losses refuse what makes no sense") {
  const Tensor x = zeros({2, 3}, here()), labels = make({0, 1});
  CHECK_ERROR(nn::mse_loss(zeros({2, 1}, here()), zeros({2}, here())), "never broadcasts");
  CHECK_ERROR(nn::binary_cross_entropy_with_logits(x, zeros({3}, here())), "never broadcasts");
  CHECK_ERROR(nn::binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({2}, here())}), "pos_weight");
  CHECK_ERROR(nn::cross_entropy(x, make({0., 1.})), "to(DType::i64)");
  CHECK_ERROR(nn::cross_entropy(x, one_hot(labels, 3)), "to(DType::f32)");
  CHECK_ERROR(nn::cross_entropy(x, x, {.ignore_index = 0}), "ignore_index");
  CHECK_ERROR(nn::nll_loss(x, labels, {.label_smoothing = 0.1}), "label_smoothing");
  CHECK_ERROR(nn::nll_loss(x, make({0., 1.})), "integers");
  CHECK_ERROR(nn::cross_entropy(x, labels, {.label_smoothing = 1.5}), "from 0 to 1");
  CHECK_ERROR(nn::cross_entropy(x, labels, {.weight = ones({2}, here())}), "weight of shape (3)");
  CHECK_ERROR(nn::cross_entropy(x, labels, {.weight = leaf({1., 1., 1.})}), "cannot get a gradient");
  CHECK_ERROR(nn::cross_entropy(x, labels, {.mask = x}), "mask");
  CHECK_ERROR(nn::cross_entropy(x.to(DType::i64), labels), "f32 or f64");
}

TEST_CASE("the modules of activations and losses call their functions") {
  const Tensor x = make({{-1., 2., 0.5}, {0.25, -3., 1.}}), labels = make({2, 0}), weight = make({1., 2., 3.});
  const Tensor p = softmax(x);
  CHECK(equal(nn::ReLU()(x), nn::relu(x)));
  CHECK(equal(nn::Sigmoid()(x), nn::sigmoid(x)));
  CHECK(equal(nn::LogSoftmax({.axis = 0})(x), log_softmax(x, 0)));
  CHECK(nn::LogSoftmax({.dtype = DType::f64})(labels).dtype() == DType::f64);
  CHECK(equal(nn::CrossEntropy({.weight = weight})(x, labels), nn::cross_entropy(x, labels, {weight})));
  CHECK(close(nn::NLLLoss()(log(p), labels), nn::cross_entropy(x, labels)));
  CHECK(close(nn::CrossEntropyFromProbs()(p, p), nn::cross_entropy(x, p)));
  CHECK(
      equal(nn::BCEWithLogits({.pos_weight = weight})(x, p), nn::binary_cross_entropy_with_logits(x, p, {{}, weight})));
  nn::CrossEntropy weighted({.weight = weight});
  weighted.to(DType::f64);
  CHECK(weighted(x, labels).dtype() == DType::f64);
  CHECK(weight.dtype() == DType::f32);
}

}  // namespace
}  // namespace test
