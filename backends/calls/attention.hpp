#pragma once

// What the attention kernels receive. No size is 0, and every dtype is a float.

#include "../calls.hpp"

namespace reel::detail::backend {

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

  LiveStream live = nullptr;
};

}  // namespace reel::detail::backend
