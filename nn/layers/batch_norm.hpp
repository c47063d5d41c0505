#pragma once

#include <optional>

#include "../module.hpp"

namespace reel::nn {

struct BatchNormOptions {
  bool training = false;  ///< Uses the statistics of x, and moves the running ones, if any, toward them.
  double momentum = 0.1;  ///< The batch's share of the new running statistics.
  double eps = 1e-5;
};

/// (x - mean) / sqrt(variance + eps) * weight + bias for each channel of x, which has shape (N, C, ...). The other
/// tensors have shape (C). The weight and bias may be absent, and when training so may both running statistics.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormOptions& options = {});

struct BatchNormModuleOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< With std::nullopt, all batches so far count equally.
  bool affine = true;                    ///< Whether there are a weight and a bias.
  bool track_running_stats = true;       ///< If not, evaluation too uses the batch's statistics.
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// batch_norm with its parameters and running statistics, for inputs with `kSpatialAxes` axes after the channels.
template <int kSpatialAxes>
class BatchNorm : public Layer<BatchNorm<kSpatialAxes>> {
 public:
  explicit BatchNorm(int64_t channels, const BatchNormModuleOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  const Tensor weight, bias;                                    ///< Absent unless affine.
  const Tensor running_mean, running_var, num_batches_tracked;  ///< Absent unless tracked.

 protected:
  std::string describe() const override;

 private:
  int64_t channels_;
  BatchNormModuleOptions options_;
};

extern template class BatchNorm<1>;
extern template class BatchNorm<2>;

/// For inputs of shape (N, C) or (N, C, L).
struct BatchNorm1d : BatchNorm<1> {
  using BatchNorm::BatchNorm;
};

/// For inputs of shape (N, C, H, W).
struct BatchNorm2d : BatchNorm<2> {
  using BatchNorm::BatchNorm;
};

}  // namespace reel::nn
