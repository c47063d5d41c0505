// What threads may do at the same time. ThreadSanitizer makes these tests sharp.

#include <future>

#include "../support/checks.hpp"

namespace test {
namespace {

nn::Sequential small_net() {
  manual_seed(5);
  nn::Sequential net{nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 3)};
  net.to(device());
  return net;
}

Tensor train(nn::Sequential& net, const Tensor& x, const Tensor& y) {
  optim::Adam optimizer(net.parameters());
  for (int i = 0; i < 100; ++i) {
    optimizer.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    optimizer.step();
  }
  return net(x);
}

TEST_CASE("threads train separate models on shared data" * doctest::skip(emulated())) {
  nn::Sequential first = small_net(), second = small_net(), alone = small_net();
  const Tensor x = randn({12, 8}, here()), y = randint(3, {12}, here());
  auto other = std::async(std::launch::async, [&] { return train(second, x, y); });
  const Tensor mine = train(first, x, y);
  CHECK(equal(other.get(), mine));
  CHECK(equal(train(alone, x, y), mine));
}

TEST_CASE("threads train every kind of layer, each with kernel threads of its own" * doctest::skip(emulated())) {
  const Tensor x = randn({8, 3, 20, 20}, here()), y = randint(5, {8}, here());
  const auto train_all = [&] {
    nn::Sequential stem{nn::Conv2d(3, 16, 3), nn::BatchNorm2d(16), nn::GELU(), nn::MaxPool2d(2), nn::Flatten(2)};
    const nn::LSTM& lstm = stem.Module::add("lstm", nn::LSTM(81, 64, nn::Layout::batch_first));
    stem.to(device());
    optim::AdamW optimizer(stem.parameters());
    const auto loss = [&] {
      const Tensor h = nn::layer_norm(lstm(stem(x)).output);
      return nn::cross_entropy(nn::scaled_dot_product_attention(h, h, h, {.causal = true}).mean(1), y);
    };
    const double first = loss().item();
    for (int i = 0; i < 3; ++i) {
      optimizer.zero_grad();
      loss().backward();
      optimizer.step();
    }
    return loss().item() < first;
  };
  auto other = std::async(std::launch::async, train_all);
  CHECK(train_all());
  CHECK(other.get());
}

TEST_CASE("threads share a model for inference" * doctest::skip(emulated())) {
  const nn::Sequential net = small_net();
  const Tensor x = randn({12, 8}, here()), expected = net(x).detach();
  const auto infer = [&](bool records) {
    const GradMode mode(records);
    bool same = true;
    for (int i = 0; i < 300; ++i) same = allclose(net(x), expected, 0, 0) && rand({3}).numel() == 3 && same;
    return same;
  };
  auto other = std::async(std::launch::async, infer, true), third = std::async(std::launch::async, infer, false);
  CHECK(infer(true));
  CHECK(other.get());
  CHECK(third.get());
}

TEST_CASE("threads free each other's tensors, also after they have ended" * doctest::skip(emulated())) {
  const Tensor w = ones({}, here({}, true));
  const auto replace = [&](Tensors old) {
    for (Tensor& x : old) x = ones_like(x) * w + x.detach();
    return old;
  };
  Tensors mine{zeros({3}, here()), zeros({300}, here()), zeros({30000}, here())}, theirs = mine;
  for (int round = 0; round < 20; ++round) {
    auto other = std::async(std::launch::async, replace, std::move(theirs));
    theirs = replace(std::move(mine));
    mine = other.get();
  }
  CHECK(equal(cat({cat(mine), cat(theirs)}), full({60606}, 20)));
}

}  // namespace
}  // namespace test
