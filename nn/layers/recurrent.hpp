#pragma once

#include <optional>
#include <vector>

#include "../module.hpp"
#include "layout.hpp"

namespace reel::detail::tape {

/// The parameters of one layer in one direction.
struct CellWeights {
  Tensor input_weight, hidden_weight;
  Tensor input_bias, hidden_bias;  ///< May be absent.
};

}  // namespace reel::detail::tape

namespace reel::nn {

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  /// The probability of dropping each element that passes between two layers, in training.
  double dropout = 0;
  bool bidirectional = false;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// What an LSTM takes besides its input.
struct LSTMInputs {
  /// The first hidden and cell states, of shape (layers * directions, batch, hidden). By default zeros.
  Tensor h = {};
  Tensor c = {};
  /// Each sequence's length, as integers in any order, best on the CPU. Later steps are not read, and give zeros.
  Tensor lengths = {};
};

struct LSTMResult {
  /// The last layer's hidden states, shaped like the input but with directions * hidden features.
  Tensor output;
  /// The states after each sequence's last step, shaped like the first.
  Tensor h, c;
};

/// What LSTM and GRU share. All parameters start uniform within 1 / sqrt(hidden), and have PyTorch's names.
class Recurrent : public Module {
 protected:
  Recurrent(detail::backend::Cell cell, int64_t in, int64_t hidden, Layout layout, const RecurrentOptions& options);
  LSTMResult run(const Tensor& x, const LSTMInputs& inputs) const;
  std::string describe() const override;

 private:
  LSTMResult run_batch(const Tensor& x, const LSTMInputs& inputs) const;

  detail::backend::Cell cell_;
  Layout layout_;
  RecurrentOptions options_;
  std::vector<detail::tape::CellWeights> weights_;  ///< By layer, and then by direction.
};

/// Long short-term memory: `auto [output, h, c] = lstm(x, {.lengths = lengths});`.
class LSTM : public Recurrent {
 public:
  LSTM(int64_t in, int64_t hidden, Layout layout, const RecurrentOptions& options = {})
      : Recurrent(detail::backend::Cell::lstm, in, hidden, layout, options) {}
  /// `x` has three axes in the layout's order. It may also be one sequence, (time, in): the states then have no batch.
  virtual LSTMResult forward(const Tensor& x, const LSTMInputs& inputs = {}) const { return run(x, inputs); }
  LSTMResult operator()(const Tensor& x, const LSTMInputs& inputs = {}) const { return forward(x, inputs); }
};

/// As for an LSTM, without the cell state.
struct GRUInputs {
  Tensor h = {};
  Tensor lengths = {};
};

struct GRUResult {
  Tensor output, h;
};

/// Gated recurrent units: `auto [output, h] = gru(x);`. Shapes are those of an LSTM.
class GRU : public Recurrent {
 public:
  GRU(int64_t in, int64_t hidden, Layout layout, const RecurrentOptions& options = {})
      : Recurrent(detail::backend::Cell::gru, in, hidden, layout, options) {}
  virtual GRUResult forward(const Tensor& x, const GRUInputs& inputs = {}) const {
    const LSTMResult result = run(x, {.h = inputs.h, .lengths = inputs.lengths});
    return {result.output, result.h};
  }
  GRUResult operator()(const Tensor& x, const GRUInputs& inputs = {}) const { return forward(x, inputs); }
};

struct CellOptions {
  bool bias = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// The hidden and the cell state, each of shape (batch, hidden). An absent one stands for zeros.
struct LSTMState {
  Tensor h = {};
  Tensor c = {};
};

/// What LSTMCell and GRUCell share. Their parameters start as those of the layers do.
class RecurrentCell : public Module {
 protected:
  RecurrentCell(detail::backend::Cell cell, int64_t in, int64_t hidden, const CellOptions& options);
  LSTMState step(const Tensor& x, const LSTMState& state) const;
  std::string describe() const override;

 private:
  detail::backend::Cell cell_;
  detail::tape::CellWeights weights_;
};

/// One step of an LSTM: `state = cell(x, state);`.
class LSTMCell : public RecurrentCell {
 public:
  LSTMCell(int64_t in, int64_t hidden, const CellOptions& options = {})
      : RecurrentCell(detail::backend::Cell::lstm, in, hidden, options) {}
  /// `x` has shape (batch, in), or (in) with states of shape (hidden).
  virtual LSTMState forward(const Tensor& x, const LSTMState& state = {}) const { return step(x, state); }
  LSTMState operator()(const Tensor& x, const LSTMState& state = {}) const { return forward(x, state); }
};

/// One step of a GRU: `h = cell(x, h);`.
class GRUCell : public RecurrentCell {
 public:
  GRUCell(int64_t in, int64_t hidden, const CellOptions& options = {})
      : RecurrentCell(detail::backend::Cell::gru, in, hidden, options) {}
  /// Shapes are those of an LSTMCell.
  virtual Tensor forward(const Tensor& x, const Tensor& h = {}) const { return step(x, {h}).h; }
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return forward(x, h); }
};

}  // namespace reel::nn
