// What the sequence layers promise beyond their formulas: edge cases, first values, views and errors.

#include <cmath>
#include <sstream>

#include "../../../autograd/node.hpp"
#include "../../support/checks.hpp"

namespace test {
namespace {

using nn::Layout;
using nn::scaled_dot_product_attention;

Tensor noise(const Shape& shape, bool requires_grad = false) { return randn(shape, here(DType::f64, requires_grad)); }

template <class M>
M placed(M module) {
  module.to(DType::f64);
  module.to(device());
  return module;
}

/// Whether `x` looks uniform within `bound`.
bool fills(const Tensor& x, double bound) {
  const double largest = abs(x).max().item();
  return largest <= bound * (1 + 1e-6) && largest > 0.9 * bound && std::abs(x.mean().item()) < 0.2 * bound;
}

static_assert(!std::is_constructible_v<nn::LSTM, int, int> && !std::is_constructible_v<nn::GRU, int, int, bool>);
static_assert(!std::is_constructible_v<nn::MultiheadAttention, int, int>);

TEST_CASE("layer_norm keeps its digits beside a large offset") {
  for (const int64_t length : {7, 777}) {
    CHECK(equal(nn::layer_norm(full({3, length}, 1234567.1, here())), zeros({3, length})));
    const Tensor x = (randn({3, length}, here()) + 1000);
    CHECK(close(nn::layer_norm(x), nn::layer_norm(x.to(DType::f64)), 0, 2e-4));
  }
}

TEST_CASE("the gradient of layer_norm's bias keeps its digits over many rows") {
  const Tensor bias = zeros({3}, here({}, true)), x = ones({emulated() ? 3000 : 300000, 3}, here());
  nn::layer_norm(x, {}, bias).backward(full_like(x, 0.1));
  CHECK(close(bias.grad(), full({3}, 0.1 * static_cast<double>(x.size(0))), 5e-6));
}

TEST_CASE("norms refuse what does not fit") {
  const Tensor x = noise({2, 3});
  CHECK_ERROR(nn::layer_norm(x, noise({2})), "last axes must be (2), got shape (2, 3)");
  CHECK_ERROR(nn::layer_norm(x, noise({3}), noise({1})), "the bias must have shape (3), got (1)");
  CHECK_ERROR(nn::rms_norm(x, noise({3}), {.shape = {2, 3}}), "the weight must have shape (2, 3)");
  CHECK_ERROR(nn::layer_norm(noise({})), "needs an axis");
  CHECK_ERROR(nn::rms_norm(x.to(DType::i64)), "expected f32 or f64");
  CHECK_ERROR(nn::layer_norm(x, {}, {}, {.eps = kNan}), "eps must not be negative");
  CHECK_ERROR(nn::LayerNorm(4, {.elementwise_affine = false})(x), "last axes must be (4)");
  CHECK_ERROR(nn::RMSNorm(Shape()), "needs an axis");
}

TEST_CASE("dropout drops its share, and only in training") {
  const Tensor x = ones({10000}, here({}, true));
  nn::Dropout layer(0.2);
  const Tensor y = layer(x);
  CHECK(((y == 0) | (y == 1.25)).all().item<bool>());
  CHECK(std::abs((y == 0).mean().item() - 0.2) < 0.02);
  CHECK_FALSE(equal(layer(x), y));
  y.sum().backward();
  CHECK(equal(x.grad(), y));
  layer.eval();
  CHECK(layer(x).is(x));
  CHECK(equal(nn::dropout(make({kInf, kNan, 1.}), 1, true), {0., 0., 0.}));
  CHECK_ERROR(nn::dropout(x, 1.5, false), "from 0 to 1, got 1.5");
  CHECK_ERROR(nn::Dropout(kNan), "from 0 to 1");
  CHECK_ERROR(nn::dropout(make({1, 2}), 0.5, true), "expected f32 or f64");
}

TEST_CASE("embedding refuses bad indices") {
  const Tensor weight = noise({4, 2});
  CHECK_ERROR(nn::embedding(make({0, 4}), weight), "embedding");
  CHECK_ERROR(nn::embedding(make({-1}), weight), "-1");
  CHECK_ERROR(nn::embedding(make({0.}), weight), "indices must be integers");
  CHECK_ERROR(nn::embedding(weight, make({{0}})), "The indices come first");
  CHECK_ERROR(nn::Embedding(4, 2, {.padding_idx = 4}), "padding_idx 4 is out of range for 4 rows");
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

TEST_CASE("a query that sees no key gives zeros, and no gradient") {
  const Tensor q = noise({2, 3}, true), k = noise({4, 3}, true), v = noise({4, 2}, true);
  const Tensor kept = make({{0}, {1}});
  for (const nn::AttentionOptions& options : {nn::AttentionOptions{.mask = kept}, {.bias = log(kept)}}) {
    for (const bool create_graph : {false, true}) {
      const Tensor y = scaled_dot_product_attention(q, k, v, options);
      CHECK(equal(y[0], {0., 0.}));
      const Tensors gradients = grad(y.sum(), {q, k, v}, {.create_graph = create_graph});
      CHECK(equal(gradients[0][0], {0., 0., 0.}));
      for (const Tensor& gradient : gradients) CHECK(isfinite(gradient).all().item<bool>());
    }
    CHECK(equal(nn::attention_weights(q, k, options)[0], zeros({4})));
  }
}

TEST_CASE("attention survives huge scores, and passes NaN on") {
  const Tensor k = make({{1e15}, {-1e15}, {1e15}, {kNan}}), v = make({{1.}, {10.}, {3.}, {100.}});
  const Tensor q = make({{1e15}, {-1e15}, {1e30}, {kNan}});
  CHECK(equal(scaled_dot_product_attention(q, k, v, {.mask = make({1., 0.5, -1., 0.})}), {{2.}, {10.}, {2.}, {kNan}}));
}

TEST_CASE("attention reads heads where they lie, and saves no scores") {
  constexpr int64_t kLength = 70;
  const Tensor packed = noise({2, kLength, 3, 2, 4}, true);
  const Tensor heads = packed.permute({2, 0, 3, 1, 4});
  const Tensor y = scaled_dot_product_attention(
      heads[0], heads[1], heads[2],
      {.mask = ones({2, 1, 1, kLength}, here()), .causal = true, .dropout = 0.1, .training = true});
  CHECK(y.transpose(1, 2).is_contiguous());
  for (const tape::Saved& saved : y.state().node->saved()) {
    const bool is_input = saved.source >= 0 && saved.source < 3;
    CHECK((&saved.array.storage() == &packed.array().storage()) == is_input);
    if (!is_input) CHECK(saved.array.storage().bytes <= 8 * y.numel());
  }
}

TEST_CASE("second derivatives are right when inputs depend on each other") {
  const Tensor x = noise({3, 2}, true);
  const auto cell = placed(nn::GRUCell(2, 2));
  const Tensor loss = square(cell(x, cell(scaled_dot_product_attention(x, x, x * x), x))).sum();
  Tensors leaves = cell.parameters();
  leaves.push_back(x);
  const Tensors recorded = grad(loss, leaves, {.create_graph = true}), fused = grad(loss, leaves);
  for (std::size_t i = 0; i < leaves.size(); ++i) CHECK(close(recorded[i], fused[i], 1e-10, 1e-13));
}

TEST_CASE("attention refuses what does not fit") {
  const Tensor q = noise({2, 3, 4}), k = noise({2, 5, 4});
  CHECK_ERROR(scaled_dot_product_attention(q, k, q), "got (2, 3, 4), (2, 5, 4) and (2, 3, 4)");
  CHECK_ERROR(scaled_dot_product_attention(q, noise({2, 5, 3}), k), "expected q (..., queries, depth)");
  CHECK_ERROR(scaled_dot_product_attention(q[0][0], k, k), "expected q");
  CHECK_ERROR(scaled_dot_product_attention(q, noise({3, 5, 4}), k), "broadcast");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.mask = ones({2, 5}, here())}),
              "scores' shape (2, 3, 5), got (2, 5)");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.mask = make({0., 0., 0., 0., -kInf})}), "{.bias = mask}");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.bias = make({true})}), "use the mask");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.scale = kInf}), "must be finite");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.dropout = 0.1}), "is_training()");

  CHECK_ERROR(nn::MultiheadAttention(6, 4, Layout::batch_first), "multiple of the number of heads, got 6 and 4");
  const auto layer = placed(nn::MultiheadAttention(4, 2, Layout::batch_first));
  CHECK_ERROR(layer(q, k, noise({2, 5, 3})), "the value must have shape (batch, time, 4)");
  CHECK_ERROR(layer(q, k.slice(0, 0, 1), k), "differ in their batch");
  CHECK_ERROR(layer(q, k, q), "differ in length");
  // With as many sequences as heads, broadcasting would give each head the mask of one sequence.
  CHECK_ERROR(layer(q, k, k, {.mask = ones({2, 3, 5}, here())}), "unsqueeze(1)");
  CHECK_ERROR(layer(q, k, k, {.key_mask = ones({5, 2}, here())}), "here (2, 5), got (5, 2)");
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

