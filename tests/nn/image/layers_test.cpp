// Image layers beside PyTorch's, their state, their edge cases and their errors.

#include <cmath>
#include <sstream>

#include "../../pytorch/fixture.hpp"
#include "../../support/checks.hpp"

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

TEST_CASE("image layers start as PyTorch's do") {
  const auto check_bound = [](const nn::Module& layer, double fan_in) {
    for (const Tensor& parameter : layer.parameters()) {
      CHECK(abs(parameter).max().item() <= 1 / std::sqrt(fan_in));
      CHECK(abs(parameter).max().item() > 0.9 / std::sqrt(fan_in));
    }
  };
  manual_seed(0);
  check_bound(nn::Conv1d(6, 200, 5, {.groups = 2}), 15);
  check_bound(nn::Conv2d(6, 200, {2, 3}), 36);
  check_bound(nn::ConvTranspose2d(6, 200, 2, {.groups = 2}), 400);
  const StateDict state = nn::BatchNorm2d(2, {.dtype = DType::f64}).state_dict();
  for (const char* name : {"weight", "running_var"}) CHECK(equal(state.at(name), {1., 1.}));
  for (const char* name : {"bias", "running_mean"}) CHECK(equal(state.at(name), {0., 0.}));
  CHECK(state.at("running_var").dtype() == DType::f64);
  CHECK(state.at("num_batches_tracked").dtype() == DType::i64);
}

TEST_CASE("image layers print their settings") {
  std::ostringstream out;
  out << nn::Sequential{nn::Conv1d(2, 4, 3, {.dilation = 2}),
                        nn::Conv2d(2, 4, {3, 1}, {.padding = {1, 0}, .groups = 2, .bias = false}),
                        nn::ConvTranspose2d(4, 2, 3, {.stride = 2, .output_padding = 1}),
                        nn::MaxPool2d(2),
                        nn::AvgPool2d({2, 3}, {.stride = 1}),
                        nn::AdaptiveAvgPool2d(1),
                        nn::BatchNorm2d(2, {.affine = false})};
  for (const char* line : {"Conv1d(2, 4, 3, dilation 2)", "Conv2d(2, 4, (3, 1), padding (1, 0), 2 groups, no bias)",
                           "ConvTranspose2d(4, 2, 3, stride 2, output padding 1)", "MaxPool2d(2)",
                           "AvgPool2d((2, 3), stride 1)", "AdaptiveAvgPool2d(1)", "BatchNorm2d(2, not affine)"}) {
    CHECK_MESSAGE(out.str().find(line) != std::string::npos, out.str());
  }
}

TEST_CASE("a convolution gives each gradient when the others are frozen") {
  const Tensors inputs{randn({2, 2, 4, 4}, here({}, true)), randn({3, 2, 3, 3}, here({}, true)),
                       randn({3}, here({}, true))};
  const auto loss = [](const Tensors& in) { return sum(pow(nn::conv2d(in[0], in[1], in[2]), 2)); };
  const Tensors together = grad(loss(inputs), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensors one{inputs[0].detach(), inputs[1].detach(), inputs[2].detach()};
    one[i] = inputs[i];
    CHECK(close(grad(loss(one), {one[i]})[0], together[i], 1e-5, 1e-4));
  }
}

TEST_CASE("a NaN reaches only the windows and groups that hold it") {
  const Tensor x = ones({1, 2, 1, 4}, here());
  x[0][1][0][3].fill_(kNan);
  CHECK(equal(nn::conv2d(x, ones({2, 1, 1, 2}, here()), {}, {.groups = 2}).flatten(), {2., 2., 2., 2., 2., kNan}));
  CHECK(equal(nn::conv2d(x, ones({4, 1, 1, 3}, here()), {}, {.groups = 2}).flatten(),
              {3., 3., 3., 3., 3., kNan, 3., kNan}));
  CHECK(equal(nn::avg_pool2d(x, {1, 2}).flatten(), {1., 1., 1., kNan}));
}

