// The op table's rows for attention, embeddings and dropout. The references are the textbook formulas in basic ops.

#include <cmath>

#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;

Tensor dropped_alike(const std::function<Tensor()>& call) {
  manual_seed(5);
  return call();
}

struct AttentionCase {
  bool causal = false;
  double dropout = 0;
  bool from_cache = false;  ///< Whether half of the keys come before the first query.

  int64_t offset(In x) const { return from_cache ? x[1].size(-2) / 2 : 0; }

  /// Inputs 3 and 4, if there are any, are the mask and the bias.
  nn::AttentionOptions options(In x) const {
    return {.mask = x.size() > 3 ? x[3] : Tensor(),
            .causal = causal,
            .bias = x.size() > 4 ? x[4] : Tensor(),
            .dropout = dropout,
            .training = true,
            .query_offset = causal ? std::optional(offset(x)) : std::nullopt};
  }

  Tensor reference(In x) const {
    Tensor powers = exp(matmul(x[0], x[1].transpose(-1, -2)) / std::sqrt(std::max<int64_t>(x[0].size(-1), 1)));
    if (x.size() > 3) powers = powers * x[3];
    if (x.size() > 4) powers = powers * exp(x[4]);
    if (causal) powers = tril(powers, offset(x));
    Tensor weights = powers / maximum(powers.sum(-1, true), 1e-300);
    if (dropout > 0) {
      const int64_t keys = weights.size(-1);
      const Tensor padded = pad(weights, {0, (4 - keys % 4) % 4});
      weights = dropped_alike([&] { return nn::dropout(padded, dropout, true); }).slice(-1, 0, keys);
    }
    return matmul(weights, x[2]);
  }

  Row row(const std::string& name, std::function<Inputs(int64_t)> inputs, std::vector<int64_t> sizes,
          int64_t large = 0) const {
    const auto call = [*this](In x) {
      const auto attend = [&] { return nn::scaled_dot_product_attention(x[0], x[1], x[2], options(x)); };
      return dropout > 0 ? dropped_alike(attend) : attend();
    };
    return {
        "attention, " + name, std::move(inputs), call, [*this](In x) { return reference(x); }, std::move(sizes), large};
  }
};

std::vector<Row> attention_rows() {
  const AttentionCase plain, causal{.causal = true}, dropping{.causal = true, .dropout = 0.3};
  const auto masked = [](int64_t n) {
    return Inputs{{{2, 2, 5, 3}}, {{2, 2, n, 3}}, {{2, 2, n, 2}}, mask({2, 1, 5, n}), constants({2, 1, n}, -2, 2)};
  };
  // Tiles are up to 96 queries by 256 keys.
  return {
      plain.row("keys", [](int64_t n) { return Inputs{{{2, 3, 4}}, {{2, n, 4}}, {{2, n, 5}}}; },
                {0, 1, 3, 16, 17, 259}),
      plain.row("queries", [](int64_t n) { return Inputs{{{n, 4}}, {{5, 4}}, {{5, 3}}}; }, {0, 1, 3, 99}),
      plain.row("depths", [](int64_t n) { return Inputs{{{2, 3, n}}, {{2, 4, n}}, {{2, 4, n + 1}}}; },
                {0, 1, 3, 16, 67}),
      plain.row(
          "shared keys", [](int64_t n) { return Inputs{{{2, 2, 3, n, 3}}, {{2, 2, 1, n, 3}}, {{n, 2}}}; }, {1, 3}, 70),
      plain.row("mask and bias", masked, {1, 2, 3, 17, 259}),
      plain.row("learnt bias",
                [](int64_t n) { return Inputs{{{2, 3, 2}}, {{2, n, 2}}, {{2, n, 2}}, mask({3, 1}), {{3, n}}}; },
                {1, 3}),
      causal.row(
          "causal", [](int64_t n) { return Inputs{{{n, 2}}, {{n, 2}}, {{n, 3}}}; }, {1, 3, 33, 261}, 600),
      causal.row("causal, more keys", [](int64_t n) { return Inputs{{{2, n, 2}}, {{2, 270, 2}}, {{2, 270, 3}}}; },
                 {3, 35}),
      causal.row("causal, more queries", [](int64_t n) { return Inputs{{{2, 37, 2}}, {{2, n, 2}}, {{2, n, 3}}}; },
                 {3, 35}),
      AttentionCase{.causal = true, .from_cache = true}.row("causal from a cache", masked, {1, 3, 17, 259}),
      dropping.row("causal with dropout", masked, {1, 3, 17}),
      AttentionCase{.dropout = 0.5}.row("dropout", masked, {3, 259}),
  };
}

const bool added_attention =
    add_rows(attention_rows()) &&
    add_rows({
        {"embedding", [](int64_t n) { return Inputs{{{5, n}}, indices({2, 4}, 5)}; },
         [](In x) { return nn::embedding(x[1], x[0]); },
         [](In x) { return matmul(one_hot(x[1], 5).to(DType::f64), x[0]); }},
        {"dropout", [](int64_t n) { return Inputs{{{3, n}}}; },
         [](In x) { return dropped_alike([&] { return nn::dropout(x[0], 0.25, true); }); },
         [](In x) { return dropped_alike([&] { return x[0] * (rand(x[0].shape()) >= 0.25) / 0.75; }); }},
    });

}  // namespace
}  // namespace test
