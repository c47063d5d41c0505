#include <torch/csrc/autograd/autograd.h>

#include "image.hpp"
#include "side_torch.hpp"

namespace bench {
namespace {

Tensor with_channels_last(const Tensor& x) { return x.dim() == 4 ? x.contiguous(at::MemoryFormat::ChannelsLast) : x; }

using Stage = std::function<Tensor(const Tensor&)>;

Stage normalised_convolution(Parameters& parameters, int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  const Tensor weight = parameters.make({out, in, kernel, kernel});
  const Affine norm(parameters, {out});
  return [=, mean = at::zeros({out}, device()), variance = at::ones({out}, device())](const Tensor& x) {
    return at::batch_norm(at::conv2d(x, weight, {}, stride, kernel / 2), norm.weight, norm.bias, mean, variance, true,
                          0.1, 1e-5, true);
  };
}

Stage residual(Parameters& parameters, int64_t in, int64_t out) {
  const Stage first = normalised_convolution(parameters, in, out, 3, out / in);
  const Stage second = normalised_convolution(parameters, out, out, 3);
  const Stage shortcut = in == out ? Stage() : normalised_convolution(parameters, in, out, 1, out / in);
  return [=](const Tensor& x) { return second(first(x).relu_()).add_(shortcut ? shortcut(x) : x).relu_(); };
}

Tensor apply_layer(const ImageOp& op, const std::vector<Tensor>& in) {
  switch (op.layer) {
    case Layer::conv: return at::conv2d(in[0], in[1], in[2], op.stride, op.padding, op.dilation, op.groups);
    case Layer::conv_transpose: return at::conv_transpose2d(in[0], in[1], in[2], op.stride, op.padding);
    case Layer::max_pool: return at::max_pool2d(in[0], op.kernel, op.stride, op.padding);
    case Layer::avg_pool: return at::avg_pool2d(in[0], op.kernel, op.stride, op.padding);
    case Layer::adaptive_pool: return at::adaptive_avg_pool2d(in[0], {op.kernel, op.kernel});
    default: return at::batch_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 1e-5, true);
  }
}

const bool added_images = add_image_workloads();

}  // namespace

Step train_cnn(const Cnn& cnn) {
  Parameters parameters;
  const Affine first(parameters, {cnn.first, cnn.channels, cnn.kernel, cnn.kernel});
  const Affine second(parameters, {cnn.second, cnn.first, cnn.kernel, cnn.kernel});
  const Affine head(parameters, {cnn.classes, cnn.second * (cnn.side / 4) * (cnn.side / 4)});
  const auto net = [=](Tensor h) {
    for (const Affine* layer : {&first, &second})
      h = at::max_pool2d(at::conv2d(h, layer->weight, layer->bias, 1, cnn.kernel / 2).relu_(), 2);
    return head(h.flatten(1));
  };
  return train_classifier(parameters, net, {cnn.batch, cnn.channels, cnn.side, cnn.side}, cnn.classes);
}

Step train_resnet() {
  Parameters parameters;
  int64_t width = ResNet::kWidths[0];
  const Stage stem = normalised_convolution(parameters, ResNet::kChannels, width, 3);
  std::vector<Stage> blocks;
  for (const int64_t next : ResNet::kWidths) blocks.push_back(residual(parameters, std::exchange(width, next), next));
  const Affine head(parameters, {ResNet::kClasses, width});
  const auto net = [=](Tensor h) {
    h = stem(h).relu_();
    for (const Stage& block : blocks) h = block(h);
    return head(at::adaptive_avg_pool2d(h, {1, 1}).flatten(1));
  };
  return train_classifier(parameters, net, {ResNet::kBatch, ResNet::kChannels, ResNet::kSide, ResNet::kSide},
                          ResNet::kClasses);
}

Step prepare_image_op(const ImageOp& op) {
  std::vector<Tensor> in{floats(op.input_shape(), 0), with_channels_last(floats(op.weight_shape(), 1)),
                         floats({op.bias_size()}, 2)};
  if (op.channels_last) in[0] = with_channels_last(in[0]);
  for (Tensor& input : in) input = input.to(op.f64 ? at::kDouble : at::kFloat).detach().requires_grad_();
  const Tensor upstream = apply_layer(op, in).detach();
  upstream.copy_(floats(upstream.sizes().vec(), 3));
  return [=](bool check) {
    const auto gradients = torch::autograd::grad({apply_layer(op, in)}, in, {upstream}, {}, false, true);
    const auto length = [](const Tensor& x) { return x.defined() ? x.to(at::kDouble).norm().item<double>() : 0; };
    return check ? length(gradients[0]) + length(gradients[1]) : 0;
  };
}

}  // namespace bench
