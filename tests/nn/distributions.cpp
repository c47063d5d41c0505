// Sampling and edge cases. tests/pytorch/parts.py has the formulas' values.

#include <cmath>

#include "../support/checks.hpp"

namespace test {
namespace {

using namespace distributions;

// Frequencies of this many draws have a standard deviation of at most 0.008.
constexpr int kDraws = 4000;

TEST_CASE("Normal draws with its mean and stddev, and only rsample has gradients") {
  manual_seed(0);
  const Tensor mean = leaf({-1., 3.}), stddev = leaf(0.5);
  const Normal normal(mean, stddev);
  const Tensor drawn = normal.sample({kDraws});
  CHECK_FALSE(drawn.requires_grad());
  CHECK(close(drawn.mean(0), {-1., 3.}, 0, 0.04));
  CHECK(close(drawn.stddev(0), {0.5, 0.5}, 0, 0.04));
  const Tensor one = normal.rsample();
  one.sum().backward();
  CHECK(equal(mean.grad(), {1., 1.}));
  CHECK(close(stddev.grad(), ((one - mean) / stddev).sum(), 0, 1e-5));
}

TEST_CASE("rsample_tanh squashes a sample, and corrects its density by the slope") {
  const Tensor mean = leaf({-1., 0.5}, DType::f64), stddev = leaf({0.5, 0.8}, DType::f64);
  const Normal normal(mean, stddev);
  manual_seed(0);
  const auto [value, log_prob] = normal.rsample_tanh({5});
  manual_seed(0);
  const Tensor x = normal.rsample({5}), expected = normal.log_prob(x) - log(1 - square(tanh(x)));
  CHECK(close(value, tanh(x), 1e-12));
  CHECK(close(log_prob, expected, 1e-10));
  const Tensors ours = grad((value + log_prob).sum(), {mean, stddev});
  const Tensors plain = grad((tanh(x) + expected).sum(), {mean, stddev});
  CHECK(close(ours[0], plain[0], 1e-10));
  CHECK(close(ours[1], plain[1], 1e-10));
}

TEST_CASE("rsample_tanh keeps its density where tanh rounds to 1, and the noise is lost in the mean") {
  const Tensor mean = leaf({-100., 100.});
  manual_seed(0);
  const auto [value, log_prob] = Normal(mean, 1e-9).rsample_tanh();
  manual_seed(0);
  const Tensor standard = Normal(0, make(1.)).log_prob(randn({2}, here()));
  CHECK(equal(value, {-1., 1.}));
  CHECK(close(log_prob, standard - std::log(1e-9) + 200 - std::log(4.), 1e-6));
  CHECK(close(grad(log_prob.sum(), mean), {-2., 2.}));
}

TEST_CASE("Normal takes plain numbers") {
  const Normal normal(make({0., 1.}, DType::f64), 0.1);
  CHECK(normal.sample().dtype() == DType::f64);
  CHECK(equal(normal.stddev, {0.1, 0.1}));
  CHECK(close(Normal(0, 1).entropy(), 1.4189385));
  CHECK(isnan(Normal(0, -1).entropy()).item<bool>());
  CHECK_ERROR(Normal(zeros({2}, here()), ones({3}, here())), "Normal");
}

TEST_CASE("Categorical draws each row's own classes, and never one that is ruled out") {
  manual_seed(0);
  const Tensor probs = make({{0.2, 0., 0.8}, {0.5, 0.4, 0.1}});
  const Categorical categorical(log(probs) + 3);
  CHECK(close(categorical.probs(), probs, 1e-5));
  const Tensor drawn = categorical.sample({kDraws});
  CHECK(drawn.dtype() == DType::i64);
  CHECK(close(one_hot(drawn, 3).mean(0), probs, 0, 0.04));
  CHECK(isfinite(categorical.log_prob(drawn)).all().item<bool>());
  CHECK(categorical.sample({4, 5}).shape() == Shape{4, 5, 2});
  CHECK(categorical.sample({0}).shape() == Shape{0, 2});
  const Categorical single(make({-kInf, 0.}));
  CHECK(equal(single.sample(), 1));
  CHECK(equal(single.log_prob(make(0)), -kInf));
}

TEST_CASE("a class that is ruled out adds nothing to an entropy, a divergence or their gradients") {
  const Tensor p = leaf({1., -kInf, 0.}), q = leaf({0., -kInf, 2.}), short_p = leaf({1., 0.}), short_q = leaf({0., 2.});
  const auto total = [](const Tensor& a, const Tensor& b) {
    Tensor result = Categorical(a).entropy() + kl_divergence(Categorical(a), Categorical(b));
    result.backward();
    return result;
  };
  CHECK(close(total(p, q), total(short_p, short_q), 1e-5));
  CHECK(close(p.grad().slice(0, 0, 3, 2), short_p.grad(), 1e-5));
  CHECK(close(q.grad().slice(0, 0, 3, 2), short_q.grad(), 1e-5));
  CHECK(equal(p.grad()[1], 0));
  CHECK(equal(kl_divergence(Categorical(make({0., 0., 0.})), Categorical(q)), kInf));
}

TEST_CASE("a line that rules out every class has no probability, and cannot be sampled") {
  const Categorical categorical(make({{-kInf, -kInf}, {0., -kInf}}));
  CHECK(equal(categorical.probs(), {{0., 0.}, {1., 0.}}));
  CHECK(equal(categorical.log_prob(make({0, 0})), {-kInf, 0.}));
  CHECK(equal(categorical.entropy(), {0., 0.}));
  CHECK_ERROR(categorical.sample(), "positive weights in each row");
}

TEST_CASE("Bernoulli draws NaN from a logit of NaN") {
  CHECK(equal(isnan(Bernoulli(make({kNan, 0.})).sample()), {true, false}));
}

TEST_CASE("Categorical refuses what names no class") {
  const Categorical categorical(zeros({2, 3}, here()));
  CHECK_ERROR(Categorical(make(1.)), "classes on their last axis");
  CHECK_ERROR(Categorical(make({1, 2})), "expected f32 or f64");
  CHECK_ERROR(categorical.log_prob(make({0, 1, 2})), "log_prob");
  CHECK_ERROR(categorical.log_prob(make({0., 1.})), "log_prob");
  CHECK_ERROR(kl_divergence(categorical, Categorical(zeros({1}, here()))), "differ in their classes");
}

TEST_CASE("Bernoulli draws its share of ones, and copes with certainty") {
  manual_seed(0);
  CHECK(close(Bernoulli(make({0., std::log(3.)})).sample({kDraws}).mean(0), {0.5, 0.75}, 0, 0.04));
  const Tensor logits = leaf({-kInf, -200., 200., kInf});
  const Bernoulli certain(logits);
  CHECK(equal(certain.sample(), {0., 0., 1., 1.}));
  CHECK(close(certain.log_prob(make({true, true, true, true})), {-kInf, -200., 0., 0.}, 1e-6, 1e-30));
  const Tensor nothing = certain.entropy() + kl_divergence(certain, certain) + certain.log_prob(certain.sample());
  CHECK(close(nothing, {0., 0., 0., 0.}, 0, 1e-30));
  nothing.sum().backward();
  CHECK(close(logits.grad(), {0., 0., 0., 0.}, 0, 1e-30));
}

}  // namespace
}  // namespace test