TEST_CASE("a recurrent layer never reads padding") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::batch_first, {.num_layers = 2, .bidirectional = true}));
  const Tensors sequences{noise({2, 2}), noise({0, 2}), noise({4, 2})};
  const Tensor x = nn::pad_sequence(sequences, Layout::batch_first, kNan).set_requires_grad(), first = noise({4, 3, 3});
  const nn::LSTMResult all = lstm(x, {.c = first, .lengths = tensor({2, 0, 4})});
  for (int64_t i = 0; const Tensor& sequence : sequences) {
    const nn::LSTMResult alone = lstm(sequence, {.c = select_index(first, 1, i)});
    CHECK(close(all.output[i], pad(alone.output, {0, 0, 0, 4 - sequence.size(0)}), 1e-12, 1e-14));
    CHECK(close(select_index(all.h, 1, i), alone.h, 1e-12, 1e-14));
    CHECK(close(select_index(all.c, 1, i++), alone.c, 1e-12, 1e-14));
  }
  all.output.sum().backward();
  CHECK(equal(x.grad() == 0, isnan(x)));
  for (const Tensor& parameter : lstm.parameters()) CHECK(isfinite(parameter.grad()).all().item<bool>());
  CHECK(equal(lstm(x, {.lengths = tensor({0, 0, 0})}).output, zeros({3, 4, 6})));
  CHECK(lstm(noise({0, 4, 2})).output.shape() == Shape{0, 4, 6});
}

