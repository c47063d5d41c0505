// The cases of core.py.

#include <doctest/doctest.h>

#include <cmath>

#include "fixture.hpp"

namespace test::pytorch {
namespace {

void check_function(const std::string& name, const std::function<Tensor(const Case&)>& call) {
  for_each_case("core", name, [&](const Case& c) { c.expect(call(c)); });
}

Reduction reduction_of(const Case& c) {
  const std::string name = c.text("reduction");
  if (name == "none") return Reduction::none;
  return name == "sum" ? Reduction::sum : Reduction::mean;
}

nn::ClassLossOptions class_options(const Case& c) {
  nn::ClassLossOptions options{.weight = c["weight"], .mask = c["mask"], .reduction = reduction_of(c)};
  if (c.has("axis")) options.axis = c.integer("axis");
  options.ignore_index = c.integer("ignore_index", options.ignore_index);
  options.label_smoothing = c.number("label_smoothing", options.label_smoothing);
  return options;
}

nn::Sequential perceptron() { return {nn::Linear(2, 3), nn::Tanh(), nn::Linear(3, 2)}; }

struct Loop {
  optim::Schedule* schedule = nullptr;
  /// If it returns a tensor, that is compared in place of the loss.
  std::function<Tensor(const Tensors&)> clip = {};
  int64_t parts = 1;
};

void check_training(const Case& c, nn::Sequential& net, optim::Optimizer& optimizer, const Loop& loop = {}) {
  c.load(net);
  c.expect_training(net, [&](int64_t) {
    optimizer.zero_grad();
    Tensors losses;
    for (const auto [x, y] : data::batches({c["x"], c["y"]}, {.size = c["x"].size(0) / loop.parts})) {
      losses.emplace_back(nn::cross_entropy(net(x), y) / loop.parts).backward();
    }
    const Tensor norm = loop.clip ? loop.clip(net.parameters()) : Tensor();
    optimizer.step();
    if (loop.schedule) loop.schedule->step();
    return norm.defined() ? norm : stack(losses).sum();
  });
}

/// Options that the script left out keep reel's defaults, which so are checked too.
template <class Options>
void check_optimizer(const std::map<std::string, double Options::*>& fields) {
  for_each_case("core", Options::kName, [&](const Case& c) {
    Options options;
    options.lr = c.number("lr", options.lr);
    options.weight_decay = c.number("weight_decay", options.weight_decay);
    for (const auto& [name, field] : fields) options.*field = c.number(name, options.*field);
    if constexpr (requires { options.nesterov; }) options.nesterov = c.flag("nesterov");
    nn::Sequential net = perceptron();
    optim::Configured<Options> optimizer(net.parameters(), options);
    check_training(c, net, optimizer);
  });
}

void check_schedule(const std::string& name, const std::function<optim::Schedule(optim::Optimizer&)>& make) {
  for_each_case("core", name, [&](const Case& c) {
    nn::Sequential net = perceptron();
    optim::AdamW optimizer(net[0].parameters(), {.lr = 0.1, .weight_decay = 0.2});
    optimizer.add_group(net[2].parameters(), {.lr = 0.01, .weight_decay = 0});
    optim::Schedule schedule = make(optimizer);
    check_training(c, net, optimizer, {.schedule = &schedule});
  });
}

void check_loop(const std::string& name, const Loop& loop) {
  for_each_case("core", name, [&](const Case& c) {
    nn::Sequential net = perceptron();
    optim::SGD optimizer(net.parameters(), {.lr = 0.3});
    check_training(c, net, optimizer, loop);
  });
}

TEST_CASE("activations agree with PyTorch") {
  check_function("relu", [](const Case& c) { return nn::relu(c["x"]); });
  check_function("sigmoid", [](const Case& c) { return nn::sigmoid(c["x"]); });
  check_function("tanh", [](const Case& c) { return tanh(c["x"]); });
  check_function("silu", [](const Case& c) { return nn::silu(c["x"]); });
  check_function("gelu", [](const Case& c) { return nn::gelu(c["x"], {c.text("approximate") == "tanh"}); });
  check_function("softplus", [](const Case& c) { return nn::softplus(c["x"], {c.number("beta")}); });
  check_function("leaky_relu", [](const Case& c) { return nn::leaky_relu(c["x"], c.number("slope")); });
  check_function("elu", [](const Case& c) { return nn::elu(c["x"], c.number("alpha")); });
  check_function("softmax", [](const Case& c) { return nn::softmax(c["x"], c.integer("axis")); });
  check_function("log_softmax", [](const Case& c) { return nn::log_softmax(c["x"], c.integer("axis")); });
}

TEST_CASE("class losses agree with PyTorch") {
  check_function("nll_loss", [](const Case& c) { return nn::nll_loss(c["x"], c["target"], class_options(c)); });
  check_function("cross_entropy",
                 [](const Case& c) { return nn::cross_entropy(c["x"], c["target"], class_options(c)); });
  check_function("cross_entropy_from_probs",
                 [](const Case& c) { return nn::cross_entropy_from_probs(c["x"], c["target"], class_options(c)); });
}

TEST_CASE("elementwise losses agree with PyTorch") {
  check_function("binary_cross_entropy_with_logits", [](const Case& c) {
    return nn::binary_cross_entropy_with_logits(c["x"], c["target"], {c["weight"], c["pos_weight"], reduction_of(c)});
  });
  check_function("binary_cross_entropy", [](const Case& c) {
    return nn::binary_cross_entropy(c["x"], c["target"], {c["weight"], reduction_of(c)});
  });
  check_function("mse_loss", [](const Case& c) { return nn::mse_loss(c["x"], c["target"], {reduction_of(c)}); });
  check_function("l1_loss", [](const Case& c) { return nn::l1_loss(c["x"], c["target"], {reduction_of(c)}); });
  check_function("huber_loss", [](const Case& c) {
    return nn::huber_loss(c["x"], c["target"], {reduction_of(c), c.number("delta", nn::HuberOptions().delta)});
  });
  check_function("kl_div", [](const Case& c) {
    return nn::kl_div(c["x"], c["target"], {reduction_of(c), c.flag("log_target"), c.text("reduction") == "batchmean"});
  });
}

TEST_CASE("Linear agrees with PyTorch") {
  for_each_case("core", "Linear", [](const Case& c) {
    nn::Linear layer(3, 2, {.bias = c.flag("bias")});
    c.load(layer);
    c.expect(layer, layer(c["x"]));
  });
}

TEST_CASE("20 steps of each optimizer agree with PyTorch") {
  using namespace optim;
  check_optimizer<SGDOptions>({{"momentum", &SGDOptions::momentum}});
  check_optimizer<AdamOptions>(
      {{"beta1", &AdamOptions::beta1}, {"beta2", &AdamOptions::beta2}, {"eps", &AdamOptions::eps}});
  check_optimizer<AdamWOptions>(
      {{"beta1", &AdamWOptions::beta1}, {"beta2", &AdamWOptions::beta2}, {"eps", &AdamWOptions::eps}});
  check_optimizer<RMSpropOptions>(
      {{"alpha", &RMSpropOptions::alpha}, {"eps", &RMSpropOptions::eps}, {"momentum", &RMSpropOptions::momentum}});
  check_optimizer<AdadeltaOptions>({{"rho", &AdadeltaOptions::rho}, {"eps", &AdadeltaOptions::eps}});
}

TEST_CASE("20 steps of each schedule, over two parameter groups, agree with PyTorch") {
  using namespace optim;
  check_schedule("StepLR", [](Optimizer& o) { return StepLR(o, 6, {.gamma = 0.5}); });
  check_schedule("CosineAnnealingLR", [](Optimizer& o) { return CosineAnnealingLR(o, 15); });
  check_schedule("warmup", [](Optimizer& o) { return CosineAnnealingLR(o, 20, {.eta_min = 1e-3, .warmup = 4}); });
  check_schedule("LinearLR", [](Optimizer& o) { return LinearLR(o); });
  check_schedule("LambdaLR", [](Optimizer& o) { return LambdaLR(o, [](int64_t i) { return 1 / std::sqrt(i + 1); }); });
}

TEST_CASE("20 steps with clipped or accumulated gradients agree with PyTorch") {
  check_loop("clip_grad_norm_", {.clip = [](const Tensors& all) { return nn::clip_grad_norm_(all, 0.15); }});
  check_loop("clip_grad_value_", {.clip = [](const Tensors& all) {
               nn::clip_grad_value_(all, 0.03);
               return Tensor();
             }});
  check_loop("accumulation", {.parts = 3});
}

TEST_CASE("20 steps with a frozen or a shared parameter agree with PyTorch") {
  for_each_case("core", "frozen", [](const Case& c) {
    nn::Sequential net = perceptron();
    net[0].parameters()[0].set_requires_grad(false);
    optim::AdamW optimizer(net.parameters(), {.lr = 0.1});
    check_training(c, net, optimizer);
  });
  for_each_case("core", "shared", [](const Case& c) {
    nn::Sequential net;
    const Tensor weight = net.push_back(nn::Linear(2, 2)).weight;
    net.push_back(nn::Tanh());
    net.push_back(nn::Linear(weight));
    optim::AdamW optimizer(net.parameters(), {.lr = 0.1});
    check_training(c, net, optimizer);
  });
}

}  // namespace
}  // namespace test::pytorch
