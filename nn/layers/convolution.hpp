#pragma once

// Images have shape (N, C, H, W) or (C, H, W), in any layout. Results have the channels last in memory: `contiguous()`
// gives the row-major order that `data()` needs.

#include <optional>

#include "../module.hpp"
#include "size2d.hpp"

namespace reel::nn {

template <class Size>
struct ConvOptions {
  Size stride = 1;
  Size padding = 0;  ///< Zeros, on both sides.
  Size dilation = 1;
  int64_t groups = 1;
};
using Conv1dOptions = ConvOptions<int64_t>;
using Conv2dOptions = ConvOptions<Size2d>;

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;         ///< Cropped from both sides of the result.
  Size2d output_padding = 0;  ///< Added at its bottom and right, since several sizes convolve to the same one.
  int64_t groups = 1;
  Size2d dilation = 1;
};

/// Cross-correlates x, of shape (N, in, L) or (in, L), with weight (out, in / groups, K), and adds bias (out) if any.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Conv1dOptions& options = {});
/// Cross-correlates images with weight (out, in / groups, KH, KW), and adds bias (out) if any.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});
/// The adjoint of conv2d, for weight (in, out / groups, KH, KW). A stride enlarges the images.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

/// The function's options, and then the module's own.
template <class Size>
struct ConvModuleOptions {
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

struct ConvTranspose2dModuleOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Size2d dilation = 1;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

/// conv1d with a weight and bias that start as PyTorch's do: uniform within 1 / sqrt(the size of weight[0]).
class Conv1d : public Layer<Conv1d> {
 public:
  Conv1d(int64_t in, int64_t out, int64_t kernel, const ConvModuleOptions<int64_t>& options = {});
  Tensor forward(const Tensor& x) const override { return conv1d(x, weight, bias, options_); }

  const Tensor weight;
  const Tensor bias;  ///< May be absent.

 protected:
  std::string describe() const override;

 private:
  Conv1dOptions options_;
};

/// The same for conv2d.
class Conv2d : public Layer<Conv2d> {
 public:
  Conv2d(int64_t in, int64_t out, Size2d kernel, const ConvModuleOptions<Size2d>& options = {});
  Tensor forward(const Tensor& x) const override { return conv2d(x, weight, bias, options_); }

  const Tensor weight;
  const Tensor bias;  ///< May be absent.

 protected:
  std::string describe() const override;

 private:
  Conv2dOptions options_;
};

/// The same for conv_transpose2d.
class ConvTranspose2d : public Layer<ConvTranspose2d> {
 public:
  ConvTranspose2d(int64_t in, int64_t out, Size2d kernel, const ConvTranspose2dModuleOptions& options = {});
  Tensor forward(const Tensor& x) const override { return conv_transpose2d(x, weight, bias, options_); }

  const Tensor weight;
  const Tensor bias;  ///< May be absent.

 protected:
  std::string describe() const override;

 private:
  ConvTranspose2dOptions options_;
};

}  // namespace reel::nn
