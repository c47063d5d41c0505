#pragma once

// The kernels of layer normalisation, attention and the recurrent layers. All take floats, and no size is 0.

#include "calls.hpp"

namespace reel::backend {

/// Each row, less its mean if `centred`, is divided by its root mean square, scaled by `weight` and shifted by `bias`.
struct RowNormCall {
  DType dtype;
  int64_t rows, length;
  bool centred;
  double eps;
  const void* x;
  const void* weight;  ///< May be null, like `bias`.
  const void* bias = nullptr;
  void* standardizers;  ///< Forward writes and backward reads each row's formula::Standardizer.
  void* out = nullptr;  ///< Forward: the result. Backward: the gradient of x, or null.

  // Backward only.
  const void* grad = nullptr;
  bool accumulate = false;      ///< Adds to `out`.
  void* affine_grad = nullptr;  ///< The gradient of the weight and then that of the bias, or null.
};

/// One matrix per batch entry and head. The elements of a row are adjacent.
struct HeadMatrices {
  void* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0;
};

/// out = softmax(scale q k^T + bias) v, over the keys that `mask` and `causal` keep. A query with none gets zeros.
struct AttentionCall {
  DType dtype;
  int64_t batches, heads, queries, keys, depth, value_depth;
  double scale;
  bool causal;  ///< Query i keeps keys 0 to query_offset + i.
  int64_t query_offset;
  /// A weight is dropped if its uniform f32 of this stream is below `dropout`. Each query's start on a new block.
  double dropout;
  uint64_t seed, stream;
  HeadMatrices q, k, v, out;
  HeadMatrices mask, bias;  ///< Booleans and floats, with a row per query. Their data may be null.
  /// Forward writes and backward reads, for each query of each head, its top score and the inverse of the sum of
  /// exp(score - top).
  void* summaries;

  // Backward only.
  HeadMatrices grad = {}, q_grad = {}, k_grad = {}, v_grad = {};
};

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

struct SequenceKernels {
  Kernel<RowNormCall> row_norm;
  Kernel<RowNormCall> row_norm_backward;
  Kernel<AttentionCall> attention;
  Kernel<AttentionCall> attention_backward;
  Kernel<RecurrenceCall> recurrence;
  Kernel<RecurrenceCall> recurrence_backward;
};

}  // namespace reel::backend
