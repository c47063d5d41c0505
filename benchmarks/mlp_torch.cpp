#include "mlp.hpp"
#include "side_torch.hpp"

namespace bench {
namespace {

std::function<Tensor(Tensor)> perceptron(Parameters& parameters, const Shape& widths, Tensor& (*activate)(Tensor&)) {
  std::vector<Affine> layers;
  for (std::size_t i = 1; i < widths.size(); ++i) layers.emplace_back(parameters, Shape{widths[i], widths[i - 1]});
  return [=](Tensor h) {
    for (std::size_t i = 0; i < layers.size(); ++i) h = layers[i](i == 0 ? h : activate(h));
    return h;
  };
}

Step train_mlp(const Mlp& mlp) {
  Parameters parameters;
  const auto net = perceptron(parameters, mlp.widths, at::relu_);
  const Shape input{mlp.batch, mlp.widths.front()};
  return mlp.adam ? train_classifier(parameters, net, input, mlp.widths.back())
                  : train_classifier(parameters, net, input, mlp.widths.back(), Rule::sgd, 0.01);
}

Step train_cart_pole() {
  Parameters parameters;
  const auto actor = perceptron(parameters, {4, CartPole::kWidth, CartPole::kWidth, 2}, at::tanh_);
  const auto critic = perceptron(parameters, {4, CartPole::kWidth, CartPole::kWidth, 1}, at::tanh_);
  const auto batch = [](int i) {
    const Shape each{CartPole::kBatch};
    return Tensors{floats({each[0], 4}, i), labels(each, i + 10, 2), floats(each, i + 20, 0.3) - 0.7,
                   floats(each, i + 30), floats(each, i + 40)};
  };
  const auto loss = [=](const Tensors& x) {
    const Tensor &state = x[0], &action = x[1], &old_log_prob = x[2], &advantage = x[3], &target = x[4];
    const Tensor log_probs = actor(state).log_softmax(1), entropy = -(log_probs.exp() * log_probs).sum(1);
    const Tensor ratio = exp(log_probs.gather(1, action.unsqueeze(1)).squeeze(1) - old_log_prob);
    const Tensor gain = minimum(ratio * advantage, clamp(ratio, 1 - CartPole::kClip, 1 + CartPole::kClip) * advantage);
    return (square(critic(state).squeeze(1) - target) - gain - 0.01 * entropy).mean();
  };
  return training(parameters, Rule::adam, CartPole::kRate, batch, loss, CartPole::kMaxNorm);
}

const bool added_mlps = add_mlps(train_mlp) && add("cart-pole", 1, train_cart_pole);

}  // namespace
}  // namespace bench
