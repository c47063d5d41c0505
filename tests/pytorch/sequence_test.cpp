// The cases of tests/pytorch/sequence.py.

#include <doctest/doctest.h>

#include "../../examples/gpt/model.hpp"
#include "fixture.hpp"

namespace test::pytorch {
namespace {

void for_each(const std::string& name, const std::function<void(const Case&)>& check) {
  for_each_case("sequence", name, check);
}

std::optional<double> number_if_given(const Case& c, const std::string& name) {
  return c.has(name) ? std::optional(c.number(name)) : std::nullopt;
}

std::optional<int64_t> integer_if_given(const Case& c, const std::string& name) {
  return c.has(name) ? std::optional(c.integer(name)) : std::nullopt;
}

nn::Layout layout_of(const Case& c) { return c.flag("batch_first") ? nn::Layout::batch_first : nn::Layout::time_first; }

template <class Layer>
void check_layer(const Case& c, Layer layer) {
  c.load(layer);
  c.expect(layer, layer(c["x"]));
}

template <class Layer>
Layer recurrent_layer(const Case& c) {
  Layer layer(2, 3, layout_of(c),
              {.num_layers = c.integer("num_layers", 1),
               .bias = c.flag("bias", true),
               .bidirectional = c.flag("bidirectional")});
  c.load(layer);
  return layer;
}

void check_language_model(const Case& c, nn::Module& net, optim::Optimizer& optimizer,
                          const std::function<Tensor(const Tensor&)>& logits) {
  c.load(net);
  c.expect_training(net, [&](int64_t i) {
    optimizer.zero_grad();
    const Tensor batch = c["text"][i % 2];
    Tensor loss = nn::cross_entropy(logits(batch.slice(1, 0, -1)), batch.slice(1, 1, batch.size(1)), {.axis = -1});
    loss.backward();
    optimizer.step();
    return loss;
  });
}

TEST_CASE("LayerNorm and RMSNorm agree with PyTorch") {
  for_each("LayerNorm", [](const Case& c) {
    nn::LayerNormOptions options{.elementwise_affine = c.flag("elementwise_affine"), .bias = c.flag("bias")};
    options.eps = c.number("eps", options.eps);
    check_layer(c, nn::LayerNorm(c.integers("shape"), options));
  });
  for_each("RMSNorm", [](const Case& c) {
    check_layer(c, nn::RMSNorm(c.integers("shape"), {number_if_given(c, "eps"), c.flag("elementwise_affine")}));
  });
}

TEST_CASE("Embedding and pad_sequence agree with PyTorch") {
  for_each("Embedding",
           [](const Case& c) { check_layer(c, nn::Embedding(5, 3, {integer_if_given(c, "padding_idx")})); });
  for_each("pad_sequence", [](const Case& c) {
    c.expect(nn::pad_sequence({c["a"], c["b"], c["c"]}, layout_of(c), c.number("value")));
  });
}

TEST_CASE("attention agrees with PyTorch") {
  static const auto offset = [](const Case& c) { return c.flag("causal") ? std::optional<int64_t>(0) : std::nullopt; };
  for_each("attention", [](const Case& c) {
    c.expect(nn::scaled_dot_product_attention(
        c["q"], c["k"], c["v"],
        {c["mask"], c.flag("causal"), number_if_given(c, "scale"), c["bias"], 0, {}, offset(c)}));
  });
  for_each("MultiheadAttention", [](const Case& c) {
    nn::MultiheadAttention layer(
        4, 2, layout_of(c),
        {.bias = c.flag("has_bias"), .kdim = integer_if_given(c, "kdim"), .vdim = integer_if_given(c, "vdim")});
    c.load(layer);
    const Tensor query = c["query"], key = c["key"].defined() ? c["key"] : query;
    const nn::MultiheadMasks masks{c["mask"], c.flag("causal"), c["key_mask"], c["bias"], offset(c)};
    c.expect(layer,
             {layer(query, key, c["value"].defined() ? c["value"] : key, masks), layer.weights(query, key, masks)});
  });
}

TEST_CASE("LSTM, GRU and their cells agree with PyTorch") {
  for_each("LSTM", [](const Case& c) {
    const auto layer = recurrent_layer<nn::LSTM>(c);
    const nn::LSTMResult result = layer(c["x"], {c["h"], c["c"], c["lengths"]});
    c.expect(layer, {result.output, result.h, result.c});
  });
  for_each("GRU", [](const Case& c) {
    const auto layer = recurrent_layer<nn::GRU>(c);
    const nn::GRUResult result = layer(c["x"], {c["h"], c["lengths"]});
    c.expect(layer, {result.output, result.h});
  });
  for_each("LSTMCell", [](const Case& c) {
    nn::LSTMCell cell(2, 3, {c.flag("bias")});
    c.load(cell);
    const nn::LSTMState state = cell(c["x"], {c["h"], c["c"]});
    c.expect(cell, {state.h, state.c});
  });
  for_each("GRUCell", [](const Case& c) {
    nn::GRUCell cell(2, 3, {c.flag("bias")});
    c.load(cell);
    c.expect(cell, cell(c["x"], c["h"]));
  });
}

TEST_CASE("an LSTM trains as in PyTorch") {
  for_each("lstm_training", [](const Case& c) {
    nn::Module net;
    const auto& table = net.add("table", nn::Embedding(7, 3));
    const auto& lstm = net.add("lstm", nn::LSTM(3, 5, nn::Layout::batch_first, {.num_layers = 2}));
    const auto& out = net.add("out", nn::Linear(5, 7));
    optim::Adam optimizer(net.parameters(), {.lr = 0.02});
    check_language_model(c, net, optimizer, [&](const Tensor& x) { return out(lstm(table(x)).output); });
  });
}

TEST_CASE("the example's GPT trains as in PyTorch") {
  for_each("gpt_training", [](const Case& c) {
    gpt::Model net({.vocabulary = 7, .context = 5, .width = 6, .heads = 2, .layers = 2});
    optim::AdamW optimizer(net.parameters(), {.lr = 0.02, .eps = 1e-3});
    check_language_model(c, net, optimizer, [&](const Tensor& x) { return net(x); });
  });
}

}  // namespace
}  // namespace test::pytorch