TEST_CASE("max_pool2d lets NaN win, pads with nothing, and sends no gradient to the losers") {
  const Tensor x = leaf({{{-kInf, -3., kNan, 7., -kInf}}});
  const Tensor pooled = nn::max_pool2d(x, {1, 2}, {.padding = {0, 1}});
  CHECK(equal(pooled, {{{-kInf, kNan, 7.}}}));
  pooled.backward(make({{{1., 2., kInf}}}));
  CHECK(equal(x.grad(), {{{1., 0., 2., kInf, 0.}}}));
}

TEST_CASE("a huge stride, padding or dilation costs no memory") {
  constexpr int64_t kHuge = 2'000'000'000;
  const Tensor x = leaf({{{3., 4.}}}), weight = leaf({{{{2.}}}});
  const Tensor y = nn::conv2d(x, weight, {}, {.stride = kHuge, .padding = kHuge, .dilation = kHuge});
  CHECK(equal(y, {{{0., 0., 0.}, {0., 6., 0.}, {0., 0., 0.}}}));
  y.sum().backward();
  CHECK(equal(x.grad(), {{{2., 0.}}}));
  CHECK(equal(weight.grad(), {{{{3.}}}}));
}

TEST_CASE("batch_norm keeps its precision far from zero, after an outlier and on a constant channel") {
  for (const Shape& shape : {Shape{4000, 3}, Shape{40, 3, 100}}) {
    const Tensor x = randn(shape, here());
    x.slice(1, 0, 1) += 1e4;
    x.flatten().slice(0, shape.product(2, shape.rank()), shape.product(2, shape.rank()) + 1).fill_(1e5);
    x.slice(1, 2, 3).fill_(1234.567);
    const Tensor result = nn::batch_norm(x, {}, {}, {}, {}, {.training = true});
    CHECK(close(result, nn::batch_norm(x.to(DType::f64), {}, {}, {}, {}, {.training = true}), 1e-5, 1e-3));
    CHECK(abs(result.slice(1, 2, 3)).max().item() == 0);
  }
}

TEST_CASE("running statistics move once per training batch, and only then") {
  nn::BatchNorm1d norm(1, {.momentum = 0.5, .device = device()});
  const auto check_state = [&](double mean, double variance, int batches) {
    CHECK(close(norm.running_mean, {mean}));
    CHECK(close(norm.running_var, {variance}));
    CHECK(norm.num_batches_tracked.item() == batches);
  };
  const Tensor x = leaf({{2.}, {6.}}, DType::f64);
  recompute([&](const Tensor& in) { return norm(in); }, x).sum().backward();
  check_state(2, 4.5, 1);
  CHECK(norm.running_mean.dtype() == DType::f32);
  CHECK_ERROR(norm(make({{1.}})), "more than one value per channel");
  CHECK(norm(zeros({0, 1}, here())).numel() == 0);
  check_state(2, 4.5, 1);

  norm.eval();
  const Tensor evaluated = norm(x);
  check_state(2, 4.5, 1);
  norm.train();
  norm(x);
  check_state(3, 6.25, 2);
  CHECK(close(grad(evaluated.sum(), {x})[0], full_like(x, 1 / std::sqrt(4.5 + 1e-5))));
}

