// Reinforcement learning: proximal policy optimisation (Schulman et al., 2017) learns to balance a pole on a cart.
// Usage: cart_pole [seed]

#include <cstdio>
#include <reel/reel.hpp>
#include <string>

#include "../plot.hpp"

using namespace reel;

namespace {

constexpr int kCarts = 32, kSteps = 64, kRounds = 100, kEpochs = 4, kTestSteps = 500;
constexpr double kDiscount = 0.98, kLambda = 0.9, kClip = 0.2;

// A state has a row for each cart: its position and speed, and the pole's angle and spin.
Tensor new_states() { return 0.1 * rand({kCarts, 4}) - 0.05; }
Tensor has_failed(const Tensor& state) { return (abs(state.T()[0]) > 2.4) | (abs(state.T()[2]) > 0.21); }

// The states 20 ms later. Action 0 pushes to the left, and 1 to the right.
Tensor advance(const Tensor& state, const Tensor& action) {
  constexpr double kGravity = 9.8, kPoleMass = 0.1, kMass = 1.1, kHalfLength = 0.5;
  const Tensor speed = state.T()[1], angle = state.T()[2], spin = state.T()[3];
  const Tensor push = (20.0 * action - 10 + kPoleMass * kHalfLength * square(spin) * sin(angle)) / kMass;
  const Tensor turn =
      (kGravity * sin(angle) - cos(angle) * push) / (kHalfLength * (4.0 / 3 - kPoleMass / kMass * square(cos(angle))));
  return state + 0.02 * stack({speed, push - kPoleMass * kHalfLength / kMass * turn * cos(angle), spin, turn}, 1);
}

nn::Sequential network(int64_t outputs, double gain) {
  // The scales bring all four numbers of a state to about the same size.
  nn::Sequential net{nn::Lambda([](const Tensor& state) { return state * tensor({1.0, 1.0, 10.0, 1.0}); }),
                     nn::Linear(4, 32),
                     nn::Tanh(),
                     nn::Linear(32, 32),
                     nn::Tanh(),
                     nn::Linear(32, outputs)};
  nn::init::orthogonal_(net.at<nn::Linear>(5).weight, gain);
  return net;
}

struct Agent : nn::Module {
  distributions::Categorical policy(const Tensor& state) const { return distributions::Categorical(actor(state)); }
  Tensor value(const Tensor& state) const { return critic(state).squeeze(1); }

  // The small gain makes both actions about equally likely at first.
  nn::Sequential& actor = add("actor", network(2, 0.01));
  nn::Sequential& critic = add("critic", network(1, 1));
};

// Plays on from `state`. Returns, for each step of each cart: state, action, log-probability, advantage and return.
Tensors play(const Agent& agent, Tensor& state) {
  const NoGrad guard;
  const Tensor states = zeros({kSteps, kCarts, 4}), actions = zeros({kSteps, kCarts}, {DType::i64});
  const Tensor log_probs = zeros({kSteps, kCarts}), alive = zeros({kSteps, kCarts});
  const Tensor values = zeros({kSteps + 1, kCarts}), advantages = zeros({kSteps, kCarts});
  for (int t = 0; t < kSteps; ++t) {
    const distributions::Categorical policy = agent.policy(state);
    states[t] = state;
    values[t] = agent.value(state);
    actions[t] = policy.sample();
    log_probs[t] = policy.log_prob(actions[t]);
    state = advance(state, actions[t]);
    alive[t] = has_failed(state) == 0;
    state = where(alive[t].unsqueeze(1) == 1, state, new_states());
  }
  values[kSteps] = agent.value(state);

  // An advantage says how much better things went than the critic expected. The only reward is -1 for a failure.
  Tensor later = zeros({kCarts});
  for (int t = kSteps - 1; t >= 0; --t) {
    later = (alive[t] - 1) + kDiscount * alive[t] * (values[t + 1] + kLambda * later) - values[t];
    advantages[t] = later;
  }
  const Tensor returns = advantages + values.slice(0, 0, kSteps);
  const Tensor scaled = (advantages - advantages.mean()) / (advantages.stddev() + 1e-8);
  return {states.flatten(0, 1), actions.flatten(), log_probs.flatten(), scaled.flatten(), returns.flatten()};
}

void learn(const Agent& agent, optim::Optimizer& optimizer, const Tensors& played) {
  for (const auto [state, action, old_log_prob, advantage, target] :
       data::batches({played[0], played[1], played[2], played[3], played[4]}, {.size = 256, .shuffle = true})) {
    const distributions::Categorical policy = agent.policy(state);
    // Beyond the clip there is no gradient, which keeps the policy near the one that played.
    const Tensor ratio = exp(policy.log_prob(action) - old_log_prob);
    const Tensor gain = minimum(ratio * advantage, clamp(ratio, 1 - kClip, 1 + kClip) * advantage);
    optimizer.zero_grad();
    (square(agent.value(state) - target) - gain - 0.01 * policy.entropy()).mean().backward();
    nn::clip_grad_norm_(agent.parameters(), 0.5);
    optimizer.step();
  }
}

// For how many steps a new pole stays up, on average, with the likeliest actions.
double score(const Agent& agent) {
  const NoGrad guard;
  Tensor state = new_states(), alive = ones({kCarts});
  const Tensor steps = zeros({kCarts});
  for (int t = 0; t < kTestSteps; ++t) {
    steps += alive;
    state = advance(state, agent.actor(state).argmax(1));
    alive = where(has_failed(state), 0, alive);
  }
  return steps.mean().item();
}

}  // namespace

int main(int argc, char** argv) {
  manual_seed(argc > 1 ? std::stoull(argv[1]) : 0);
  const Agent agent;
  optim::Adam optimizer(agent.parameters(), {.lr = 3e-3});
  optim::CosineAnnealingLR schedule(optimizer, kRounds);
  Tensor state = new_states();
  examples::Series scores{.x = {0}, .y = {score(agent)}};
  for (int round = 1; round <= kRounds; ++round) {
    const Tensors played = play(agent, state);
    for (int epoch = 0; epoch < kEpochs; ++epoch) learn(agent, optimizer, played);
    schedule.step();
    if (round % 10 != 0) continue;
    scores.x.push_back(round);
    scores.y.push_back(score(agent));
    std::printf("round %3d: the pole stays up for %3.0f of %d steps\n", round, scores.y.back(), kTestSteps);
  }
  const examples::Chart chart{.title = "PPO on cart-pole", .x_label = "round", .y_label = "steps", .series = {scores}};
  examples::write_file("cart_pole.svg", examples::to_svg(chart));
  return scores.y.back() >= 0.95 * kTestSteps ? 0 : 1;
}
