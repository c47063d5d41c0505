// What each rank does in test_distributed.py. The argument names a scenario, which throws if it finds a fault.

#include <reel/distributed.hpp>

namespace {

using namespace reel;
using distributed::World;

void require(bool holds, const std::string& what) {
  if (!holds) throw Error("failed: " + what);
}

nn::Sequential make_net() {
  nn::Sequential net{nn::Linear(4, 5), nn::Tanh(), nn::Linear(5, 3)};
  net.to(DType::f64);
  net[0].parameters()[1].set_requires_grad(false);
  return net;
}

/// With batches of 8, the last one of 19 samples splits unevenly, and that of 17 leaves a rank with none.
void match_one_process(const World& world, int64_t samples) {
  manual_seed(1);
  const data::Dataset dataset{randn({samples, 4}, {DType::f64}), randint(3, {samples})};
  const data::BatchOptions batching{.size = 8, .shuffle = true};
  const auto train = [&](bool together) {
    manual_seed(together ? 2 + world.rank() : 2);
    nn::Sequential net = make_net();
    if (together) world.broadcast(net);
    optim::AdamW optimizer(net.parameters(), {.lr = 0.05});
    const auto step = [&](const data::Dataset& batch) {
      optimizer.zero_grad();
      nn::cross_entropy(net(batch.x), batch.y).backward();
      if (together) world.average_gradients(net.parameters(), static_cast<double>(batch.size()));
      optimizer.step();
    };
    for (int epoch = 0; epoch < 5; ++epoch) {
      if (together) {
        world.for_each_batch(dataset, batching, step);
      } else {
        for (const data::Dataset& batch : data::batches(dataset, batching)) step(batch);
      }
    }
    return net.state_dict();
  };
  const StateDict alone = train(false);
  for (const auto& [name, value] : train(true)) require(allclose(value, alone.at(name), 1e-11, 1e-13), name);
}

void differ_in_random_numbers_only_within_a_pass(const World& world) {
  const auto all_draw_alike = [&] {
    const Tensor draw = randint(1 << 30, {8});
    return (world.sum(draw) == draw * world.size()).all().item<bool>();
  };
  require(all_draw_alike(), "equal random numbers at first");
  world.for_each_batch({zeros({1}), zeros({1})}, {}, [&](const data::Dataset& share) {
    require(!all_draw_alike(), "other random numbers within a step");
    if (share.size() > 0) (void)rand({1});
  });
  require(all_draw_alike(), "equal random numbers after a pass");
}

void sum_confusion_matrices(const World& world) {
  const data::Dataset pairs{tensor({0, 0, 1, 2, 2, 2, 1}), tensor({0, 1, 1, 2, 0, 2, 1})};
  const Tensor counts = zeros({3, 3}, {DType::i64});
  world.for_each_batch(pairs, {.size = 5}, [&](const data::Dataset& share) {
    counts += metrics::confusion_matrix(share.x, share.y, {.num_classes = 3});
  });
  require(allclose(world.sum(counts), metrics::confusion_matrix(pairs.x, pairs.y), 0, 0), "the summed matrix");
  require(world.sum(tensor(true)).item<int>() == world.size(), "booleans are counted");
}

void leave_no_rank_a_single_sample(const World& world) {
  for (int64_t samples = 10; samples < 16; ++samples) {
    const Tensor seen = zeros({});
    world.for_each_batch({zeros({samples}), zeros({samples})}, {.size = 8}, [&](const data::Dataset& share) {
      require(share.size() != 1, "a share that batch norm can take");
      seen += share.size();
    });
    require(world.sum(seen).item<int64_t>() == samples, "each sample once");
  }
}

void average_what_only_some_ranks_use(const World& world) {
  const Tensor some = ones({2}, {.requires_grad = true}), none = ones({2}, {.requires_grad = true});
  if (world.rank() == 1) (some * 6).sum().backward();
  world.average_gradients({some, none, some}, 1);
  require(allclose(some.grad(), 6.0 / world.size()), "a gradient that one rank has");
  require(!none.grad().defined(), "a gradient that no rank has");
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string scenario = argv[1];
  return distributed::run([&](const World& world) {
    if (scenario == "agree") {
      require(world.size() > 1, "several ranks");
      differ_in_random_numbers_only_within_a_pass(world);
      for (const int64_t samples : {16, 19, 17}) match_one_process(world, samples);
      sum_confusion_matrices(world);
      leave_no_rank_a_single_sample(world);
      average_what_only_some_ranks_use(world);
    } else if (scenario == "shapes") {
      (void)world.sum(zeros({world.rank() + 1}));
    } else if (world.rank() == 0) {
      (void)world.sum(zeros({1}));
    } else if (scenario == "throw") {
      throw Error("planted failure");
    }
  });
}