TEST_CASE("recurrent layers give the same values when nothing is recorded") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::time_first));
  const auto gru = placed(nn::GRU(2, 3, Layout::time_first));
  const Tensor x = noise({4, 2, 2}), recorded = cat({lstm(x).output, gru(x).output});
  const NoGrad guard;
  CHECK(equal(cat({lstm(x).output, gru(x).output}), recorded));
}

TEST_CASE("recurrent layers refuse what does not fit") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::time_first));
  const Tensor x = noise({4, 5, 2});
  CHECK_ERROR(lstm(noise({4, 5, 3})), "(time, batch, 2) or (time, 2), got (4, 5, 3)");
  CHECK_ERROR(lstm(x.to(DType::i64)), "LSTM: expected f32 or f64");
  CHECK_ERROR(lstm(x, {.c = noise({5, 3})}), "c must have shape (1, 5, 3), got (5, 3)");
  CHECK_ERROR(lstm(x, {.lengths = tensor({1, 2, 3, 4})}), "integer lengths of shape (5)");
  CHECK_ERROR(lstm(x, {.lengths = ones({5})}), "integer lengths");
  CHECK_ERROR(lstm(x, {.lengths = tensor({1, 2, 3, 4, 5})}), "from 0 to 4, got 5");
  CHECK_ERROR(nn::GRU(2, 0, Layout::time_first), "must be positive");
  CHECK_ERROR(nn::GRU(2, 3, Layout::time_first, {.num_layers = 0}), "num_layers");
  CHECK_ERROR(placed(nn::GRUCell(2, 3))(x), "(batch, 2) or (2)");
  CHECK_ERROR(placed(nn::LSTMCell(2, 3))(x[0], {.h = noise({1, 3})}), "h must have shape (5, 3)");
  CHECK_ERROR(nn::pad_sequence({}, Layout::time_first), "empty");
  CHECK_ERROR(nn::pad_sequence({x, x[0]}, Layout::time_first), "sequence 1 has (5, 2)");
  CHECK_ERROR(nn::pad_sequence({noise({})}, Layout::time_first), "need a first axis");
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

