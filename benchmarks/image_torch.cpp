#include <torch/csrc/autograd/autograd.h>

#include "image.hpp"
#include "side_torch.hpp"

namespace bench {
namespace {

Tensor with_channels_last(const Tensor& x) { return x.dim() == 4 ? x.contiguous(at::MemoryFormat::ChannelsLast) : x; }

Step train_cnn(const Cnn& cnn) {
  Parameters parameters;
  std::vector<Tensor> p, x, y;
  for (const Shape& shape : {Shape{cnn.first, cnn.channels, 3, 3}, Shape{cnn.second, cnn.first, 3, 3},
                             Shape{cnn.classes, cnn.second * (cnn.side / 4) * (cnn.side / 4)}}) {
    p.push_back(parameters.make(shape));
    p.push_back(parameters.make({shape[0]}));
  }
  for (int i = 0; i < kBatches; ++i) {
    // With one channel only `to` sets the strides that make the first convolution keep its channels last.
    x.push_back(floats({cnn.batch, cnn.channels, cnn.side, cnn.side}, i).to(at::MemoryFormat::ChannelsLast));
    y.push_back(labels({cnn.batch}, i + kBatches, cnn.classes));
  }
  return [=, turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    parameters.zero_grad();
    Tensor h = x[turn];
    for (const int i : {0, 2}) h = at::max_pool2d(at::conv2d(h, p[i], p[i + 1], 1, 1).relu_(), 2);
    const Tensor loss = at::cross_entropy_loss(at::linear(h.flatten(1), p[4], p[5]), y[turn]);
    loss.backward();
    parameters.adam_step(1e-3);
    return check ? loss.item<double>() : 0;
  };
}

Tensor apply_layer(const ImageOp& op, const std::vector<Tensor>& in) {
  switch (op.layer) {
    case Layer::conv: return at::conv2d(in[0], in[1], in[2], op.stride, op.padding, op.dilation, op.groups);
    case Layer::conv_transpose: return at::conv_transpose2d(in[0], in[1], in[2], op.stride, op.padding);
    case Layer::max_pool: return at::max_pool2d(in[0], op.kernel, op.stride, op.padding);
    case Layer::avg_pool: return at::avg_pool2d(in[0], op.kernel, op.stride, op.padding);
    case Layer::adaptive_pool: return at::adaptive_avg_pool2d(in[0], {op.kernel, op.kernel});
    default: return at::batch_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 1e-5, false);
  }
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

const bool added_images = add_image_workloads(train_cnn, prepare_image_op);

}  // namespace
}  // namespace bench
