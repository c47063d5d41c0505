#include "recurrent.hpp"

#include <algorithm>
#include <numeric>

#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/ops/shape.hpp"
#include "dropout.hpp"
#include "linear.hpp"
#include "recurrent_op.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using backend::Cell;
using core::fail;

const char* layer_name(Cell cell) { return cell == Cell::lstm ? "LSTM" : "GRU"; }
const char* cell_name(Cell cell) { return cell == Cell::lstm ? "LSTMCell" : "GRUCell"; }

tape::CellWeights add_weights(Module& module, const char* op, Cell cell, int64_t in, int64_t hidden,
                              const std::string& suffix, const CellOptions& options) {
  if (in < 1 || hidden < 1) fail("{}: the input and hidden sizes must be positive, got {} and {}", op, in, hidden);
  const int64_t gates = core::checked_count(op, {gate_count(cell), hidden});
  const auto make = [&](const char* name, const Shape& shape) {
    return module.parameter(name + suffix, default_weights(shape, hidden, {options.dtype, options.device}));
  };
  return {make("weight_ih", {gates, in}), make("weight_hh", {gates, hidden}),
          options.bias ? make("bias_ih", {gates}) : Tensor(), options.bias ? make("bias_hh", {gates}) : Tensor()};
}

void check_states(const char* op, const Tensor& x, const tape::CellWeights& weights, const Tensor& h, const Tensor& c,
                  const Shape& shape) {
  tape::common_float(op, {&x, &weights.input_weight, &h, &c});
  for (const Tensor* state : {&h, &c}) {
    if (state->defined() && state->shape() != shape) {
      fail("{}: for an input of shape {}, {} must have shape {}, got {}", op, x.shape(), state == &h ? "h" : "c", shape,
           state->shape());
    }
  }
}

tape::Steps full_steps(int64_t steps, int64_t batch) {
  const core::Array starts({batch > 0 ? steps + 1 : 1}, DType::i64, core::cpu_backend());
  for (int64_t t = 0; t < starts.count(); ++t) starts.data<int64_t>()[t] = t * batch;
  return {batch, starts};
}

/// Moves a padded batch to and from the rows that the recurrence takes. With lengths, the padding is left out.
class Packing {
 public:
  Packing(const char* op, const Tensor& x, Layout layout, const Tensor& lengths)
      : batch_first_(layout == Layout::batch_first),
        time_(x.size(batch_first_ ? 1 : 0)),
        steps_(full_steps(time_, x.size(batch_first_ ? 0 : 1))) {
    if (!lengths.defined()) return;
    if (lengths.shape() != Shape{steps_.batch} || is_float(lengths.dtype()) || lengths.dtype() == DType::boolean) {
      fail("{}: a {} input of shape {} needs integer lengths of shape ({}), got {} {}", op, to_string(layout),
           x.shape(), steps_.batch, lengths.dtype(), lengths.shape());
    }
    program::forbid_replay("it has sequences with lengths of their own");
    const core::Array host = core::contiguous(core::moved(lengths.array(), core::cpu_backend()), DType::i64);
    const std::span<const int64_t> values(host.data<int64_t>(), host.count());
    for (const int64_t length : values) {
      if (length < 0 || length > time_) fail("{}: lengths must be from 0 to {}, got {}", op, time_, length);
    }
    if (std::ranges::count(values, time_) < steps_.batch) arrange(values, x.device());
  }

  tape::Steps steps(bool reverse) const { return {steps_.batch, steps_.starts, reverse}; }

  Tensor pack(const Tensor& x) const {
    if (sources_.defined()) return index_select(flatten(x, 0, 1), 0, sources_);
    return flatten(batch_first_ ? transpose(x, 0, 1) : x, 0, 1);
  }
  Tensor unpack(const Tensor& rows) const {
    if (places_.defined())
      return tape::select_entries("unpack", cat({rows, zeros({1, rows.size(1)}, {rows.dtype(), rows.device()})}), 0,
                                  places_);
    const Tensor x = reshape(rows, {time_, steps_.batch, rows.size(1)});
    return batch_first_ ? transpose(x, 0, 1) : x;
  }
  /// For states, whose batch is axis 1.
  Tensor sort(const Tensor& x) const { return x.defined() && order_.defined() ? index_select(x, 1, order_) : x; }
  Tensor unsort(const Tensor& x) const { return ranks_.defined() ? index_select(x, 1, ranks_) : x; }

 private:
  void arrange(std::span<const int64_t> lengths, Device device) {
    const int64_t batch = steps_.batch;
    tape::PooledVector<int64_t> order(batch), ranks(batch), sources;
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t sequence) { return std::pair(-lengths[sequence], sequence); });
    for (int64_t rank = 0; rank < batch; ++rank) ranks[order[rank]] = rank;

    // Padding is taken from a row of zeros after the last.
    tape::PooledVector<int64_t> places(time_ * batch, std::reduce(lengths.begin(), lengths.end()));
    steps_.starts = steps_.starts.sliced(0, 0, lengths[order[0]] + 1);
    for (int64_t t = 0; t < lengths[order[0]]; ++t) {
      for (int64_t rank = 0; rank < batch && t < lengths[order[rank]]; ++rank) {
        const int64_t source = batch_first_ ? order[rank] * time_ + t : t * batch + order[rank];
        places[source] = std::ssize(sources);
        sources.push_back(source);
      }
      steps_.starts.data<int64_t>()[t + 1] = std::ssize(sources);
    }
    order_ = from_data(order, {batch}, {.device = device});
    ranks_ = from_data(ranks, {batch}, {.device = device});
    sources_ = from_data(sources, {sources.size()}, {.device = device});
    places_ = from_data(places, batch_first_ ? Shape{batch, time_} : Shape{time_, batch}, {.device = device});
  }

  bool batch_first_;
  int64_t time_;
  tape::Steps steps_;
  // Absent unless there is padding.
  Tensor order_, ranks_;     ///< The sequences from longest to shortest, and each one's place among them.
  Tensor sources_, places_;  ///< For each row its position in the batch, and for each position its row.
};

