#include <memory>

#include "mlp.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

Step train_mlp(const Mlp& mlp) {
  const auto net = std::make_shared<nn::Sequential>();
  for (std::size_t i = 1; i < mlp.widths.size(); ++i) {
    if (i > 1) net->push_back(nn::ReLU());
    net->push_back(nn::Linear(mlp.widths[i - 1], mlp.widths[i]));
  }
  const Shape input{mlp.batch, mlp.widths.front()};
  return mlp.adam ? train_classifier(net, input, mlp.widths.back())
                  : train_classifier<optim::SGD>(net, input, mlp.widths.back(), 0.01);
}

struct Agent : nn::Module {
  nn::Sequential &actor = add("actor", network(2)), &critic = add("critic", network(1));

  static nn::Sequential network(int64_t outputs) {
    constexpr int64_t kWidth = CartPole::kWidth;
    return {nn::Linear(4, kWidth), nn::Tanh(), nn::Linear(kWidth, kWidth), nn::Tanh(), nn::Linear(kWidth, outputs)};
  }
};

Step train_cart_pole() {
  const auto batch = [](int i) {
    const Shape each{CartPole::kBatch};
    return Tensors{floats({each[0], 4}, i), labels(each, i + 10, 2), floats(each, i + 20, 0.3) - 0.7,
                   floats(each, i + 30), floats(each, i + 40)};
  };
  const auto loss = [](const Agent& agent, const Tensors& x) {
    const Tensor &state = x[0], &action = x[1], &old_log_prob = x[2], &advantage = x[3], &target = x[4];
    const distributions::Categorical policy(agent.actor.forward(state));
    const Tensor ratio = exp(policy.log_prob(action) - old_log_prob);
    const Tensor gain = minimum(ratio * advantage, clamp(ratio, 1 - CartPole::kClip, 1 + CartPole::kClip) * advantage);
    return (square(agent.critic.forward(state).squeeze(1) - target) - gain - 0.01 * policy.entropy()).mean();
  };
  return training<optim::Adam>(std::make_shared<Agent>(), CartPole::kRate, batch, loss, CartPole::kMaxNorm);
}

const bool added_mlps = add_mlps(train_mlp) && add("cart-pole", 1, train_cart_pole);

}  // namespace
}  // namespace bench
