// The op table's rows for norms, embeddings, attention and recurrences. The references are the textbook formulas in
// basic ops.

#include <cmath>

#include "../../../nn/sequence/recurrent_op.hpp"
#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;
using backend::Cell;

Tensor standardised(const Tensor& x, const Axes& axes, bool centred, double eps) {
  const Tensor y = centred ? x - x.mean(axes, true) : x;
  return y / sqrt((y * y).mean(axes, true) + eps);
}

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

struct RecurrenceCase {
  Cell cell;
  bool reverse;
  std::vector<int64_t> quarters;  ///< Per step, how many quarters of the batch reach it.

  int64_t count(int64_t batch, std::size_t t) const { return (batch * quarters[t] + 3) / 4; }
  std::vector<int64_t> starts(int64_t batch) const {
    std::vector<int64_t> result{0};
    for (std::size_t t = 0; t < quarters.size() && batch > 0; ++t) result.push_back(result.back() + count(batch, t));
    return result;
  }

  /// x, the two weights, the two biases, h and perhaps c.
  Inputs inputs(int64_t batch, int64_t width) const {
    const int64_t gates = gate_count(cell) * width;
    const double bound = 2 / std::sqrt(width);
    Inputs all{{{starts(batch).back(), 3}},
               {{gates, 3}, -1, 1},
               {{gates, width}, -bound, bound},
               {{gates}, -1, 1},
               {{gates}, -1, 1}};
    all.insert(all.end(), state_count(cell), {{batch, width}, -1, 1});
    return all;
  }

  Tensor call(In x) const {
    const std::vector<int64_t> first = starts(x[5].size(0));
    return tape::recurrence(cell, {x[5].size(0), from_data(first, {first.size()}).array(), reverse}, x[0],
                            {x[1], x[2], x[3], x[4]}, x[5], cell == Cell::lstm ? x[6] : Tensor())
        .rows;
  }

  Tensor reference(In x) const {
    using nn::sigmoid;
    const int64_t batch = x[5].size(0), width = x[5].size(1);
    const Tensor all_h = x[5].clone(), all_c = x.back().clone(), output = zeros({x[0].size(0), width}, {DType::f64});
    for (std::size_t turn = 0; turn < quarters.size() && batch > 0; ++turn) {
      const std::size_t t = reverse ? quarters.size() - 1 - turn : turn;
      const int64_t start = starts(batch)[t], rows = count(batch, t);
      const Tensor h = all_h.slice(0, 0, rows), c = all_c.slice(0, 0, rows);
      const Tensors a = nn::linear(x[0].slice(0, start, start + rows), x[1], x[3]).split(width, 1);
      const Tensors b = nn::linear(h, x[2], x[4]).split(width, 1);
      const Tensor first = sigmoid(a[0] + b[0]), second = sigmoid(a[1] + b[1]);
      if (cell == Cell::lstm) {
        c.copy_(second * c + first * tanh(a[2] + b[2]));
        h.copy_(sigmoid(a[3] + b[3]) * tanh(c));
      } else {
        h.copy_((1 - second) * tanh(a[2] + first * b[2]) + second * h);
      }
      output.slice(0, start, start + rows).copy_(h);
    }
    return cell == Cell::lstm ? cat({output, all_h, all_c}) : cat({output, all_h});
  }

  Row row(const std::string& name, std::function<Inputs(int64_t)> make, std::vector<int64_t> sizes,
          int64_t large) const {
    return {(cell == Cell::lstm ? "lstm, " : "gru, ") + name, std::move(make),  [*this](In x) { return call(x); },
            [*this](In x) { return reference(x); },           std::move(sizes), large};
  }
};

std::vector<Row> recurrence_rows() {
  std::vector<Row> rows;
  for (const Cell cell : {Cell::lstm, Cell::gru}) {
    const RecurrenceCase even{cell, false, {4, 4, 4}}, ragged{cell, true, {4, 3, 3, 1}}, single{cell, false, {4}};
    rows.push_back(even.row("widths", [=](int64_t n) { return even.inputs(2, n); }, {1, 3, 16, 17, 131}, 300));
    rows.push_back(even.row("batches", [=](int64_t n) { return even.inputs(n, 5); }, {0, 1, 3, 17}, 1000));
    rows.push_back(ragged.row("ragged and reversed", [=](int64_t n) { return ragged.inputs(7, n); }, {1, 3, 19}, 171));
    rows.push_back(single.row("one step", [=](int64_t n) { return single.inputs(5, n); }, {1, 3, 19}, 171));
  }
  return rows;
}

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

const bool sequence_rows_added =
    add_rows(recurrence_rows()) && add_rows(attention_rows()) &&
    add_rows({
        {"layer_norm",
         [](int64_t n) { return Inputs{{{19, n}}, {{n}}, {{n}}}; },
         [](In x) { return nn::layer_norm(x[0], x[1], x[2], {.eps = 0.01}); },
         [](In x) { return standardised(x[0], -1, true, 0.01) * x[1] + x[2]; },
         {0, 1, 3, 16, 17, 48, 67, 300},
         5000},
        {"layer_norm, many rows",
         [](int64_t n) { return Inputs{{{n, 2, 3}}, {{2, 3}}}; },
         [](In x) { return nn::layer_norm(x[0], {}, x[1]); },
         [](In x) { return standardised(x[0], {1, 2}, true, 1e-5) + x[1]; },
         {0, 1, 3, 17},
         9000},
        {"layer_norm, residual", [](int64_t n) { return Inputs{{{5, n}}}; },
         [](In x) {
           const Tensor normal = nn::layer_norm(x[0], {}, {}, {.eps = 0.1});
           return x[0] * normal;
         },
         [](In x) { return x[0] * standardised(x[0], -1, true, 0.1); }},
        {"rms_norm",
         [](int64_t n) { return Inputs{{{2, 3, n}}, {{n}}}; },
         [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0.01}); },
         [](In x) { return standardised(x[0], -1, false, 0.01) * x[1]; },
         {0, 1, 3, 16, 17, 67},
         20000},
        {"rms_norm, wide rows",
         [](int64_t n) { return Inputs{{{3, n}}, {{n}}}; },
         [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0.01}); },
         [](In x) { return standardised(x[0], -1, false, 0.01) * x[1]; },
         {2051, 2052}},
        {"rms_norm of a constant",
         [](int64_t n) { return Inputs{constants({3, n}), {{n}}}; },
         [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0}); },
         [](In x) { return standardised(x[0], -1, false, 0) * x[1]; },
         {1, 3, 67}},
        {"embedding", [](int64_t n) { return Inputs{{{5, n}}, indices({2, 4}, 5)}; },
         [](In x) { return nn::embedding(x[1], x[0]); },
         [](In x) { return matmul(one_hot(x[1], 5).to(DType::f64), x[0]); }},
        {"dropout", [](int64_t n) { return Inputs{{{3, n}}}; },
         [](In x) { return dropped_alike([&] { return nn::dropout(x[0], 0.25, true); }); },
         [](In x) { return dropped_alike([&] { return x[0] * (rand(x[0].shape()) >= 0.25) / 0.75; }); }},
    });

}  // namespace
}  // namespace test
