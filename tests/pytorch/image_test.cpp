// Convolution, pooling and batch normalisation beside PyTorch's recorded results.

#include <cmath>

#include "../support/checks.hpp"
#include "fixture.hpp"

namespace test {
namespace {

using pytorch::Case;

nn::Size2d pair_of(const Case& c, const std::string& name, int64_t fallback = 0) {
  return c.has(name) ? nn::Size2d{c.integers(name).front(), c.integers(name).back()} : fallback;
}

template <class Make>
void compare_layer(const std::string& name, Make make_layer) {
  pytorch::for_each_case("image", name, [&](const Case& c) {
    auto layer = make_layer(c);
    c.load(layer);
    layer.train(c.flag("training", true));
    c.expect(layer, layer(c["x"]));
  });
}

TEST_CASE("convolutions agree with PyTorch") {
  compare_layer("Conv1d", [](const Case& c) {
    return nn::Conv1d(c.integers("sizes")[0], c.integers("sizes")[1], c.integer("kernel_size"),
                      {c.integer("stride", 1), c.integer("padding"), c.integer("dilation", 1), c.integer("groups", 1),
                       c.flag("bias", true)});
  });
  compare_layer("Conv2d", [](const Case& c) {
    return nn::Conv2d(c.integers("sizes")[0], c.integers("sizes")[1], pair_of(c, "kernel_size"),
                      {pair_of(c, "stride", 1), pair_of(c, "padding"), pair_of(c, "dilation", 1),
                       c.integer("groups", 1), c.flag("bias", true)});
  });
  compare_layer("ConvTranspose2d", [](const Case& c) {
    return nn::ConvTranspose2d(c.integers("sizes")[0], c.integers("sizes")[1], pair_of(c, "kernel_size"),
                               {pair_of(c, "stride", 1), pair_of(c, "padding"), pair_of(c, "output_padding"),
                                c.integer("groups", 1), c.flag("bias", true), pair_of(c, "dilation", 1)});
  });
}

TEST_CASE("pooling agrees with PyTorch") {
  compare_layer("MaxPool2d", [](const Case& c) {
    return nn::MaxPool2d(pair_of(c, "kernel_size"),
                         {pair_of(c, "stride"), pair_of(c, "padding"), pair_of(c, "dilation", 1), c.flag("ceil_mode")});
  });
  compare_layer("AvgPool2d", [](const Case& c) {
    return nn::AvgPool2d(pair_of(c, "kernel_size"), {pair_of(c, "stride"), pair_of(c, "padding"), c.flag("ceil_mode"),
                                                     c.flag("count_include_pad", true)});
  });
  compare_layer("AdaptiveAvgPool2d", [](const Case& c) { return nn::AdaptiveAvgPool2d(pair_of(c, "output_size")); });
}

TEST_CASE("batch normalisation agrees with PyTorch") {
  const auto options_of = [](const Case& c) {
    nn::BatchNormModuleOptions options{.affine = c.flag("affine", true),
                                       .track_running_stats = c.flag("track_running_stats", true)};
    if (c.has("eps")) options.eps = c.number("eps");
    if (c.has("momentum")) options.momentum = c.number("momentum");
    if (c.flag("cumulative")) options.momentum = std::nullopt;
    return options;
  };
  compare_layer("BatchNorm1d", [&](const Case& c) { return nn::BatchNorm1d(3, options_of(c)); });
  compare_layer("BatchNorm2d", [&](const Case& c) { return nn::BatchNorm2d(3, options_of(c)); });
}

TEST_CASE("20 steps of a CNN agree with PyTorch") {
  pytorch::for_each_case("image", "cnn", [](const Case& c) {
    nn::Sequential net{nn::Conv2d(1, 4, 3, {.padding = 1}),
                       nn::ReLU(),
                       nn::MaxPool2d(2),
                       nn::Conv2d(4, 6, 3, {.padding = 1, .groups = 2, .bias = false}),
                       nn::BatchNorm2d(6),
                       nn::ReLU(),
                       nn::AvgPool2d(2),
                       nn::Flatten(),
                       nn::Linear(24, 3)};
    c.load(net);
    optim::Adam optimizer(net.parameters(), {.lr = 0.01});
    c.expect_training(net, [&](int64_t i) {
      optimizer.zero_grad();
      Tensor loss = nn::cross_entropy(net(c["x"][i % 2]), c["y"][i % 2]);
      loss.backward();
      optimizer.step();
      return loss;
    });
  });
}

}  // namespace
}  // namespace test
