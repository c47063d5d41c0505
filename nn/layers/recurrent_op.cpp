#include "recurrent_op.hpp"

#include <algorithm>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../backends/formulas/cells.hpp"
#include "../../tensor/matmul.hpp"
#include "../../tensor/reduce.hpp"
#include "../activations.hpp"
#include "composite.hpp"
#include "linear.hpp"

namespace reel {
using nn::sigmoid;  // For the formulas that call it on tensors.
}  // namespace reel

namespace reel::detail::tape {
namespace {

using backend::Cell;
using backend::RecurrenceCall;
using core::Array;

enum RecurrenceInput : uint8_t { kX, kInputWeight, kInputBias, kHiddenWeight, kHiddenBias, kHidden, kCellState };
enum RecurrenceExtra : uint8_t { kStarts, kGates, kBefore, kExtra, kExtraCount };

struct Recurring {
  Cell cell;
  bool reverse;
  int64_t batch;

  /// `extra(i)` is a saved array. `rows` is the result or its gradient, and `state` starts at their states.
  template <class Extra>
  RecurrenceCall call(Extra extra, const Array& weight, const Array& rows, const Array& state) const {
    return {.cell = cell,
            .dtype = weight.dtype(),
            .reverse = reverse,
            .steps = extra(kStarts).count() - 1,
            .batch = batch,
            .width = weight.shape()[1],
            .starts = extra(kStarts).template address<int64_t>(),
            .weight = weight.address(),
            .bias = nullptr,
            .gates = extra(kGates).address(),
            .before = extra(kBefore).address(),
            .extra = extra(kExtra).address(),
            .projected = nullptr,
            .recurrent = nullptr,
            .output = rows.address(),
            .state = state.address()};
  }

  Tensor composite(const Tensors& in, const Array& starts) const {
    const Tensor& weight = in[kHiddenWeight];
    const int64_t width = weight.size(1), steps = starts.count() - 1;
    const Tensor all_projected = nn::linear(in[kX], in[kInputWeight], in[kInputBias]);
    Tensors outputs(steps), states;
    if (steps == 0) outputs.push_back(slice(all_projected, 1, 0, width));
    for (int i = 0; i < state_count(cell); ++i) {
      const Tensor& given = in[kHidden + i];
      states.push_back(given.defined() ? given : zeros({batch, width}, {weight.dtype(), weight.device()}));
    }
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t t = reverse ? steps - 1 - turn : turn;
      const int64_t start = starts.data<int64_t>()[t], count = starts.data<int64_t>()[t + 1] - start;
      const Tensor h = slice(states[0], 0, 0, count);
      const Tensors projected = split(slice(all_projected, 0, start, start + count), width, 1);
      const Tensors recurrent = split(nn::linear(h, weight, in[kHiddenBias]), width, 1);
      const auto advance = [&](Tensor& state, const Tensor& next) {
        state = cat({next, slice(state, 0, count, batch)});
      };
      if (cell == Cell::lstm) {
        const auto gates = formula::LstmGates<Tensor>::of([&](int i) { return projected[i] + recurrent[i]; });
        const Tensor c = gates.cell(slice(states[1], 0, 0, count));
        advance(states[1], c);
        outputs[t] = gates.hidden(c);
      } else {
        outputs[t] =
            formula::GruGates<Tensor>::of([&](int i) { return projected[i]; }, [&](int i) { return recurrent[i]; })
                .hidden(h);
      }
      advance(states[0], outputs[t]);
    }
    outputs.insert(outputs.end(), states.begin(), states.end());
    return cat(outputs);
  }
};

void recurrence_backward(Backward& pass);

constexpr Op kLstm{"lstm", recurrence_backward};
constexpr Op kGru{"gru", recurrence_backward};

void recurrence_backward(Backward& pass) {
  const auto& how = pass.attributes<Recurring>();
  const auto extra = [&](int i) -> const Array& { return pass.saved(Saved::extra(i)); };
  if (pass.builds_graph())
    return give_through(pass, [&](const Tensors& in) { return how.composite(in, extra(kStarts)); });

  const Array &weight = pass.saved(kHiddenWeight), &gates = extra(kGates), grad = core::contiguous(pass.grad().array());
  const int64_t rows = gates.shape()[0];
  const Array state = core::clone(grad.sliced(0, rows, grad.shape()[0] - rows));
  const Array projected = Array::like(gates, gates.dtype());
  const Array recurrent = how.cell == Cell::lstm ? projected : Array::like(gates, gates.dtype());
  RecurrenceCall call = how.call(extra, weight, grad, state);
  call.projected = projected.address();
  call.recurrent = recurrent.address();
  core::launch(weight.backend(), weight.backend().recurrence_backward, call);

  if (pass.wants(kX)) give_product(pass, kX, projected, pass.saved(kInputWeight), false);
  if (pass.wants(kInputWeight)) give_product(pass, kInputWeight, projected, pass.saved(kX), true);
  if (pass.wants(kHiddenWeight)) give_product(pass, kHiddenWeight, recurrent, extra(kBefore), true);
  Array sums;  // An LSTM's two biases have the same gradient.
  for (const int bias : {kInputBias, kHiddenBias}) {
    if (!pass.wants(bias)) continue;
    if (!sums.defined() || how.cell == Cell::gru) {
      sums = core::reduce(core::ReduceOp::sum, bias == kInputBias ? projected : recurrent, 1, false);
    }
    pass.give(bias, Array(sums));
  }
  for (const int input : {kHidden, kCellState}) {
    if (pass.wants(input)) pass.give(input, state.sliced(0, (input - kHidden) * how.batch, how.batch));
  }
}

/// The modules have checked what users pass, with better messages. This guards the kernels, which take raw pointers.
void check_shapes(const char* op, Cell cell, const Steps& steps, const Tensors& in) {
  const auto columns = [&](int input) { return in[input].ndim() == 2 ? in[input].shape()[1] : 0; };
  const int64_t features = columns(kX), width = columns(kHiddenWeight), gates = gate_count(cell) * width;
  const int64_t rows = steps.starts.data<int64_t>()[steps.starts.count() - 1];
  const Shape state{steps.batch, width};
  const Shape wanted[] = {{rows, features}, {gates, features}, {gates}, {gates, width}, {gates}, state, state};
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (in[i].defined() && in[i].shape() != wanted[i]) {
      core::fail("{}: input {} must have shape {}, got {}", op, i, wanted[i], in[i].shape());
    }
  }
  if (width == 0) core::fail("{}: the hidden size must be positive", op);
}

}  // namespace

