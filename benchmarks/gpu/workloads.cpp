// reel's side of compare.py, which has the same workloads for PyTorch.
// Usage: bench_gpu cuda|cpu SECONDS NAME   It prints the microseconds of one step.

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <reel/reel.hpp>
#include <sstream>

#include "../../examples/gpt/model.hpp"

namespace {

using namespace reel;
using Step = std::function<void()>;

Device device;

Tensor normal(const Shape& shape) { return randn(shape, {.device = device}); }
Tensor uniform(const Shape& shape) { return rand(shape, {.device = device}); }
Tensor classes(const Shape& shape, int64_t count) { return randint(count, shape, {.device = device}); }

/// Steps on `loss(x, y)`, rotating over several batches.
template <class Optimizer>
Step training(const std::shared_ptr<nn::Module>& net, const std::function<Tensors()>& batch,
              const std::function<Tensor(const Tensor&, const Tensor&)>& loss) {
  net->to(device);
  const auto optimizer = std::make_shared<Optimizer>(net->parameters());
  const std::vector<Tensors> batches{batch(), batch(), batch(), batch()};
  return [=, owner = net, turn = std::size_t{0}]() mutable {
    const Tensors& next = batches[turn++ % batches.size()];
    optimizer->zero_grad();
    loss(next[0], next[1]).backward();
    optimizer->step();
  };
}

template <class Optimizer>
Step classifier(nn::Sequential layers, const Shape& input, int64_t outputs) {
  const auto net = std::make_shared<nn::Sequential>(std::move(layers));
  return training<Optimizer>(
      net, [&] { return Tensors{normal(input), classes({input[0]}, outputs)}; },
      [=](const Tensor& x, const Tensor& y) { return nn::cross_entropy(net->forward(x), y); });
}

template <class Optimizer>
Step mlp(const std::vector<int64_t>& widths, int64_t batch) {
  nn::Sequential layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) layers.push_back(nn::ReLU());
    layers.push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  return classifier<Optimizer>(std::move(layers), {batch, widths.front()}, widths.back());
}

