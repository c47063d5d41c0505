#include "sequence.hpp"
#include "side_torch.hpp"

namespace bench {
namespace {

/// Batches of inputs and targets, which are tokens of one shape.
auto tokens_of(const Shape& shape, int64_t vocabulary) {
  return [=](int i) { return Tensors{labels(shape, i, vocabulary), labels(shape, i + kBatches, vocabulary)}; };
}

Step differentiate(const Tensors& leaves, const std::function<Tensor()>& forward) {
  for (const Tensor& leaf : leaves) leaf.requires_grad_();
  return [=, upstream = floats(forward().sizes().vec(), 9)](bool check) {
    for (const Tensor& leaf : leaves) leaf.mutable_grad().reset();
    forward().backward(upstream);
    return check ? leaves[0].grad().to(at::kDouble).norm().item<double>() : 0;
  };
}

Tensor unroll(const Recurrent& r, const Tensor& x, const Tensors& w, const Tensor& lengths) {
  if (r.unrolling == Unrolling::cells) {
    Tensor h = at::zeros({r.batch, r.width}, device()), c = h;
    for (const Tensor& step : x.unbind()) {
      if (r.lstm) {
        std::tie(h, c) = at::lstm_cell(step, {h, c}, w[0], w[1], w[2], w[3]);
      } else {
        h = at::gru_cell(step, h, w[0], w[1], w[2], w[3]);
      }
    }
    return h;
  }
  const Tensor h = at::zeros({1, r.batch, r.width}, device());
  if (r.unrolling == Unrolling::layer) {
    return r.lstm ? std::get<0>(at::lstm(x, {h, h}, w, true, 1, 0, true, false, false))
                  : std::get<0>(at::gru(x, h, w, true, 1, 0, true, false, false));
  }
  const auto [rows, sizes] = at::_pack_padded_sequence(x, lengths, false);
  const Tensor y = r.lstm ? std::get<0>(at::lstm(rows, sizes, {h, h}, w, true, 1, 0, true, false))
                          : std::get<0>(at::gru(rows, sizes, h, w, true, 1, 0, true, false));
  return std::get<0>(at::_pad_packed_sequence(y, sizes, false, 0, r.steps));
}

const bool sequences_added = add_sequence_workloads();

}  // namespace

Step train_rnn(const Rnn& rnn) {
  Parameters parameters;
  const Tensor table = parameters.make({rnn.vocabulary, rnn.width});
  const Affine input(parameters, {rnn.width, rnn.width}), hidden(parameters, {rnn.width, rnn.width}),
      out(parameters, {rnn.vocabulary, rnn.width});
  return training(parameters, Rule::adam, 1e-3, tokens_of({rnn.steps, rnn.batch}, rnn.vocabulary),
                  [=](const Tensors& x) {
                    Tensor h = at::zeros({rnn.batch, rnn.width}, device()), loss = at::zeros({}, device());
                    for (int64_t t = 0; t < rnn.steps; ++t) {
                      h = at::tanh(input(at::embedding(table, x[0][t])) + hidden(h));
                      loss = loss + at::cross_entropy_loss(out(h), x[1][t]);
                    }
                    return loss / rnn.steps;
                  });
}

Step train_lstm(const Lstm& lstm) {
  Parameters p;
  const int64_t gates = 4 * lstm.width;
  const Tensors weights{p.make({gates, lstm.width / 2}), p.make({gates, lstm.width}), p.make({gates}), p.make({gates})};
  if (on_gpu()) {
    // cuDNN wants the weights in one block, and would otherwise copy them there on each call.
    constexpr int kLstmMode = 2;
    const at::NoGradGuard guard;
    at::_cudnn_rnn_flatten_weight(weights, 4, lstm.width / 2, kLstmMode, lstm.width, 0, 1, true, false);
  }
  const auto batch = [&](int i) {
    return Tensors{floats({lstm.batch, lstm.steps, lstm.width / 2}, i),
                   floats({lstm.batch, lstm.steps, lstm.width}, i + kBatches)};
  };
  const Tensor h = at::zeros({1, lstm.batch, lstm.width}, device());
  return training(p, Rule::adam, 1e-3, batch, [=](const Tensors& x) {
    return at::mse_loss(std::get<0>(at::lstm(x[0], {h, h}, weights, true, 1, 0, true, false, true)), x[1]);
  });
}

Step train_gpt(const Gpt& gpt) {
  struct Block {
    Affine attention_norm, qkv, projection, mlp_norm, up, down;
  };
  Parameters p;
  const int64_t width = gpt.width;
  const Tensor tokens = p.make({gpt.vocabulary, width}), positions = p.make({gpt.context, width});
  std::vector<Block> blocks;
  while (std::ssize(blocks) < gpt.layers) {
    blocks.push_back({{p, {width}},
                      {p, {3 * width, width}},
                      {p, {width, width}},
                      {p, {width}},
                      {p, {4 * width, width}},
                      {p, {width, 4 * width}}});
  }
  const Affine norm(p, {width}), head(p, {gpt.vocabulary, width});
  return training(p, Rule::adamw, 1e-3, tokens_of({gpt.batch, gpt.context}, gpt.vocabulary), [=](const Tensors& in) {
    Tensor x = at::embedding(tokens, in[0]) + at::embedding(positions, at::arange(gpt.context, device()));
    for (const Block& block : blocks) {
      Tensors qkv = block.qkv(block.attention_norm(x)).split(width, 2);
      for (Tensor& part : qkv) part = part.view({gpt.batch, gpt.context, gpt.heads, -1}).transpose(1, 2);
      const Tensor mixed = at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, true);
      x = x + block.projection(mixed.transpose(1, 2).reshape(x.sizes()));
      x = x + block.down(at::gelu(block.up(block.mlp_norm(x))));
    }
    return at::cross_entropy_loss(head(norm(x)).flatten(0, 1), in[1].flatten());
  });
}

