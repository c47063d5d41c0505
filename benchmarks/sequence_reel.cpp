#include <memory>

#include "../examples/gpt/model.hpp"
#include "sequence.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

/// Batches of inputs and targets, which are tokens of one shape.
auto tokens_of(const Shape& shape, int64_t vocabulary) {
  return [=](int i) { return Tensors{labels(shape, i, vocabulary), labels(shape, i + kBatches, vocabulary)}; };
}

/// Runs `forward` and its backward pass. The check is the size of the first leaf's gradient.
Step differentiate(const Tensors& leaves, const std::function<Tensor()>& forward) {
  for (const Tensor& leaf : leaves) leaf.set_requires_grad();
  return [=, upstream = floats(forward().shape(), 9)](bool check) {
    for (const Tensor& leaf : leaves) leaf.zero_grad();
    forward().backward(upstream);
    return check ? leaves[0].grad().norm().item() : 0;
  };
}

template <class Layer, class Cell>
Step run_either(const Recurrent& r) {
  const Tensor x = floats({r.steps, r.batch, r.width}, 1);
  const auto with_leaves = [&](nn::Module& module, const std::function<Tensor()>& forward) {
    Tensors leaves = initialise(module);
    leaves.push_back(x);
    return differentiate(leaves, forward);
  };
  if (r.unrolling != Unrolling::cells) {
    const auto layer = std::make_shared<Layer>(r.width, r.width, nn::Layout::time_first);
    const Tensor lengths =
        r.unrolling == Unrolling::lengths ? from_data(r.lengths(), {r.batch}).to(device()) : Tensor();
    return with_leaves(*layer, [=] { return layer->forward(x, {.lengths = lengths}).output; });
  }
  const auto cell = std::make_shared<Cell>(r.width, r.width);
  return with_leaves(*cell, [=] {
    decltype(cell->forward(x)) state;
    for (int64_t t = 0; t < r.steps; ++t) state = cell->forward(x[t], state);
    if constexpr (std::is_same_v<Cell, nn::LSTMCell>) {
      return state.h;
    } else {
      return state;
    }
  });
}

struct TanhRnn : nn::Module {
  nn::Embedding& table;
  nn::Linear &input, &hidden, &out;
  const int64_t width;

  explicit TanhRnn(const Rnn& rnn)
      : table(add("table", nn::Embedding(rnn.vocabulary, rnn.width))),
        input(add("input", nn::Linear(rnn.width, rnn.width))),
        hidden(add("hidden", nn::Linear(rnn.width, rnn.width))),
        out(add("out", nn::Linear(rnn.width, rnn.vocabulary))),
        width(rnn.width) {}
};

const bool sequences_added = add_sequence_workloads();

}  // namespace

Step train_rnn(const Rnn& rnn) {
  const auto mean_loss = [](const TanhRnn& net, const Tensors& x) {
    const int64_t steps = x[0].size(0);
    Tensor h = zeros({x[0].size(1), net.width}, {.device = device()}), loss = zeros({}, {.device = device()});
    for (int64_t t = 0; t < steps; ++t) {
      h = tanh(net.input.forward(net.table.forward(x[0][t])) + net.hidden.forward(h));
      loss = loss + nn::cross_entropy(net.out.forward(h), x[1][t]);
    }
    return loss / steps;
  };
  return training<optim::Adam>(std::make_shared<TanhRnn>(rnn), 1e-3, tokens_of({rnn.steps, rnn.batch}, rnn.vocabulary),
                               mean_loss);
}

Step train_lstm(const Lstm& lstm) {
  const auto net = std::make_shared<nn::LSTM>(lstm.width / 2, lstm.width, nn::Layout::batch_first);
  const auto batch = [&](int i) {
    return Tensors{floats({lstm.batch, lstm.steps, lstm.width / 2}, i),
                   floats({lstm.batch, lstm.steps, lstm.width}, i + kBatches)};
  };
  return training<optim::Adam>(net, 1e-3, batch, [](const nn::LSTM& model, const Tensors& x) {
    return nn::mse_loss(model.forward(x[0]).output, x[1]);
  });
}

Step train_gpt(const Gpt& gpt) {
  const auto net =
      std::make_shared<gpt::Model>(gpt::Size{gpt.vocabulary, gpt.context, gpt.width, gpt.heads, gpt.layers});
  return training<optim::AdamW>(net, 1e-3, tokens_of({gpt.batch, gpt.context}, gpt.vocabulary),
                                [](const gpt::Model& model, const Tensors& x) { return model.loss(x[0], x[1]); });
}

Step run_row_op(RowOp op, int64_t rows, int64_t length) {
  const Tensor x = floats({rows, length}, 1), weight = floats({length}, 2), bias = floats({length}, 3);
  switch (op) {
    case RowOp::layer_norm: return differentiate({x, weight, bias}, [=] { return nn::layer_norm(x, weight, bias); });
    case RowOp::rms_norm: return differentiate({x, weight}, [=] { return nn::rms_norm(x, weight); });
    case RowOp::dropout: return unchecked(differentiate({x}, [=] { return nn::dropout(x, 0.1, true); }));
    default: return differentiate({x}, [=, indices = labels({rows}, 4, rows)] { return nn::embedding(indices, x); });
  }
}

Step run_attention(const Attention& a) {
  const Tensor q = floats({a.batch, a.heads, a.queries, a.depth}, 1);
  const Tensor k = floats({a.batch, a.heads, a.keys, a.depth}, 2), v = floats(k.shape(), 3);
  const nn::AttentionOptions options{
      .mask = a.hiding == Hiding::mask ? floats({a.batch, 1, a.queries, a.keys}, 4) > -0.5 : Tensor(),
      .causal = a.hiding == Hiding::causal,
      .dropout = 0.1,
      .training = a.hiding == Hiding::dropout};
  const Step step = differentiate({q, k, v}, [=] { return nn::scaled_dot_product_attention(q, k, v, options); });
  return a.hiding == Hiding::dropout ? unchecked(step) : step;
}

Step run_recurrent(const Recurrent& r) {
  return r.lstm ? run_either<nn::LSTM, nn::LSTMCell>(r) : run_either<nn::GRU, nn::GRUCell>(r);
}

}  // namespace bench
