#include <memory>
#include <utility>

#include "image.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

nn::Sequential normalised_convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  return {nn::Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}), nn::BatchNorm2d(out)};
}

class Residual : public nn::Layer<Residual> {
 public:
  Residual(int64_t in, int64_t out)
      : first_(add("first", normalised_convolution(in, out, 3, out / in))),
        second_(add("second", normalised_convolution(out, out, 3))),
        shortcut_(in == out ? nullptr : &add("shortcut", normalised_convolution(in, out, 1, out / in))) {}

  Tensor forward(const Tensor& x) const override {
    return nn::relu(second_(nn::relu(first_(x))) + (shortcut_ ? shortcut_->forward(x) : x));
  }

 private:
  nn::Sequential &first_, &second_, *shortcut_;
};

Tensor apply_layer(const ImageOp& op, const Tensors& in) {
  const Tensor x = op.channels_last ? in[0].permute({0, 3, 1, 2}) : in[0];
  switch (op.layer) {
    case Layer::conv: return nn::conv2d(x, in[1], in[2], {op.stride, op.padding, op.dilation, op.groups});
    case Layer::conv_transpose: return nn::conv_transpose2d(x, in[1], in[2], {op.stride, op.padding});
    case Layer::max_pool: return nn::max_pool2d(x, op.kernel, {op.stride, op.padding});
    case Layer::avg_pool: return nn::avg_pool2d(x, op.kernel, {op.stride, op.padding});
    case Layer::adaptive_pool: return nn::adaptive_avg_pool2d(x, op.kernel);
    default: return nn::batch_norm(x, {}, {}, in[1], in[2], {.training = true});
  }
}

const bool added_images = add_image_workloads();

}  // namespace

Step train_cnn(const Cnn& cnn) {
  const auto net = std::make_shared<nn::Sequential>(
      nn::Conv2d(cnn.channels, cnn.first, cnn.kernel, {.padding = cnn.kernel / 2}), nn::ReLU(), nn::MaxPool2d(2),
      nn::Conv2d(cnn.first, cnn.second, cnn.kernel, {.padding = cnn.kernel / 2}), nn::ReLU(), nn::MaxPool2d(2),
      nn::Flatten(), nn::Linear(cnn.second * (cnn.side / 4) * (cnn.side / 4), cnn.classes));
  return train_classifier(net, {cnn.batch, cnn.channels, cnn.side, cnn.side}, cnn.classes);
}

Step train_resnet() {
  int64_t width = ResNet::kWidths[0];
  const auto net = std::make_shared<nn::Sequential>(normalised_convolution(ResNet::kChannels, width, 3), nn::ReLU());
  for (const int64_t next : ResNet::kWidths) net->push_back(Residual(std::exchange(width, next), next));
  net->push_back(nn::Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(width, ResNet::kClasses)});
  return train_classifier(net, {ResNet::kBatch, ResNet::kChannels, ResNet::kSide, ResNet::kSide}, ResNet::kClasses);
}

Step prepare_image_op(const ImageOp& op) {
  const DType dtype = op.f64 ? DType::f64 : DType::f32;
  Tensors in{floats(op.input_shape(), 0), floats(op.weight_shape(), 1), floats({op.bias_size()}, 2)};
  if (op.channels_last) in[0] = in[0].permute({0, 2, 3, 1}).contiguous();
  for (Tensor& input : in) input = input.to(dtype).detach().set_requires_grad(true);
  const Tensor upstream = apply_layer(op, in).detach();
  upstream.copy_(floats(upstream.shape(), 3));
  return [=](bool check) {
    const Tensors gradients = grad(apply_layer(op, in), in, {.grad_outputs = {upstream}, .allow_unused = true});
    return check ? norm(gradients[0]).item() + (gradients[1].defined() ? norm(gradients[1]).item() : 0) : 0;
  };
}

}  // namespace bench
