#pragma once

#include "../module.hpp"
#include "size2d.hpp"

namespace reel::nn {

struct MaxPool2dOptions {
  Size2d stride = 0;   ///< 0 stands for the window's size.
  Size2d padding = 0;  ///< On both sides, and at most half the size. It never wins.
  Size2d dilation = 1;
  bool ceil_mode = false;  ///< Keeps a last window that sticks out of the image.
};

struct AvgPool2dOptions {
  Size2d stride = 0;              ///< 0 stands for the window's size.
  Size2d padding = 0;             ///< Zeros, on both sides, and at most half the size.
  bool ceil_mode = false;         ///< Keeps a last window that sticks out of the image.
  bool count_include_pad = true;  ///< Whether the padding counts in the divisor.
};

/// The largest entry of each window. NaN wins, and the first of equals gets the whole gradient.
Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPool2dOptions& options = {});
/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPool2dOptions& options = {});
/// The means of windows that share each image out evenly, so that the result has the given height and width.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);

/// The module of max_pool2d.
class MaxPool2d : public Layer<MaxPool2d> {
 public:
  explicit MaxPool2d(Size2d size, const MaxPool2dOptions& options = {}) : size_(size), options_(options) {}
  Tensor forward(const Tensor& x) const override { return max_pool2d(x, size_, options_); }

 protected:
  std::string describe() const override;

 private:
  Size2d size_;
  MaxPool2dOptions options_;
};

/// The module of avg_pool2d.
class AvgPool2d : public Layer<AvgPool2d> {
 public:
  explicit AvgPool2d(Size2d size, const AvgPool2dOptions& options = {}) : size_(size), options_(options) {}
  Tensor forward(const Tensor& x) const override { return avg_pool2d(x, size_, options_); }

 protected:
  std::string describe() const override;

 private:
  Size2d size_;
  AvgPool2dOptions options_;
};

/// The module of adaptive_avg_pool2d.
class AdaptiveAvgPool2d : public Layer<AdaptiveAvgPool2d> {
 public:
  explicit AdaptiveAvgPool2d(Size2d output_size) : output_size_(output_size) {}
  Tensor forward(const Tensor& x) const override { return adaptive_avg_pool2d(x, output_size_); }

 protected:
  std::string describe() const override;

 private:
  Size2d output_size_;
};

}  // namespace reel::nn