Step run_row_op(RowOp op, int64_t rows, int64_t length) {
  const Tensor x = floats({rows, length}, 1), weight = floats({length}, 2), bias = floats({length}, 3);
  switch (op) {
    case RowOp::layer_norm:
      return differentiate({x, weight, bias}, [=] { return at::layer_norm(x, {length}, weight, bias); });
    case RowOp::rms_norm: return differentiate({x, weight}, [=] { return at::rms_norm(x, {length}, weight); });
    case RowOp::dropout: return unchecked(differentiate({x}, [=] { return at::dropout(x, 0.1, true); }));
    default: return differentiate({x}, [=, indices = labels({rows}, 4, rows)] { return at::embedding(x, indices); });
  }
}

Step run_attention(const Attention& a) {
  const Tensor q = floats({a.batch, a.heads, a.queries, a.depth}, 1);
  const Tensor k = floats({a.batch, a.heads, a.keys, a.depth}, 2), v = floats(k.sizes().vec(), 3);
  std::optional<Tensor> mask;
  if (a.hiding == Hiding::mask) mask = floats({a.batch, 1, a.queries, a.keys}, 4) > -0.5;
  const double dropout = a.hiding == Hiding::dropout ? 0.1 : 0;
  const Step step = differentiate(
      {q, k, v}, [=] { return at::scaled_dot_product_attention(q, k, v, mask, dropout, a.hiding == Hiding::causal); });
  return dropout > 0 ? unchecked(step) : step;
}

Step run_recurrent(const Recurrent& r) {
  Parameters p;
  const int64_t gates = (r.lstm ? 4 : 3) * r.width;
  const Tensors weights{p.make({gates, r.width}), p.make({gates, r.width}), p.make({gates}), p.make({gates})};
  const Tensor x = floats({r.steps, r.batch, r.width}, 1), lengths = at::tensor(r.lengths());
  Tensors leaves = weights;
  leaves.push_back(x);
  return differentiate(leaves, [=] { return unroll(r, x, weights, lengths); });
}

}  // namespace bench
