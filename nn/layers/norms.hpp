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
  explicit LayerNorm(const Size (&size)[1], const LayerNormOptions& options = {}) : LayerNorm(Shape(size[0]), options) {}
  virtual Tensor forward(const Tensor& x) const { return layer_norm(x, weight, bias, options_); }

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
  virtual Tensor forward(const Tensor& x) const { return rms_norm(x, weight, options_); }

  const Tensor weight;  ///< May be absent.

 protected:
  std::string describe() const override;

 private:
  NormOptions options_;
};

}  // namespace reel::nn
