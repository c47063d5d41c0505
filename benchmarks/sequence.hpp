#pragma once

// The workloads of recurrent models and transformers. Each side defines the functions that are declared here.

#include "harness.hpp"

namespace bench {

/// An embedding, a tanh cell made of two linear layers, and a loss at each step.
struct Rnn {
  int64_t vocabulary, width, steps, batch;
};
Step train_rnn(const Rnn& rnn);

/// An LSTM whose inputs are half as wide as it is, with a mean squared error at each step.
struct Lstm {
  int64_t width, steps, batch;
};
Step train_lstm(const Lstm& lstm);

struct Gpt {
  int64_t vocabulary, context, width, heads, layers, batch;
};
Step train_gpt(const Gpt& gpt);

// Single layers, forward and backward.

enum class RowOp : uint8_t { layer_norm, rms_norm, dropout, embedding };
Step run_row_op(RowOp op, int64_t rows, int64_t length);

enum class Hiding : uint8_t { none, causal, mask, dropout };
struct Attention {
  int64_t batch, heads, queries, keys, depth;
  Hiding hiding;
};
Step run_attention(const Attention& attention);

enum class Unrolling : uint8_t { layer, lengths, cells };
struct Recurrent {
  bool lstm;
  int64_t steps, batch, width;
  Unrolling unrolling;

  /// From all the steps down to a few.
  std::vector<int64_t> lengths() const {
    std::vector<int64_t> result(batch);
    for (int64_t i = 0; i < batch; ++i) result[i] = steps - i * steps / batch;
    return result;
  }
};
Step run_recurrent(const Recurrent& recurrent);

inline bool add_sequence_workloads() {
  add("rnn", 8, [] { return train_rnn({65, 64, 32, 16}); });
  add("near/rnn-odd", 8, [] { return train_rnn({71, 59, 30, 13}); });
  add("near/rnn-batch-1", 8, [] { return train_rnn({65, 64, 32, 1}); });
  add("tenfold/rnn", 1, [] { return train_rnn({65, 64, 320, 16}); });
  add("lstm", 1, [] { return train_lstm({64, 50, 16}); });
  add("lstm-wide", 1, [] { return train_lstm({512, 100, 64}); });
  add("tenfold/gpt", 1, [] { return train_gpt({65, 64, 128, 4, 4, 120}); });
  add("gpt", 1.65, [] { return train_gpt({65, 64, 128, 4, 4, 12}); });
  add("near/gpt-odd", 1.65, [] { return train_gpt({71, 59, 120, 3, 4, 11}); });
  add("near/gpt-batch-1", 1.65, [] { return train_gpt({65, 64, 128, 4, 4, 1}); });

  for (int op = 0; const std::string name : {"layer_norm", "rms_norm", "dropout", "embedding"}) {
    for (const std::vector<int64_t>& size : {std::vector<int64_t>{768, 128}, {65536, 10}, {4096, 1000}, {2, 100000}}) {
      add("layer/" + name + joined(size), 1, [=] { return run_row_op(static_cast<RowOp>(op), size[0], size[1]); });
    }
    ++op;
  }

  using enum Hiding;
  for (const Attention& a : {Attention{12, 4, 64, 64, 32, causal},
                             {12, 4, 64, 64, 32, mask},
                             {12, 4, 64, 64, 32, dropout},
                             {256, 4, 7, 7, 8, none},
                             {4, 8, 1, 1024, 64, none},
                             {2, 3, 197, 197, 40, none},
                             {1, 4, 1024, 1024, 64, causal},
                             {1, 4, 512, 512, 128, mask},
                             {1, 1, 4096, 4096, 64, none}}) {
    const char* const kinds[] = {"", "-causal", "-mask", "-dropout"};
    add("layer/attention" +
            (kinds[static_cast<int>(a.hiding)] + joined({a.batch, a.heads, a.queries, a.keys, a.depth})),
        1, [=] { return run_attention(a); });
  }

  add("gpu/attention/4x16x2048x64", 1, [] { return run_attention({4, 16, 2048, 2048, 64, causal}); });

  using enum Unrolling;
  for (const bool lstm : {true, false}) {
    for (const Recurrent& r : {Recurrent{lstm, 32, 16, 64, layer},
                               {lstm, 200, 1, 16, layer},
                               {lstm, 64, 1, 256, layer},
                               {lstm, 50, 33, 100, layer},
                               {lstm, 32, 64, 256, layer},
                               {lstm, 16, 8, 1024, layer},
                               {lstm, 8, 256, 512, layer},
                               {lstm, 32, 64, 256, lengths},
                               {lstm, 32, 16, 64, cells},
                               {lstm, 8, 32, 512, cells}}) {
      const char* const kinds[] = {"", "-lengths", "-cell"};
      add((lstm ? "layer/lstm" : "layer/gru") +
              (kinds[static_cast<int>(r.unrolling)] + joined({r.steps, r.batch, r.width})),
          1, [=] { return run_recurrent(r); });
    }
  }
  return true;
}

}  // namespace bench
