#include <memory>

#include "image.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

Step train_cnn(const Cnn& cnn) {
  const auto net = std::make_shared<nn::Sequential>(
      nn::Conv2d(cnn.channels, cnn.first, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
      nn::Conv2d(cnn.first, cnn.second, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
      nn::Linear(cnn.second * (cnn.side / 4) * (cnn.side / 4), cnn.classes));
  initialise(net->parameters());
  const auto optimizer = std::make_shared<optim::Adam>(net->parameters());
  return training_step(net, optimizer, {cnn.batch, cnn.channels, cnn.side, cnn.side}, cnn.classes);
}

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

const bool added_images = add_image_workloads(train_cnn, prepare_image_op);

}  // namespace
}  // namespace bench