Tensor with_axis(const Tensor& x, int axis) { return x.defined() ? unsqueeze(x, axis) : x; }
Tensor without_axis(const Tensor& x, int axis) { return x.defined() ? squeeze(x, axis) : x; }

}  // namespace

Recurrent::Recurrent(Cell cell, int64_t in, int64_t hidden, Layout layout, const RecurrentOptions& options)
    : cell_(cell), layout_(layout), options_(options) {
  const char* op = layer_name(cell);
  constexpr int64_t kMostLayers = 10000;
  if (options.num_layers < 1 || options.num_layers > kMostLayers) {
    fail("{}: num_layers must be from 1 to {}, got {}", op, kMostLayers, options.num_layers);
  }
  tape::require_probability(op, options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      weights_.push_back(add_weights(*this, op, cell, layer == 0 ? in : directions * hidden, hidden,
                                     core::text("_l{}{}", layer, direction == 1 ? "_reverse" : ""),
                                     {options.bias, options.dtype, options.device}));
    }
  }
}

LSTMResult Recurrent::run(const Tensor& x, const LSTMInputs& inputs) const {
  const char* op = layer_name(cell_);
  if (weights_.empty()) core::fail("{}: this one has been moved from. Use the reference that add() returned.", op);
  const int64_t in = weights_[0].input_weight.size(1);
  if ((x.ndim() != 2 && x.ndim() != 3) || x.shape().back() != in) {
    fail("{0}: the input must have shape ({1}, {2}) or (time, {2}), got {3}", op,
         layout_ == Layout::batch_first ? "batch, time" : "time, batch", in, x.shape());
  }
  const int batch_axis = layout_ == Layout::batch_first ? 0 : 1;
  const Shape state{weights_.size(), weights_[0].hidden_weight.size(1)};
  check_states(op, x, weights_[0], inputs.h, inputs.c, x.ndim() == 2 ? state : state.inserting(1, x.size(batch_axis)));
  if (x.ndim() == 3) return run_batch(x, inputs);
  const auto [output, h, c] =
      run_batch(unsqueeze(x, batch_axis), {with_axis(inputs.h, 1), with_axis(inputs.c, 1), inputs.lengths});
  return {squeeze(output, batch_axis), squeeze(h, 1), without_axis(c, 1)};
}

LSTMResult Recurrent::run_batch(const Tensor& x, const LSTMInputs& inputs) const {
  const Packing packing(layer_name(cell_), x, layout_, inputs.lengths);
  const Tensor first_h = packing.sort(inputs.h), first_c = packing.sort(inputs.c);
  Tensor rows = packing.pack(x);
  Tensors last_h, last_c;
  for (int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0) rows = dropout(rows, options_.dropout, is_training());
    Tensors outputs;
    for (int direction = 0; direction < (options_.bidirectional ? 2 : 1); ++direction) {
      const std::size_t index = last_h.size();
      const auto own = [&](const Tensor& states) { return states.defined() ? states[index] : states; };
      const tape::RecurrenceResult result =
          tape::recurrence(cell_, packing.steps(direction == 1), rows, weights_[index], own(first_h), own(first_c));
      outputs.push_back(result.output());
      last_h.push_back(result.state(0));
      if (cell_ == Cell::lstm) last_c.push_back(result.state(1));
    }
    rows = options_.bidirectional ? cat(outputs, 1) : outputs[0];
  }
  return {packing.unpack(rows), packing.unsort(stack(last_h)),
          last_c.empty() ? Tensor() : packing.unsort(stack(last_c))};
}

std::string Recurrent::describe() const {
  if (weights_.empty()) return "moved from";
  return core::text("{}, {}, {}{}{}", weights_[0].input_weight.size(1), weights_[0].hidden_weight.size(1),
                    to_string(layout_), options_.num_layers > 1 ? core::text(", {} layers", options_.num_layers) : "",
                    options_.bidirectional ? ", bidirectional" : "");
}

RecurrentCell::RecurrentCell(Cell cell, int64_t in, int64_t hidden, const CellOptions& options)
    : cell_(cell), weights_(add_weights(*this, cell_name(cell), cell, in, hidden, "", options)) {}

LSTMState RecurrentCell::step(const Tensor& x, const LSTMState& state) const {
  const int64_t in = weights_.input_weight.size(1);
  if ((x.ndim() != 1 && x.ndim() != 2) || x.shape().back() != in) {
    fail("{0}: the input must have shape (batch, {1}) or ({1}), got {2}", cell_name(cell_), in, x.shape());
  }
  const Shape shape = x.shape().with(x.ndim() - 1, weights_.hidden_weight.size(1));
  check_states(cell_name(cell_), x, weights_, state.h, state.c, shape);
  const auto batched = [&](const Tensor& given) { return x.ndim() == 1 ? with_axis(given, 0) : given; };
  const tape::RecurrenceResult result = tape::recurrence(cell_, full_steps(1, x.ndim() == 1 ? 1 : x.size(0)),
                                                         batched(x), weights_, batched(state.h), batched(state.c));
  const LSTMState next{result.state(0), cell_ == Cell::lstm ? result.state(1) : Tensor()};
  return x.ndim() == 1 ? LSTMState{squeeze(next.h, 0), without_axis(next.c, 0)} : next;
}

std::string RecurrentCell::describe() const {
  return core::text("{}, {}", weights_.input_weight.size(1), weights_.hidden_weight.size(1));
}

}  // namespace reel::nn
