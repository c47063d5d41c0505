// The cases of parts.py.

#include <doctest/doctest.h>

#include "fixture.hpp"

namespace test::pytorch {
namespace {

template <class Distribution>
Tensors measures(const Distribution& p, const Distribution& q, const Tensor& value) {
  return {p.log_prob(value), p.entropy(), kl_divergence(p, q)};
}

TEST_CASE("PyTorch: GroupNorm, normalize and cosine_similarity") {
  for_each_case("parts", "GroupNorm", [](const Case& c) {
    nn::GroupNorm layer(c.integer("groups"), 4, {.affine = c.flag("affine")});
    c.load(layer);
    c.expect(layer, layer(c["x"]));
  });
  for_each_case("parts", "normalize", [](const Case& c) {
    c.expect(nn::normalize(c["x"], {.axis = c.integer("axis"), .eps = c.number("eps")}));
  });
  for_each_case("parts", "cosine_similarity",
                [](const Case& c) { c.expect(nn::cosine_similarity(c["a"], c["b"], {.axis = c.integer("axis")})); });
}

TEST_CASE("PyTorch: interpolate") {
  for_each_case("parts", "interpolate", [](const Case& c) {
    nn::InterpolateOptions options{.align_corners = c.flag("align_corners")};
    if (c.text("mode") == "bilinear") options.mode = nn::Interpolation::bilinear;
    if (c.has("size")) options.size = nn::Size2d(c.integers("size")[0], c.integers("size")[1]);
    if (c.has("scale_factor")) options.scale_factor = c.number("scale_factor");
    c.expect(nn::Upsample(options)(c["x"]));
  });
}

TEST_CASE("PyTorch: distributions") {
  using namespace distributions;
  for_each_case("parts", "Normal", [](const Case& c) {
    c.expect(measures(Normal(c["mean"], c["stddev"]), Normal(c["q_mean"], c["q_stddev"]), c["value"]));
  });
  for_each_case("parts", "Categorical",
                [](const Case& c) { c.expect(measures(Categorical(c["p"]), Categorical(c["q"]), c["value"])); });
  for_each_case("parts", "Bernoulli",
                [](const Case& c) { c.expect(measures(Bernoulli(c["p"]), Bernoulli(c["q"]), c["value"])); });
}

TEST_CASE("PyTorch: ReduceLROnPlateau") {
  for_each_case("parts", "ReduceLROnPlateau", [](const Case& c) {
    optim::PlateauOptions options;
    if (c.text("mode") == "max") options.mode = optim::Goal::max;
    options.factor = c.number("factor", options.factor);
    options.patience = c.integer("patience", options.patience);
    options.threshold = c.number("threshold", options.threshold);
    options.cooldown = c.integer("cooldown", options.cooldown);
    options.min_lr = c.number("min_lr", options.min_lr);
    optim::SGD optimizer({zeros({1}).set_requires_grad()}, {.lr = 1});
    optim::ReduceLROnPlateau schedule(optimizer, options);
    std::vector<double> rates;
    for (const double metric : c["metrics"].to_vector<double>()) {
      schedule.step(metric);
      rates.push_back(optimizer.lr(0));
    }
    CHECK(rates.back() < 1);
    c.expect(tensor(rates, {DType::f64, c["metrics"].device()}) * c["metrics"]);
  });
}

}  // namespace
}  // namespace test::pytorch
