#pragma once

#include <array>
#include <optional>

#include "attention.hpp"
#include "layout.hpp"
#include "linear.hpp"

namespace reel::nn {

struct MultiheadAttentionOptions {
  /// The probability of dropping each attention weight in training.
  double dropout = 0;
  bool bias = true;
  /// The widths of the keys and the values. By default that of the queries.
  std::optional<int64_t> kdim = {};
  std::optional<int64_t> vdim = {};
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// Which keys each query sees. Masks keep where they are true or nonzero: the opposite of PyTorch's module.
struct MultiheadMasks {
  /// (queries, keys), (batch * heads, queries, keys), or four axes that broadcast to (batch, heads, queries, keys).
  Tensor mask = {};
  /// Query i sees only keys 0 to query_offset + i.
  bool causal = false;
  /// (batch, keys): false for padding.
  Tensor key_mask = {};
  /// Added to the scores. It has one of the shapes of `mask`.
  Tensor bias = {};
  /// The position of the first query among the keys. `causal` needs it unless there are as many queries as keys.
  std::optional<int64_t> query_offset = {};
};

/// Projects queries, keys and values, attends with each of `heads` parts of them, and projects the joined results.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t width, int64_t heads, Layout layout, const MultiheadAttentionOptions& options = {});

  /// Inputs have three axes in the layout's order, or are one sequence of shape (time, features). The result has the
  /// shape of `query`.
  virtual Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                         const MultiheadMasks& masks = {}) const;
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const MultiheadMasks& masks = {}) const {
    return forward(query, key, value, masks);
  }
  /// Each head's attention weights before dropout, of shape (batch, heads, queries, keys).
  Tensor weights(const Tensor& query, const Tensor& key, const MultiheadMasks& masks = {}) const;

 protected:
  std::string describe() const override;

 private:
  void check_inputs(const Tensors& inputs) const;
  /// Each input, projected, as (batch, heads, time, depth).
  Tensors project(const Tensors& inputs) const;
  /// Checks the inputs, and the masks against them.
  AttentionOptions options_for(const Tensors& inputs, const MultiheadMasks& masks) const;
  Tensors without_hidden_nans(Tensors inputs, const AttentionOptions& options) const;
  int64_t length_of(const Tensor& x) const { return x.size(layout_ == Layout::batch_first ? -2 : 0); }

  std::array<int64_t, 3> widths_;  ///< Of the queries, the keys and the values.
  int64_t heads_;
  Layout layout_;
  double dropout_;
  Tensors in_weights_;  ///< One for all three inputs if their widths are equal, else one each.
  Tensor in_bias_;
  Linear* out_proj_ = nullptr;
};

}  // namespace reel::nn
