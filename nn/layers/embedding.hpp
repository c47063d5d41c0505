#pragma once

#include <optional>

#include "../module.hpp"

namespace reel::nn {

struct EmbeddingOptions {
  /// A row that gets no gradient. A negative one counts from the end.
  std::optional<int64_t> padding_idx = {};
};

/// The rows of `weight` that `indices` name. The result has their shape, and then the rows' length.
Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});

struct EmbeddingModuleOptions {
  /// A row that gets no gradient, and starts as zeros.
  std::optional<int64_t> padding_idx = {};
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// A table of `count` vectors, which start standard normal.
class Embedding : public Layer<Embedding> {
 public:
  Embedding(int64_t count, int64_t width, const EmbeddingModuleOptions& options = {});
  /// Uses the given table, which another module may share.
  explicit Embedding(const Tensor& table, const EmbeddingOptions& options = {});
  Tensor forward(const Tensor& indices) const override { return embedding(indices, weight, options_); }

  const Tensor weight;

 protected:
  std::string describe() const override;

 private:
  EmbeddingOptions options_;
};

}  // namespace reel::nn
