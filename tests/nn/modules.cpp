// Modules, and how optimizers hold their parameters.

#include <cmath>

#include "../support/checks.hpp"

namespace test {
namespace {

struct Net : nn::Module {
  nn::Linear& hidden = add("hidden", nn::Linear(2, 8));
  nn::Linear& out = add("out", nn::Linear(8, 2));
  Tensor count = buffer("count", zeros({}, {DType::i64}));
  Tensor forward(const Tensor& x) const { return out(tanh(hidden(x))); }
};

template <class Model>
double train_xor(const Model& net, optim::Optimizer& optimizer, int steps) {
  const Tensor x = make({{0., 0.}, {0., 1.}, {1., 0.}, {1., 1.}}), y = make({0, 1, 1, 0});
  Tensor loss;
  for (int i = 0; i < steps; ++i) {
    optimizer.zero_grad();
    loss = nn::cross_entropy(net.forward(x), y);
    loss.backward();
    optimizer.step();
  }
  return loss.item();
}

TEST_CASE("parameters have PyTorch's names, shapes and scale") {
  manual_seed(0);
  nn::Sequential net{nn::Flatten(), nn::Linear(400, 50), nn::ReLU()};
  net.push_back(nn::Linear(50, 2, {.bias = false}));
  std::string names;
  for (const auto& [name, parameter] : net.named_parameters()) names += name + to_string(parameter.shape());
  CHECK(names == "1.weight(50, 400)1.bias(50)3.weight(2, 50)");
  CHECK(close(stack({net.parameters()[0].min(), net.parameters()[0].max()}), {-0.05, 0.05}, 0.01));
  CHECK(net(zeros({3, 20, 20})).shape() == Shape{3, 2});
  net.eval();
  CHECK_FALSE(net[2].is_training());
  CHECK_ERROR(net.add("1", nn::ReLU()), "already has");
  CHECK_ERROR(nn::Linear(400, 2)(zeros({3, 20, 20})), "flatten(1)");
}

TEST_CASE("a network learns, after moving and converting with its optimizer made") {
  manual_seed(0);
  Net first;
  optim::Adam optimizer(first.parameters(), {.lr = 0.05});
  Net net = std::move(first);
  net.to(device());
  const StateDict start = net.state_dict();
  const double early = train_xor(net, optimizer, 5);
  net.to(DType::f64);
  CHECK(net.hidden.weight.dtype() == DType::f64);
  CHECK(net.count.dtype() == DType::i64);
  CHECK(train_xor(net, optimizer, 100) < 0.02);

  net.load_state_dict(start);
  CHECK(equal(net.out.weight, start.at("out.weight")));
  CHECK(train_xor(net, optimizer, 1) > early);
  CHECK_FALSE(equal(net.out.weight, start.at("out.weight")));
}

TEST_CASE("a layer that was never added is reported") {
  struct Forgetful : nn::Module {
    nn::Linear& known = add("known", nn::Linear(2, 3));
    nn::Linear forgotten{3, 2};
    Tensor forward(const Tensor& x) const { return forgotten(known(x)); }
  } net;
  net.to(device());
  net.forgotten.to(device());
  optim::SGD optimizer(net.parameters());
  const Tensor before = net.known.weight.clone();
  CHECK_ERROR(train_xor(net, optimizer, 1), "pass it to add()");
  CHECK(equal(net.known.weight, before));
  net.forgotten.weight.set_requires_grad(false);
  net.forgotten.bias.set_requires_grad(false);
  CHECK(train_xor(net, optimizer, 1) > 0);
}

TEST_CASE("a layer added to a Sequential by name is one of its stages") {
  nn::Sequential net;
  net.add("gate", nn::ReLU());
  CHECK(equal(net(make({-1., 2.})), {0, 2}));
}

TEST_CASE("freezing keeps a gradient, lets none in, and survives sharing") {
  const Tensor w = leaf({{1., 2.}});
  w.sum().backward();
  const Tensor pending = (2 * w).sum();
  w.set_requires_grad(false);
  pending.backward();
  CHECK_FALSE(nn::Linear(w).weight.requires_grad());
  CHECK(equal(w.set_requires_grad(true).grad(), {{1, 1}}));
  w.set_requires_grad(false).zero_grad();
  CHECK_FALSE(w.grad().defined());
}

TEST_CASE("a graph from before a conversion is refused") {
  nn::Linear layer(2, 2);
  const Tensor turned = layer.weight.transpose(0, 1);
  layer.to(DType::f64);
  CHECK_ERROR(turned.sum().backward(), "before its module's to()");
}

TEST_CASE("optimizers take the steps of their definitions") {
  const auto two_steps = [](auto make_optimizer) {
    Tensor w = leaf({1.}, DType::f64);
    auto optimizer = make_optimizer(Tensors{w});
    for (int i = 0; i < 2; ++i) {
      optimizer.zero_grad();
      (2 * w).sum().backward();
      optimizer.step();
    }
    return w;
  };
  CHECK(close(two_steps([](const auto& p) { return optim::SGD(p, {.lr = 0.1, .weight_decay = 1}); }), {0.43}));
  CHECK(close(two_steps([](const auto& p) { return optim::SGD(p, {.lr = 0.1, .momentum = 0.5}); }), {0.5}));
  CHECK(close(two_steps([](const auto& p) { return optim::SGD(p, {0.1, 0.5, 0, true}); }), {0.35}));
  CHECK(close(two_steps([](const auto& p) { return optim::Adam(p, {.lr = 0.1}); }), {0.8}));
  CHECK(close(two_steps([](const auto& p) { return optim::AdamW(p, {.lr = 0.1, .weight_decay = 1}); }), {0.62}));
  CHECK_ERROR(optim::Adam({leaf(1.)}, {.beta1 = 1}), "beta1");
  CHECK_ERROR(optim::SGD({leaf(1.) * 2}), "cannot be trained");
  CHECK_ERROR(optim::SGD(Tensors{}), "empty");
}

TEST_CASE("a step is the same for large and for strided parameters") {
  manual_seed(0);
  const Tensor start = randn({301, 203}, here()), slope = randn({301, 203}, here()) + 9;
  const Tensor dense = start.clone().set_requires_grad(true);
  const Tensor strided = start.transpose(0, 1).clone().transpose(0, 1).set_requires_grad(true);
  optim::Adam optimizer({dense, strided}, {.lr = 0.5});
  ((dense + strided) * slope).sum().backward();
  optimizer.step();
  CHECK(close(dense, start - 0.5, 0, 1e-6));
  CHECK(equal(strided, dense));
}

TEST_CASE("Adam's moments do not decay into denormals") {
  const Tensor w = leaf({1.});
  optim::Adam optimizer({w}, {.beta1 = 0.6, .beta2 = 0.6});
  for (int i = 0; i < 420; ++i) {
    optimizer.zero_grad();
    (w * (i == 0 ? 1 : 0)).sum().backward();
    optimizer.step();
  }
  const StateDict state = optimizer.state_dict();
  CHECK(equal(cat({state.at("#0.state0"), state.at("#0.root1")}), {0, 0}));
}

TEST_CASE("a child of a Sequential is replaced whole, or not at all") {
  static_assert(!std::is_assignable_v<nn::Module&, nn::Linear> && std::is_move_assignable_v<nn::Sequential>);
  nn::Sequential net{nn::Linear(2, 4), nn::ReLU(), nn::Linear(4, 3)};
  net.replace(2, nn::Linear(4, 5));
  CHECK(net(ones({1, 2})).shape() == Shape{1, 5});
  CHECK(net.state_dict().at("2.weight").shape() == Shape{5, 4});
  CHECK_ERROR(net.replace(3, nn::ReLU()), "no module 3");
}

TEST_CASE("a call reaches the forward of a class that extends a module") {
  struct Residual : nn::Sequential {
    using Sequential::Sequential;
    Tensor forward(const Tensor& x) const override { return x + Sequential::forward(x); }
  };
  struct Counter : nn::Callable<Counter> {
    int calls = 0;
    int forward() { return ++calls; }
  };
  CHECK(equal(Residual(nn::ReLU(), nn::Identity())(make({-1., 2.})), {-1, 4}));
  Counter counter;
  CHECK(counter() == 1);
}

TEST_CASE("operator() never skips a subclass's forward") {
  struct Plain : nn::Callable<Plain> {
    int forward() const { return is_training() ? 1 : 0; }
  };
  struct Open : nn::Callable<Open> {
    virtual int forward() const { return 1; }
  };
  struct Hiding : Plain {
    static int forward() { return 2; }
  };
  struct Overriding : Open {
    int forward() const override { return 2; }
  };
  CHECK(Plain()() == 1);
  CHECK(Overriding()() == 2);
  CHECK_ERROR(Hiding()(), "Declare it virtual");
}

TEST_CASE("assigning to a buffer's handle changes what the module saves") {
  struct Average : nn::Module {
    Tensor mean = buffer("mean", zeros({2}));
  } first;
  first.mean = first.mean + 1;
  Average moved = std::move(first);
  Tensor copy = moved.mean;
  moved.mean = std::move(moved.mean) + 1;
  CHECK(equal(copy, {1, 1}));
  copy = copy * 10;
  CHECK(equal(moved.state_dict().at("mean"), {2, 2}));
  moved.load_state_dict({{"mean", ones({2})}});
  moved.to(DType::f64);
  CHECK(moved.mean.dtype() == DType::f64);
  CHECK(equal(moved.mean, {1, 1}));
}

TEST_CASE("swapping or exchanging a buffer's handle changes what the module saves") {
  struct Pair : nn::Module {
    Tensor a = buffer("a", make(1.)), b = buffer("b", make(2.));
    Tensor saved() const { return stack({state_dict().at("a"), state_dict().at("b")}); }
  } pair, other;
  std::swap(pair.a, pair.b);
  CHECK(equal(pair.saved(), {2, 1}));
  Tensor plain = make(3.);
  std::ranges::swap(plain, pair.a);
  CHECK(equal(plain, 2));
  plain = plain * 10;
  CHECK(equal(pair.saved(), {3, 1}));
  CHECK(equal(std::exchange(pair.b, plain), 1));
  CHECK(equal(std::exchange(pair.b, pair.b + 1), 20));
  CHECK(equal(pair.saved(), {3, 21}));
  std::swap(pair, other);
  other.a = make(4.);
  CHECK(equal(other.saved(), {4, 21}));
  CHECK(equal(pair.saved(), {1, 2}));
}

struct PlainDropout : nn::Callable<PlainDropout> {
  nn::Linear& layer = add("layer", nn::Linear(2, 2));
  nn::Dropout forgotten;
  Tensor forward(const Tensor& x) const { return forgotten(layer(x)); }
};

TEST_CASE("a Dropout that eval() cannot reach throws in the first step, and in evaluation") {
  PlainDropout net;
  optim::SGD optimizer(net.parameters());
  net.forward(ones({2})).sum().backward();
  CHECK_ERROR(optimizer.step(), "pass it to add()");
  net.eval();
  CHECK_ERROR(net(ones({2})), "training inside PlainDropout");
  net.forgotten.train();
  CHECK(any(net(ones({100, 2})) == 0).item<bool>());
}

TEST_CASE("a layer that came after the optimizer is reported by its path") {
  nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 2)};
  optim::SGD optimizer(net.parameters());
  const nn::Linear& head = net.replace(1, nn::Linear(2, 3, {.bias = false}));
  net(ones({2})).sum().backward();
  CHECK_ERROR(optimizer.step(), "'1.weight'");
  optimizer.add_group(head.parameters());
  net(ones({2})).sum().backward();
  CHECK_NOTHROW(optimizer.step());

