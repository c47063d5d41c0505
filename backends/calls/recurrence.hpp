#pragma once

// What the kernels of the recurrent layers receive. No size is 0, and every dtype is a float.

#include "../calls.hpp"

namespace reel::detail::backend {

enum class Cell : uint8_t { lstm, gru };

REEL_INLINE constexpr int64_t gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }
REEL_INLINE constexpr int64_t state_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

/// Runs a cell along a batch of sequences, which are sorted from longest to shortest. Time step t has the rows from
/// starts[t] to starts[t + 1], one for each sequence that reaches it. A row holds `width` units, or that many per gate.
struct RecurrenceCall {
  Cell cell;
  DType dtype;
  bool reverse;  ///< From the last step to the first.
  int64_t steps, batch, width;
  const int64_t* starts;  ///< In host memory.
  const void* weight;     ///< Of the hidden state: (gates * width, width).
  const void* bias;       ///< Of the hidden state. May be null.
  // Forward writes these for each row, and backward reads them. If no backward follows, `extra` is null.
  void* gates;   ///< Before the forward pass, the input's share of them.
  void* before;  ///< The hidden state before the step.
  void* extra;   ///< An LSTM's cell state before the step, or the hidden state's share of a GRU's candidate.
  // Backward has the gradients of these in their place.
  void* projected;  ///< Backward only: per row, the input's share of the gates.
  void* recurrent;  ///< The hidden state's share; in an LSTM's backward it is `projected`. Forward: room for one step.
  void* output;     ///< Per row, the hidden state after the step.
  void* state;      ///< (states, batch, width), the hidden state first. Each step updates it in place.
};

}  // namespace reel::detail::backend
