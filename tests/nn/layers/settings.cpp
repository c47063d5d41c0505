// What layers share: their first values, their modes and how they print.

#include "helpers.hpp"

namespace test {
namespace {

/// Whether `x` looks uniform within `bound`.
bool fills(const Tensor& x, double bound) {
  const double largest = abs(x).max().item();
  return largest <= bound * (1 + 1e-6) && largest > 0.9 * bound && std::abs(x.mean().item()) < 0.2 * bound;
}

static_assert(!std::is_constructible_v<nn::LSTM, int, int> && !std::is_constructible_v<nn::GRU, int, int, bool>);
static_assert(!std::is_constructible_v<nn::MultiheadAttention, int, int>);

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

TEST_CASE("sequence layers start as PyTorch's do") {
  manual_seed(1);
  const nn::Embedding table(50, 40, {.padding_idx = -1});
  CHECK(equal(table.weight[49], zeros({40})));
  CHECK(std::abs(table.weight.stddev().item() - 1) < 0.1);
  CHECK(equal(nn::LayerNorm(2).weight, {1., 1.}));
  CHECK(equal(nn::LayerNorm(2).bias, {0., 0.}));
  CHECK(equal(nn::RMSNorm(2).weight, {1., 1.}));
  for (const Tensor& parameter : nn::LSTM(9, 64, Layout::time_first).parameters()) CHECK(fills(parameter, 0.125));
  for (const Tensor& parameter : nn::GRUCell(9, 64).parameters()) CHECK(fills(parameter, 0.125));
  StateDict state = nn::MultiheadAttention(24, 2, Layout::time_first).state_dict();
  CHECK(fills(state["in_proj_weight"], 0.25));
  CHECK(fills(state["out_proj.weight"], 1 / std::sqrt(24)));
  CHECK(equal(cat({state["in_proj_bias"], state["out_proj.bias"]}), zeros({96})));
  CHECK(fills(nn::MultiheadAttention(24, 2, Layout::time_first, {.kdim = 72}).state_dict()["k_proj_weight"], 0.25));
}

TEST_CASE("layers drop out only in training") {
  const Tensor x = noise({5, 2, 4});
  auto attention = placed(nn::MultiheadAttention(4, 2, Layout::time_first, {.dropout = 0.5}));
  auto gru = placed(nn::GRU(4, 3, Layout::time_first, {.num_layers = 2, .dropout = 0.5}));
  CHECK_FALSE(equal(attention(x, x, x), attention(x, x, x)));
  CHECK_FALSE(equal(gru(x).output, gru(x).output));
  CHECK(equal(gru(x).h[0], gru(x).h[0]));
  attention.eval();
  gru.eval();
  CHECK(equal(attention(x, x, x), attention(x, x, x)));
  CHECK(equal(gru(x).output, gru(x).output));
}

TEST_CASE("sequence layers print their sizes") {
  nn::Module net;
  net.add("norm", nn::LayerNorm(4));
  net.add("lstm", nn::LSTM(4, 3, Layout::batch_first, {.num_layers = 2, .bidirectional = true}));
  net.add("attention", nn::MultiheadAttention(4, 2, Layout::time_first));
  const std::string text = (std::ostringstream() << net).str();
  for (const char* line : {"LayerNorm(4)", "LSTM(4, 3, batch_first, 2 layers, bidirectional)",
                           "MultiheadAttention(4, 2 heads, time_first)"}) {
    CHECK_MESSAGE(text.find(line) != std::string::npos, text);
  }
}

TEST_CASE("a layer that has been moved into a module says so") {
  nn::LSTM lstm(2, 3, Layout::batch_first);
  nn::MultiheadAttention attention(2, 1, Layout::batch_first);
  nn::Module net;
  net.add("lstm", std::move(lstm));
  net.add("attention", std::move(attention));
  const Tensor x = ones({1, 4, 2});
  CHECK_ERROR(lstm(x), "moved from");             // NOLINT(bugprone-use-after-move)
  CHECK_ERROR(attention(x, x, x), "moved from");  // NOLINT(bugprone-use-after-move)
}

}  // namespace
}  // namespace test