RecurrenceResult recurrence(Cell cell, const Steps& steps, const Tensor& x, const CellWeights& weights, const Tensor& h,
                            const Tensor& c) {
  const Op& op = cell == Cell::lstm ? kLstm : kGru;
  Tensors in{x, weights.input_weight, weights.input_bias, weights.hidden_weight, weights.hidden_bias, h, c};
  const Tensor* const inputs[] = {&in[kX],          &in[kInputWeight], &in[kInputBias], &in[kHiddenWeight],
                                  &in[kHiddenBias], &in[kHidden],      &in[kCellState]};
  const DType dtype = common_float(op.name, Inputs(inputs));
  check_shapes(op.name, cell, steps, in);
  for (Tensor& input : in) input = dense_as(input, dtype);
  const Recurring how{cell, steps.reverse, steps.batch};
  const Array& weight = in[kHiddenWeight].array();
  const int64_t rows = x.shape()[0], width = weight.shape()[1];
  if (rows == 0) return {how.composite(in, steps.starts), 0, steps.batch};

  const auto make = [&](int64_t height, int64_t length) { return Array({height, length}, dtype, weight.backend()); };
  Array result = make(rows + state_count(cell) * steps.batch, width);
  const Array state = result.sliced(0, rows, state_count(cell) * steps.batch);
  for (int i = 0; i < state_count(cell); ++i) {
    const Array part = state.sliced(0, i * steps.batch, steps.batch);
    in[kHidden + i].defined() ? core::copy_into(part, in[kHidden + i].array()) : core::fill(part, 0);
  }
  const bool saves = std::ranges::any_of(in, needs_grad);
  const Array extras[kExtraCount] = {steps.starts, make(rows, weight.shape()[0]), make(rows, width),
                                     saves ? make(rows, width) : Array()};
  const Array recurrent = make(steps.batch, weight.shape()[0]);
  core::matmul_into(extras[kGates], in[kX].array(), in[kInputWeight].array(),
                    {.transpose_b = true, .bias = array_or_null(in[kInputBias])});
  RecurrenceCall call = how.call([&](int i) -> const Array& { return extras[i]; }, weight, result, state);
  call.bias = data_or_null(array_or_null(in[kHiddenBias]));
  call.recurrent = recurrent.address();
  core::launch(weight.backend(), weight.backend().recurrence, call);
  return {record(op, std::move(result), Inputs(inputs), {.inputs = Keep::kAll, .extras = extras}, how), rows,
          steps.batch};
}

}  // namespace reel::detail::tape