TEST_CASE("convolutions say what is wrong") {
  const Tensor x = zeros({2, 4, 5, 5}, here()), weight = zeros({6, 4, 3, 3}, here());
  CHECK_ERROR(nn::conv2d(x, weight[0]), "must have shape (out, in / groups, KH, KW), got (4, 3, 3)");
  CHECK_ERROR(nn::conv2d(x[0][0], weight), "needs an input of shape (N, 4, H, W) or (4, H, W), got (5, 5)");
  CHECK_ERROR(nn::conv2d(x.permute({0, 2, 3, 1}), weight), "move them with permute");
  CHECK_ERROR(nn::conv2d(x[0], weight.slice(1, 0, 1)), "unsqueeze(1)");
  CHECK_ERROR(nn::conv2d(x, weight, zeros({4}, here())), "needs a bias of shape (6), got (4)");
  CHECK_ERROR(nn::conv2d(x.to(DType::u8), weight), "conv2d: expected f32 or f64");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.stride = {1, 0}}), "stride must be from 1 to 2147483647, got (1, 0)");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.padding = -1}), "padding must be from 0");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.dilation = INT64_MAX}), "dilation must be from 1");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.dilation = {1, 3}}), "the kernel spans 3x7, but the input is only 5x5");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.groups = 0}), "groups must be positive");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.groups = 2}), "groups = 2 needs an input of shape (N, 8, H, W)");
  CHECK_ERROR(nn::conv2d(x, weight.slice(2, 0, 0)), "the kernel size must be from 1");
  CHECK_ERROR(nn::conv1d(x, weight.sum(3)),
              "conv1d: a weight of shape (6, 4, 3) with groups = 1 needs an input of shape (N, 4, L)");
  const Tensor transposed = weight.transpose(0, 1);
  CHECK_ERROR(nn::conv_transpose2d(x, weight), "needs an input of shape (N, 6, H, W)");
  CHECK_ERROR(nn::conv_transpose2d(x, transposed, {}, {.output_padding = 1}), "less than the stride or the dilation");
  CHECK_ERROR(nn::conv_transpose2d(x, transposed, {}, {.padding = 4}), "crops away the whole result");
  CHECK_ERROR(nn::Conv2d(4, 6, 3, {.groups = 4}), "Conv2d: groups must be positive and divide both");
  CHECK_ERROR(nn::Conv1d(-1, 6, 3), "Conv1d: the numbers of channels must be from 0");
  CHECK_ERROR(nn::ConvTranspose2d(4, 6, 0), "ConvTranspose2d: the kernel size");
}

TEST_CASE("pooling and batch normalisation say what is wrong") {
  const Tensor x = zeros({2, 4, 5, 5}, here()), four = ones({4}, here());
  CHECK_ERROR(nn::max_pool2d(x[0][0], 2), "max_pool2d: expected images of shape (N, C, H, W) or (C, H, W), got (5, 5)");
  CHECK_ERROR(nn::max_pool2d(x.to(DType::i64), 2), "expected f32 or f64");
  CHECK_ERROR(nn::max_pool2d(x, 0), "the kernel size must be from 1");
  CHECK_ERROR(nn::max_pool2d(x, 6), "the kernel spans 6x6");
  CHECK_ERROR(nn::max_pool2d(x, 5000, {.padding = 2500}), "may span at most 16777216 pixels");
  CHECK_ERROR(nn::avg_pool2d(x, 3, {.padding = 2}), "avg_pool2d: padding must be at most half");
  CHECK_ERROR(nn::avg_pool2d(x.slice(2, 0, 0), 1), "the input's size must be from 1");
  CHECK_ERROR(nn::adaptive_avg_pool2d(x, {2, 0}), "the output size must be from 1");

  CHECK_ERROR(nn::batch_norm(four, four, four), "expected an input of shape (N, C, ...), got (4)");
  CHECK_ERROR(nn::batch_norm(x, four, four, ones({5}, here())), "needs a weight of shape (4), got (5)");
  CHECK_ERROR(nn::batch_norm(x, {}, {}), "{.training = true}");
  CHECK_ERROR(nn::batch_norm(x, four, {}, {}, {}, {.training = true}), "pass both");
  CHECK_ERROR(nn::batch_norm(x, ones({4}, here({}, true)), four), "They come before the weight and bias");
  CHECK_ERROR(nn::batch_norm(x, four, four[0].expand({4}), {}, {}, {.training = true}), "expanded");
  CHECK_ERROR(nn::batch_norm(x, four, four, {}, {}, {.eps = -1}), "eps must be finite and not negative");
  CHECK(equal(four, {1., 1., 1., 1.}));
  CHECK_ERROR(nn::BatchNorm2d(4, {.momentum = kNan}), "momentum must be from 0 to 1");
  CHECK_ERROR(nn::BatchNorm2d(3)(x), "BatchNorm2d: expected an input of shape (N, 3, H, W), got (2, 4, 5, 5)");
  CHECK_ERROR(nn::BatchNorm1d(4)(x), "(N, 4) or (N, 4, L)");
}

}  // namespace
}  // namespace test