Step cnn() {
  return classifier<optim::Adam>(nn::Sequential{nn::Conv2d(1, 16, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                                nn::Conv2d(16, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                                nn::Flatten(), nn::Linear(32 * 7 * 7, 10)},
                                 {64, 1, 28, 28}, 10);
}

Tensors tokens(const Shape& shape) { return {classes(shape, 65), classes(shape, 65)}; }

Step rnn() {
  struct Net : nn::Module {
    nn::Embedding& table = add("table", nn::Embedding(65, 64));
    nn::Linear &input = add("input", nn::Linear(64, 64)), &hidden = add("hidden", nn::Linear(64, 64));
    nn::Linear& out = add("out", nn::Linear(64, 65));
  };
  const auto net = std::make_shared<Net>();
  const auto loss = [=](const Tensor& x, const Tensor& y) {
    Tensor state = zeros({16, 64}, {.device = device}), total = zeros({}, {.device = device});
    for (int64_t t = 0; t < 32; ++t) {
      state = tanh(net->input(net->table(x[t])) + net->hidden(state));
      total = total + nn::cross_entropy(net->out(state), y[t]);
    }
    return total / 32;
  };
  return training<optim::Adam>(net, [] { return tokens({32, 16}); }, loss);
}

Step lstm(int64_t width, int64_t steps, int64_t batch) {
  const auto net = std::make_shared<nn::LSTM>(width / 2, width, nn::Layout::batch_first);
  return training<optim::Adam>(
      net, [=] { return Tensors{normal({batch, steps, width / 2}), normal({batch, steps, width})}; },
      [=](const Tensor& x, const Tensor& y) { return nn::mse_loss(net->forward(x).output, y); });
}

Step transformer() {
  const auto net = std::make_shared<gpt::Model>(gpt::Size{.vocabulary = 65});
  return training<optim::AdamW>(
      net, [] { return tokens({12, 64}); }, [=](const Tensor& x, const Tensor& y) { return net->loss(x, y); });
}

Step scalar_chain() {
  const Tensor a = full({}, 0.9, {{}, device, true}), b = full({}, 0.1, {{}, device, true}), start = uniform({});
  return [=] {
    a.zero_grad();
    b.zero_grad();
    Tensor h = start;
    for (int i = 0; i < 100; ++i) h = tanh(h * a + b);
    h.backward();
  };
}

/// Forward and backward of `op`, for a fixed upstream gradient.
Step both_passes(const Tensors& leaves, const std::function<Tensor()>& op) {
  for (const Tensor& leaf : leaves) leaf.set_requires_grad(true);
  // The sum is laid out like the result, as the gradient from a next layer would be.
  const Tensor result = op().detach(), upstream = result * 0 + randn_like(result);
  return [=] {
    for (const Tensor& leaf : leaves) leaf.zero_grad();
    op().backward(upstream);
  };
}

/// Images have their channels last in memory, as a convolution leaves them.
Step image_op(const std::string& name, const Shape& shape) {
  const int64_t channels = shape[1];
  const Tensor x = normal({shape[0], shape[2], shape[3], channels}).permute({0, 3, 1, 2}).detach();
  if (name == "max_pool") return both_passes({x}, [=] { return nn::max_pool2d(x, 3, {.stride = 2, .padding = 1}); });
  const Tensor bias = normal({channels});
  if (name == "batch_norm") {
    const Tensor scale = normal({channels});
    return both_passes({x, scale, bias}, [=] { return nn::batch_norm(x, {}, {}, scale, bias, {.training = true}); });
  }
  const int64_t groups = name == "depthwise" ? channels : 1;
  const Tensor weight = normal({channels, channels / groups, 3, 3});
  return both_passes({x, weight, bias}, [=] { return nn::conv2d(x, weight, bias, {.padding = 1, .groups = groups}); });
}

Step single_op(const std::string& name, const Shape& shape) {
  if (name == "conv" || name == "depthwise" || name == "max_pool" || name == "batch_norm") return image_op(name, shape);
  const Tensor x = normal(shape);
  if (name == "attention") {
    const Tensor k = normal(shape), v = normal(shape);
    return both_passes({x, k, v}, [=] { return nn::scaled_dot_product_attention(x, k, v, {.causal = true}); });
  }
  const Tensor labels = classes(shape.without(1), shape[1]), dense = uniform(shape), weight = uniform({shape[1]});
  if (name == "layer_norm") return both_passes({x, weight}, [=] { return nn::layer_norm(x, weight); });
  const std::map<std::string, std::function<Tensor()>> ops{
      {"relu", [=] { return nn::relu(x); }},
      {"sigmoid", [=] { return nn::sigmoid(x); }},
      {"where", [=] { return where(dense > 0.5, x, dense); }},
      {"cast", [=] { return x.to(DType::f64); }},
      {"transpose", [=] { return x.transpose(0, 1).clone(); }},
      {"add_row", [=] { return x * 2 + weight; }},
      {"dropout", [=] { return nn::dropout(x, 0.1, true); }},
      {"log_softmax", [=] { return log_softmax(x, 1); }},
      {"cross_entropy", [=] { return nn::cross_entropy(x, labels); }},
      {"dense_cross_entropy", [=] { return nn::cross_entropy(x, dense); }},
      {"nll_loss", [=] { return nn::nll_loss(x, labels, {.weight = weight, .axis = 1}); }},
      {"binary_loss", [=] { return nn::binary_cross_entropy_with_logits(x, dense, {.pos_weight = weight}); }},
  };
  return both_passes({x}, ops.at(name));
}

Step confusion() {
  return [labels = classes({1000000}, 100), predictions = classes({1000000}, 100)] {
    (void)metrics::confusion_matrix(labels, predictions, {.num_classes = 100});
  };
}

/// A single op is named with its shape, as in relu/64x128.
Step prepare(const std::string& name) {
  if (name == "scalar-chain") return scalar_chain();
  if (name == "mlp-tiny") return mlp<optim::SGD>({2, 16, 16, 2}, 32);
  if (name == "mlp-digits") return mlp<optim::Adam>({64, 64, 10}, 32);
  if (name == "mlp-mnist") return mlp<optim::Adam>({784, 128, 10}, 64);
  if (name == "mlp-wide") return mlp<optim::Adam>({784, 512, 512, 10}, 256);
  if (name == "cnn") return cnn();
  if (name == "rnn") return rnn();
  if (name == "lstm") return lstm(64, 50, 16);
  if (name == "lstm-wide") return lstm(512, 100, 64);
  if (name == "gpt") return transformer();
  if (name == "confusion_matrix") return confusion();
  std::istringstream words(name);
  std::string op;
  std::getline(words, op, '/');
  Shape shape;
  for (std::string size; std::getline(words, size, 'x');) shape.push_back(std::stoll(size));
  return single_op(op, shape);
}

double seconds_per_step(const Step& step, int count) {
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) step();
  synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
}

/// The median of five turns, after a warm-up.
double measure(const Step& step, double seconds) {
  seconds_per_step(step, 2);
  const int count = 1 + static_cast<int>(seconds / seconds_per_step(step, 2));
  double turns[5];
  for (double& turn : turns) turn = seconds_per_step(step, count);
  std::ranges::sort(turns);
  return turns[2];
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3) {
    std::cerr << "usage: bench_gpu cuda|cpu SECONDS NAME\n";
    return 2;
  }
  device = words[0] == "cpu" ? Device::cpu() : Device::cuda();
  std::cout << 1e6 * measure(prepare(words[2]), std::stod(words[1])) << '\n';
}