  nn::Sequential single{nn::Linear(2, 2)};
  optim::SGD stale(single.parameters());
  single.replace(0, nn::Linear(2, 2));
  single(ones({2})).sum().backward();
  CHECK_ERROR(stale.step(), "after the optimizer was made");
}

TEST_CASE("the guards let sensible programs run") {
  nn::Sequential net{nn::Linear(2, 2), nn::Dropout(), nn::Linear(2, 1)}, other{nn::Linear(2, 1)};
  const Tensor input = zeros({2}, {.requires_grad = true});
  optim::SGD head(net[2].parameters()), of_input({input}), of_other(other.parameters());
  net(input).sum().backward();
  other(ones({2})).sum().backward();
  for (optim::SGD* optimizer : {&head, &of_input, &of_other}) CHECK_NOTHROW(optimizer->step());
  const nn::Dropout alone;
  other.eval();
  const NoGrad guard;
  CHECK(any(alone(ones({100})) == 0).item<bool>());
}

TEST_CASE("a hook may convert its own module") {
  nn::Linear layer(2, 2);
  layer.weight.register_hook([&](const Tensor&) { layer.to(DType::f64); });
  CHECK_ERROR(layer(ones({1, 2})).sum().backward(), "before its module's to()");
}

}  // namespace
}  // namespace test
