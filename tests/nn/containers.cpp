// Containers, and work on a whole tree of modules.

#include "../support/checks.hpp"

namespace test {
namespace {

using Names = std::vector<std::string>;

struct Tower : nn::Callable<Tower> {
  explicit Tower(int64_t outputs = 2) : head(add("head", nn::Sequential(nn::Tanh(), nn::Linear(3, outputs)))) {
    to(device());
  }
  Tensor forward(Tensor x) const {
    for (const nn::Linear& block : blocks) x = block(x);
    return head(x);
  }

  nn::ModuleList<nn::Linear>& blocks = add("blocks", nn::ModuleList<nn::Linear>(2, [] { return nn::Linear(3, 3); }));
  nn::Sequential& head;
};

Tensor weights_of(const nn::Module& module) { return nn::parameters_to_vector(module.parameters()).detach(); }

TEST_CASE("a ModuleList registers its blocks, and keeps their order") {
  nn::ModuleList<nn::Linear> list(2, [](int i) { return nn::Linear(1, i + 1); });
  list.emplace_back(1, 3);
  list.push_back(nn::Linear(1, 4));
  std::vector<int64_t> widths;
  for (const nn::Linear& block : list) widths.push_back(block.bias.numel());
  CHECK(widths == std::vector<int64_t>{1, 2, 3, 4});
  CHECK(equal(list.state_dict().at("3.weight"), list[3].weight));
  CHECK_ERROR(list[4], "no module 4 among 4");
}

TEST_CASE("Lambda and Unflatten are layers, and Sequential::at gives a child as its own type") {
  const nn::Sequential net{nn::Lambda([](const Tensor& x) { return 2 * x; }), nn::Unflatten(-1, {2, -1})};
  CHECK(equal(net(make({{1, 2, 3, 4}})), make({2, 4, 6, 8}).reshape({1, 2, 2})));
  CHECK(equal(net.at<nn::Lambda>(0)(make(4)), 8));
  CHECK_ERROR(net(make({1, 2, 3})), "In layer '1' (Unflatten)");
  CHECK_ERROR(net.at<nn::Linear>(0), "is a Lambda, and not a Linear");
  CHECK_ERROR(net.at<nn::Linear>(2), "no module 2 among 2");
}

TEST_CASE("named_modules lists the tree, and an error names the innermost layer's path") {
  Tower tower;
  Names names;
  for (const auto& [name, module] : std::as_const(tower).named_modules()) names.push_back(name);
  CHECK(names == Names{"", "blocks", "blocks.0", "blocks.1", "head", "head.0", "head.1"});
  CHECK(tower.named_modules()[3].second == &tower.blocks[1]);
  CHECK_ERROR(tower(ones({1, 4}, here())), "In layer 'blocks.0' (Linear).");
  tower.head.replace(1, nn::Linear(5, 1, {.device = device()}));
  CHECK_ERROR(tower(ones({1, 3}, here())), "In layer 'head.1' (Linear).");
  CHECK_FALSE(throws([&] { tower(ones({1, 3}, here())); }, "In layer 'head',"));
  const nn::Sequential outer{nn::Identity(), std::move(tower)};
  CHECK_ERROR(outer(ones({1, 4}, here())), "In layer '1.blocks.0' (Linear).");
}

TEST_CASE("a frozen module stays as it is until it is thawed") {
  manual_seed(0);
  const Tower tower;
  optim::SGD optimizer(tower.parameters(), {.lr = 0.1});
  const Tensor before = weights_of(tower.blocks);
  for (const bool trains : {false, true}) {
    tower.blocks.set_requires_grad(trains);
    tower(ones({1, 3}, here())).sum().backward();
    optimizer.step();
    CHECK(static_cast<bool>(equal(weights_of(tower.blocks), before)) != trains);
  }
}

TEST_CASE("a load that is not strict takes what fits, and returns the other names") {
  const Tower source(2);
  Tower target(4);
  const Tensor head = weights_of(target.head), first = target.blocks[0].bias.detach().clone();
  StateDict state = source.state_dict();
  state.erase("blocks.0.bias");
  state["extra"] = zeros({1});
  CHECK_ERROR(target.load_state_dict(state), "nothing was loaded");
  CHECK(target.load_state_dict(state, {.strict = false}) ==
        Names{"blocks.0.bias", "extra", "head.1.bias", "head.1.weight"});
  CHECK(equal(weights_of(target.blocks[1]), weights_of(source.blocks[1])));
  CHECK(equal(target.blocks[0].bias, first));
  CHECK(equal(weights_of(target.head), head));
}

TEST_CASE("move_toward averages floats and copies counts, or changes nothing") {
  Tower target, source;
  const Tensor count = target.buffer("count", make(0)), level = target.buffer("level", make(0.));
  source.buffer("count", make(7));
  const Tensor before = weights_of(target);
  CHECK_ERROR(nn::move_toward(target, source, 0.5), "the source has no 'level'");
  source.buffer("level", make(8.));
  CHECK_ERROR(nn::move_toward(target, source, 2), "from 0 to 1");
  CHECK_ERROR(nn::move_toward(target.parameters(), Tower(4).parameters(), 0.5), "tensor 4 has shape");
  CHECK(equal(weights_of(target), before));
  nn::move_toward(target, source, 0.25);
  CHECK(close(weights_of(target), 0.75 * before + 0.25 * weights_of(source), 0, 1e-6));
  CHECK(equal(count, 7));
  CHECK(equal(level, 2.));
  nn::move_toward(target, source, 1);
  CHECK(equal(weights_of(target), weights_of(source)));
}

TEST_CASE("parameters go to one vector and back") {
  const Tensors parameters{leaf({{1., 2.}, {3., 4.}}), leaf(5.)};
  const Tensor vector = nn::parameters_to_vector(parameters);
  square(vector).sum().backward();
  CHECK(equal(parameters[1].grad(), 10.));
  nn::vector_to_parameters(-vector, parameters);
  CHECK(equal(parameters[0], {{-1., -2.}, {-3., -4.}}));
  CHECK(equal(vector, {1., 2., 3., 4., 5.}));
  CHECK_ERROR(nn::vector_to_parameters(zeros({4}), parameters), "a vector of 5 elements");
  CHECK_ERROR(nn::parameters_to_vector({}), "empty");
}

TEST_CASE("orthogonal_ makes the rows or the columns orthogonal, whichever are fewer") {
  manual_seed(0);
  const Tensor tall = nn::init::orthogonal_(zeros({5, 3}, here({}, true)));
  CHECK(close(matmul(tall.T(), tall), eye(3), 0, 1e-5));
  const Tensor wide = nn::init::orthogonal_(zeros({3, 2, 2}, here()), 2).flatten(1);
  CHECK(close(matmul(wide, wide.T()), 4 * eye(3), 0, 1e-5));
  CHECK(nn::init::orthogonal_(zeros({0, 3}, here())).shape() == Shape{0, 3});
  CHECK_ERROR(nn::init::orthogonal_(zeros({3}, here())), "at least 2 axes");
}

}  // namespace
}  // namespace test