TEST_CASE("a hidden key does not count, whatever it holds") {
  manual_seed(8);
  const Tensor q = randn({2, 5, 4}, here(DType::f64, true)), clean = randn({2, 70, 4}, here(DType::f64));
  const Tensor real = arange(70, here()) < 5, bias = where(real, 0., -kInf);
  const Tensor spoilt = where(real.unsqueeze(1), clean, make({kNan, kInf, -kInf, kNan}));
  for (const nn::AttentionOptions& options :
       {nn::AttentionOptions{.mask = real}, {.causal = true, .query_offset = 0}, {.bias = bias}}) {
    for (const bool create_graph : {false, true}) {
      const auto outcome = [&](const Tensor& values) {
        const Tensor kv = values.clone().set_requires_grad(), y = nn::scaled_dot_product_attention(q, kv, kv, options);
        const Tensors g = grad(square(y).sum(), {q, kv}, {.create_graph = create_graph});
        return cat({y.flatten(), g[0].flatten(), g[1].flatten()});
      };
      CHECK(close(outcome(spoilt), outcome(clean), 1e-12, 1e-14));
    }
  }
  CHECK(all(~isfinite(nn::scaled_dot_product_attention(q, clean, spoilt, {.mask = ~real}))).item<bool>());
}

TEST_CASE("NaN in a hidden key does not reach the gradients of the projections") {
  for (const Layout layout : {Layout::batch_first, Layout::time_first}) {
    const auto attention = placed(nn::MultiheadAttention(4, 2, layout));
    const auto laid = [&](const Tensor& x) { return layout == Layout::batch_first ? x : x.transpose(0, 1); };
    const Tensor clean = noise({2, 3, 4}), keep = make({{true, true, false}, {true, true, false}});
    const Tensor padded = where(keep.unsqueeze(-1), clean, kNan), query = laid(noise({2, 2, 4}));
    const auto gradients = [&](const Tensor& memory, const nn::MultiheadMasks& masks, bool self) {
      const Tensor keys = laid(memory), out = laid(attention(self ? keys : query, keys, keys, masks));
      return grad(out.slice(1, 0, 2).sum(), attention.parameters())[0];
    };
    for (const nn::MultiheadMasks& masks : {nn::MultiheadMasks{.key_mask = keep},
                                            {.mask = keep},
                                            {.causal = true, .query_offset = 0},
                                            {.bias = where(keep, 0., -kInf)}}) {
      CHECK(close(gradients(padded, masks, false), gradients(clean, masks, false), 1e-5, 1e-6));
    }
    CHECK(close(gradients(padded, {.key_mask = keep}, true), gradients(clean, {.key_mask = keep}, true), 1e-5, 1e-6));
  }
}

TEST_CASE("a cached decoder gives the rows of the whole causal attention, and must say where it stands") {
  const auto attention = placed(nn::MultiheadAttention(4, 2, Layout::batch_first));
  const Tensor x = noise({2, 5, 4}), last = x.slice(1, 3, 5);
  CHECK(close(attention(last, x, x, {.causal = true, .query_offset = 3}),
              attention(x, x, x, {.causal = true}).slice(1, 3, 5), 1e-5, 1e-6));
  CHECK_ERROR(attention(last, x, x, {.causal = true}), "query_offset");
  CHECK_ERROR(attention(last, x, x, {.query_offset = 3}), "needs causal");
}

TEST_CASE("rows whose squares overflow are normalised all the same") {
  for (const int64_t length : {4, 100}) {
    const Tensor x = randn({3, length}, here()), weights = rand_like(x), scale = make({{1.}, {1e25}, {1e36}});
    for (const bool create_graph : {false, true}) {
      const auto outcome = [&](const Tensor& factor) {
        const Tensor rows = x.clone().set_requires_grad();
        const Tensor y =
            nn::layer_norm(rows * factor, {}, {}, {.eps = 0}) + nn::rms_norm(rows * factor, {}, {.eps = 0});
        return stack({y, grad((y * weights).sum(), rows, {.create_graph = create_graph})});
      };
      CHECK(close(outcome(scale), outcome(make(1.)), 1e-4, 1e-4));
    }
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
