#pragma once

#include "harness.hpp"

namespace bench {

enum class Layer : uint8_t { conv, conv_transpose, max_pool, avg_pool, adaptive_pool, batch_norm };

/// One layer, forward and backward to all its inputs, on square images.
struct ImageOp {
  const char* name;
  Layer layer;
  int64_t batch, channels, side;
  int64_t kernel = 0, stride = 1, padding = 0;  ///< Adaptive pooling takes `kernel` as its output size.
  int64_t out = 0, groups = 1, dilation = 1;
  bool f64 = false;
  bool channels_last = true;  ///< The layout of the input. The result's gradient has that of the result.

  std::vector<int64_t> input_shape() const { return {batch, channels, side, side}; }
  std::vector<int64_t> weight_shape() const {
    if (layer == Layer::conv) return {out, channels / groups, kernel, kernel};
    return layer == Layer::conv_transpose ? std::vector{channels, out / groups, kernel, kernel} : std::vector{channels};
  }
  int64_t bias_size() const { return out > 0 ? out : channels; }
};

/// Two padded convolutions, each with ReLU and 2x2 max pooling, and a linear layer, trained by Adam.
struct Cnn {
  const char* name;
  double target;
  int64_t batch, channels, side, first, second, classes, kernel = 3;
};
Step train_cnn(const Cnn& cnn);

/// ResNet-8 (He et al., 2016), trained by Adam: a convolution, three residual blocks of two, global pooling and a
/// linear layer. Batch norm follows each convolution. A block that widens the images halves their sides.
struct ResNet {
  static constexpr int64_t kBatch = 32, kChannels = 3, kSide = 32, kClasses = 10, kWidths[] = {16, 32, 64};
};
Step train_resnet();

Step prepare_image_op(const ImageOp& op);

inline bool add_image_workloads() {
  for (const Cnn& cnn : {Cnn{"cnn", 2.8, 64, 1, 28, 16, 32, 10}, Cnn{"cnn-5x5", 1, 64, 3, 32, 16, 32, 10, 5},
                         Cnn{"near/cnn-odd", 2.8, 61, 3, 27, 15, 29, 3}, Cnn{"tenfold/cnn", 2, 640, 1, 28, 16, 32, 10},
                         Cnn{"near/cnn-batch-1", 2.8, 1, 1, 28, 16, 32, 10}}) {
    add(cnn.name, cnn.target, [=] { return train_cnn(cnn); });
  }
  add("resnet", 1, train_resnet);
  using enum Layer;
  for (const ImageOp& op : std::initializer_list<ImageOp>{
           {"conv/3x3", conv, 8, 64, 28, 3, 1, 1, 64},
           {"conv/3x3-row-major", conv, 8, 64, 28, 3, 1, 1, 64, 1, 1, false, false},
           {"conv/3x3-odd", conv, 7, 37, 23, 3, 1, 1, 51},
           {"conv/3x3-wide", conv, 8, 256, 14, 3, 1, 1, 256},
           {"conv/3x3-batch-1", conv, 1, 64, 56, 3, 1, 1, 64},
           {"conv/3x3-wide-batch-1", conv, 1, 512, 7, 3, 1, 1, 512},
           {"conv/3x3-f64", conv, 8, 32, 28, 3, 1, 1, 32, 1, 1, true},
           {"conv/3x3-strided", conv, 8, 64, 28, 3, 2, 1, 128},
           {"conv/3x3-dilated", conv, 4, 64, 32, 3, 1, 4, 64, 1, 4},
           {"conv/3x3-to-3", conv, 8, 64, 32, 3, 1, 1, 3},
           {"conv/5x5-from-3", conv, 32, 3, 32, 5, 1, 2, 16},
           {"conv/7x7-from-3", conv, 4, 3, 112, 7, 2, 3, 64},
           {"conv/patches", conv, 4, 3, 64, 16, 16, 0, 192},
           {"conv/1x1", conv, 8, 64, 28, 1, 1, 0, 256},
           {"conv/1x1-wide", conv, 8, 1024, 14, 1, 1, 0, 256},
           {"conv/1x1-strided", conv, 8, 128, 28, 1, 2, 0, 256},
           {"conv/grouped", conv, 8, 128, 28, 3, 1, 1, 128, 32},
           {"conv/grouped-by-8", conv, 8, 128, 14, 3, 1, 1, 128, 16},
           {"conv/depthwise", conv, 8, 144, 28, 3, 1, 1, 144, 144},
           {"conv/depthwise-strided", conv, 8, 96, 56, 3, 2, 1, 96, 96},
           {"conv/depthwise-7x7", conv, 8, 384, 14, 7, 1, 3, 384, 384},
           {"conv/transposed", conv_transpose, 8, 128, 16, 4, 2, 1, 64},
           {"pool/max-2x2", max_pool, 64, 16, 28, 2, 2},
           {"pool/max-3x3", max_pool, 8, 64, 56, 3, 2, 1},
           {"pool/max-row-major", max_pool, 64, 16, 28, 2, 2, 0, 0, 1, 1, false, false},
           {"pool/max-3-channels", max_pool, 16, 3, 64, 2, 2, 0, 0, 1, 1, false, false},
           {"pool/avg-2x2", avg_pool, 8, 128, 28, 2, 2},
           {"pool/avg-3x3-f64", avg_pool, 8, 64, 28, 3, 1, 1, 0, 1, 1, true},
           {"pool/adaptive", adaptive_pool, 8, 256, 13, 6},
           {"pool/global", adaptive_pool, 32, 512, 7, 1},
           {"batch_norm/narrow", batch_norm, 64, 16, 28},
           {"batch_norm/wide", batch_norm, 32, 512, 7},
           {"batch_norm/row-major", batch_norm, 16, 64, 28, 0, 1, 0, 0, 1, 1, false, false},
       }) {
    add(std::string("layer/") + op.name, 1, [=] { return prepare_image_op(op); });
  }
  for (const ImageOp& op : {ImageOp{"batch_norm", batch_norm, 128, 128, 56},
                            {"max_pool", max_pool, 128, 128, 56, 3, 2, 1},
                            {"depthwise", conv, 128, 128, 56, 3, 1, 1, 128, 128},
                            {"conv", conv, 64, 128, 56, 3, 1, 1, 128}}) {
    add("gpu/" + (op.name + joined(op.input_shape())), 1, [=] { return prepare_image_op(op); });
  }
  return true;
}

}  // namespace bench
