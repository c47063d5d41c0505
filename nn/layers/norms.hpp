#pragma once

#include <optional>

#include "../module.hpp"

namespace reel::nn {

struct NormOptions {
  /// Added under the root. By default 1e-5 for layer_norm, and the dtype's machine epsilon for rms_norm.
  std::optional<double> eps = {};
  /// The last axes of x, over which it is normalised. By default the shape of the weight or bias, else the last axis.
  Shape shape = {};
};

/// (x - mean) / sqrt(variance + eps) * weight + bias, over the last axes. The weight and the bias may be absent.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {}, const NormOptions& options = {});
/// x / sqrt(mean(x^2) + eps) * weight, over the last axes. The weight may be absent.
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {});

struct LayerNormOptions {
  double eps = 1e-5;
  /// Whether it has a weight and a bias.
  bool elementwise_affine = true;
  bool bias = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// Normalises the last axes, which have the given size or shape. Its weight starts as ones, and its bias as zeros.
class LayerNorm : public Layer<LayerNorm> {
 public:
  explicit LayerNorm(const Shape& shape, const LayerNormOptions& options = {});
  /// For `LayerNorm({4})`, which would otherwise be ambiguous.
  template <Integer Size>
  explicit LayerNorm(const Size (&size)[1], const LayerNormOptions& options = {})
      : LayerNorm(Shape(size[0]), options) {}
  Tensor forward(const Tensor& x) const override { return layer_norm(x, weight, bias, options_); }

  const Tensor weight;  ///< May be absent, like `bias`.
  const Tensor bias;

 protected:
  std::string describe() const override;

 private:
  NormOptions options_;
};

struct RMSNormOptions {
  /// By default the machine epsilon of the input's dtype.
  std::optional<double> eps = {};
  /// Whether it has a weight.
  bool elementwise_affine = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// Scales the last axes, which have the given size or shape. Its weight starts as ones.
class RMSNorm : public Layer<RMSNorm> {
 public:
  explicit RMSNorm(const Shape& shape, const RMSNormOptions& options = {});
  /// For `RMSNorm({4})`, which would otherwise be ambiguous.
  template <Integer Size>
  explicit RMSNorm(const Size (&size)[1], const RMSNormOptions& options = {}) : RMSNorm(Shape(size[0]), options) {}
  Tensor forward(const Tensor& x) const override { return rms_norm(x, weight, options_); }

  const Tensor weight;  ///< May be absent.

 protected:
  std::string describe() const override;

 private:
  NormOptions options_;
};

/// Normalises each sample of x, of shape (N, C, ...), over each of `groups` runs of channels and all later axes. The
/// weight and the bias have shape (C), and may be absent.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

struct GroupNormOptions {
  double eps = 1e-5;
  /// Whether it has a weight and a bias.
  bool affine = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// The module of group_norm. Its weight starts as ones, and its bias as zeros.
class GroupNorm : public Layer<GroupNorm> {
 public:
  GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options = {});
  Tensor forward(const Tensor& x) const override { return group_norm(x, groups_, weight, bias, eps_); }

  const Tensor weight;  ///< May be absent, like `bias`.
  const Tensor bias;

 protected:
  std::string describe() const override;

 private:
  int64_t groups_, channels_;
  double eps_;
};

struct NormalizeOptions {
  Axis axis = 1;
  /// A shorter vector is divided by this in place of its length.
  double eps = 1e-12;
};
/// x over its Euclidean norm along an axis.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  Axis axis = 1;
  double eps = 1e-8;
};
/// The cosine of the angle between the vectors along an axis. `a` and `b` broadcast.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityOptions& options = {});

}  // namespace reel::nn
