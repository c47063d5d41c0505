#pragma once

#include <optional>

#include "../../autograd/tensor.hpp"

namespace reel::nn {

struct AttentionOptions {
  /// Broadcasts to (..., queries, keys). A query sees the keys where it is true or nonzero.
  Tensor mask = {};
  /// Query i sees only keys 0 to query_offset + i. It may be combined with a mask.
  bool causal = false;
  /// Multiplies q k^T. By default 1 / sqrt(depth).
  std::optional<double> scale = {};
  /// Added to the scaled scores, to which it broadcasts: PyTorch's float mask.
  Tensor bias = {};
  /// The probability of dropping each weight. Unless it is 0, `training` must be given.
  double dropout = 0;
  std::optional<bool> training = {};
  /// The position of the first query among the keys: with a cache, how many keys came before. `causal` needs it unless
  /// there are as many queries as keys.
  std::optional<int64_t> query_offset = {};
};

/// softmax(scale q k^T) v, for q of shape (..., queries, depth), k (..., keys, depth) and v (..., keys, value_depth).
/// The leading axes broadcast. A query that sees no key gives zeros. The scores are never stored, unless the bias needs
/// a gradient, or the gradient a graph.
Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const AttentionOptions& options = {});

/// The weights that `scaled_dot_product_attention` gives the values before dropout, of shape (..., queries, keys).
Tensor attention_weights(const Tensor& q, const Tensor& k, const AttentionOptions& options = {});

}  // namespace reel::nn

namespace reel::detail::tape {

/// Where `mask` keeps, as booleans. Throws for floats.
Tensor attention_mask(const char* op, const Tensor& mask);

}  // namespace reel::detail::tape
