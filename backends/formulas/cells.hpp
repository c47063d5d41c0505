#pragma once

// One time step of an LSTM or a GRU, with PyTorch's equations and order of gates.

#include "../calls/recurrence.hpp"
#include "activations.hpp"
#include "functions.hpp"

namespace reel::detail::formula {

template <class V>
struct LstmGates {
  V input, forget, candidate, output;

  /// `sum(i)` is the input's and the hidden state's share of gate i, added.
  template <class Sum>
  REEL_INLINE static LstmGates of(Sum sum) {
    return {logistic(sum(0)), logistic(sum(1)), tanh(sum(2)), logistic(sum(3))};
  }
  REEL_INLINE V cell(V before) const { return forget * before + input * candidate; }
  REEL_INLINE V hidden(V cell) const { return output * tanh(cell); }
};

template <class V>
struct GruGates {
  V reset, update, candidate;

  /// `projected(i)` is the input's share of gate i, and `recurrent(i)` the hidden state's.
  template <class Projected, class Recurrent>
  REEL_INLINE static GruGates of(Projected projected, Recurrent recurrent) {
    const V reset = logistic(projected(0) + recurrent(0));
    return {reset, logistic(projected(1) + recurrent(1)), tanh(projected(2) + reset * recurrent(2))};
  }
  REEL_INLINE V hidden(V before) const { return candidate + update * (before - candidate); }
};

/// A step's work, apart from its matrix product, for some adjacent units of one sequence. `Lanes` says how many: it
/// has `load(pointer)` and `store(pointer, value)`.
template <class T, class V, class Lanes>
struct CellUnits {
  const backend::RecurrenceCall& call;
  int64_t sequence, row, unit;
  Lanes lanes;

  /// Reads the units' part of a row, which has `parts` of them.
  struct Reader {
    const T* first;
    int64_t width;
    Lanes lanes;
    const T* bias = nullptr;
    REEL_INLINE V operator()(int part) const {
      const V value = lanes.load(first + part * width);
      return bias ? value + lanes.load(bias + part * width) : value;
    }
  };
  struct Sum {
    Reader a, b;
    REEL_INLINE V operator()(int part) const { return a(part) + b(part); }
  };
  REEL_INLINE T* place(void* rows, int64_t index, int64_t parts) const {
    return static_cast<T*>(rows) + index * parts * call.width + unit;
  }
  REEL_INLINE Reader read(void* rows, int64_t index, int64_t parts = 1) const {
    return {place(rows, index, parts), call.width, lanes};
  }
  template <class... Values>
  REEL_INLINE void write(void* rows, int64_t index, Values... values) const {
    T* to = place(rows, index, sizeof...(values));
    const int64_t width = call.width;
    ((lanes.store(to, values), to += width), ...);
  }

  template <class... Gates>
  REEL_INLINE void save(V extra, Gates... gates) const {
    if (!call.extra) return;
    write(call.extra, row, extra);
    write(call.gates, row, gates...);
  }

  REEL_INLINE void forward() const {
    Reader recurrent = read(call.recurrent, sequence, gate_count(call.cell));
    if (call.bias) recurrent.bias = static_cast<const T*>(call.bias) + unit;
    V hidden;
    if (call.cell == backend::Cell::lstm) {
      const auto gates = LstmGates<V>::of(Sum{read(call.gates, row, 4), recurrent});
      const V before = read(call.state, call.batch + sequence)(0), cell = gates.cell(before);
      hidden = gates.hidden(cell);
      save(before, gates.input, gates.forget, gates.candidate, gates.output);
      write(call.state, call.batch + sequence, cell);
    } else {
      const auto gates = GruGates<V>::of(read(call.gates, row, 3), recurrent);
      hidden = gates.hidden(read(call.state, sequence)(0));
      save(recurrent(2), gates.reset, gates.update, gates.candidate);
    }
    write(call.output, row, hidden);
    write(call.state, sequence, hidden);
  }

  /// Leaves in `state` the gradient of the state before the step, less what passes through the matrix product.
  REEL_INLINE void backward() const {
    const V g = read(call.output, row)(0) + read(call.state, sequence)(0), extra = read(call.extra, row)(0);
    if (call.cell == backend::Cell::lstm) {
      const Reader saved = read(call.gates, row, 4);
      const LstmGates<V> gates{saved(0), saved(1), saved(2), saved(3)};
      const V squashed = tanh(gates.cell(extra));
      const V cell = read(call.state, call.batch + sequence)(0) + Tanh::grad_a(scaled(g, gates.output), squashed);
      write(call.projected, row, Sigmoid::grad_a(scaled(cell, gates.candidate), gates.input),
            Sigmoid::grad_a(scaled(cell, extra), gates.forget),
            Tanh::grad_a(scaled(cell, gates.input), gates.candidate),
            Sigmoid::grad_a(scaled(g, squashed), gates.output));
      write(call.state, call.batch + sequence, scaled(cell, gates.forget));
      write(call.state, sequence, V(0));
    } else {
      const Reader saved = read(call.gates, row, 3);
      const GruGates<V> gates{saved(0), saved(1), saved(2)};
      const V candidate = Tanh::grad_a(scaled(g, 1 - gates.update), gates.candidate);
      const V reset = Sigmoid::grad_a(scaled(candidate, extra), gates.reset);
      const V update = Sigmoid::grad_a(scaled(g, read(call.before, row)(0) - gates.candidate), gates.update);
      write(call.projected, row, reset, update, candidate);
      write(call.recurrent, row, reset, update, scaled(candidate, gates.reset));
      write(call.state, sequence, scaled(g, gates.update));
    }
  }
};

/// The rows of one time step.
struct TimeStep {
  int64_t start, count;

  /// The step that the forward pass takes at `turn`.
  REEL_INLINE static TimeStep at(const backend::RecurrenceCall& call, int64_t turn) {
    const int64_t t = call.reverse ? call.steps - 1 - turn : turn;
    return {call.starts[t], call.starts[t + 1] - call.starts[t]};
  }
};

}  // namespace reel::detail::formula
