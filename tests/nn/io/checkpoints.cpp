#include "../../support/checks.hpp"

namespace test {
namespace {

struct Run {
  explicit Run(int64_t hidden = 4) : net(nn::Linear(3, hidden), nn::Tanh(), nn::Linear(hidden, 2)) { net.to(device()); }

  /// The order of the batches and the noise both depend on the random state.
  void train(int epochs) {
    const data::Dataset dataset{sin(arange(30, here())).reshape({10, 3}), (arange(10, here()) > 4).to(DType::i64)};
    for (int epoch = 0; epoch < epochs; ++epoch) {
      for (const auto [x, y] : data::batches(dataset, {.size = 4, .shuffle = true})) {
        optimizer.zero_grad();
        nn::cross_entropy(net(x + 0.1 * randn_like(x)), y).backward();
        optimizer.step();
        schedule.step();
      }
    }
  }

  nn::Sequential net;
  optim::AdamW optimizer{net.parameters(), {.lr = 0.05}};
  optim::CosineAnnealingLR schedule{optimizer, 20, {.warmup = 3}};
};

void check_same(const StateDict& actual, const StateDict& expected) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, value] : expected) CHECK(equal(actual.at(name), value));
}

TEST_CASE("a resumed run is bit-identical to one that never stopped") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  manual_seed(UINT64_MAX - 5);
  Run whole;
  whole.train(2);
  save_checkpoint(path, whole.net, whole.optimizer, whole.schedule, {{"epoch", 2}, {"best.loss", 0.1}});
  const StateDict halfway = whole.net.state_dict();
  whole.train(3);

  manual_seed(1);
  Run resumed;
  CHECK(load_checkpoint(path, resumed.net, resumed.optimizer, resumed.schedule) ==
        CheckpointValues{{"epoch", 2}, {"best.loss", 0.1}});
  resumed.train(3);
  check_same(resumed.net.state_dict(), whole.net.state_dict());
  check_same(resumed.optimizer.state_dict(), whole.optimizer.state_dict());

  const RandomState random = random_state();
  load_checkpoint(path, resumed.net);
  check_same(resumed.net.state_dict(), halfway);
  CHECK(random_state() == random);
}

TEST_CASE("a checkpoint that does not fit changes nothing") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  Run saved, run, wider(5);
  saved.train(1);
  save_checkpoint(path, saved.net, saved.optimizer, saved.schedule);
  optim::SGD sgd(run.net.parameters());
  optim::StepLR for_sgd(sgd, 1), other_kind(run.optimizer, 1);
  const StateDict net = run.net.state_dict(), optimizer = run.optimizer.state_dict();
  manual_seed(3);

  CHECK_ERROR(load_checkpoint(path, wider.net, wider.optimizer, wider.schedule), "misshapen: '0.bias'");
  CHECK_ERROR(load_checkpoint(path, run.net, sgd, for_sgd), "same kind of optimizer");
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer, other_kind), "must come from a StepLR");
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer), "saved with a schedule");
  save_checkpoint(path, saved.net, saved.optimizer);
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer, run.schedule), "saved without a schedule");
  save_safetensors(path, net);
  CHECK_ERROR(load_checkpoint(path, run.net), "not a checkpoint");
  save_safetensors(path, net, {{"reel.checkpoint", "2"}});
  CHECK_ERROR(load_checkpoint(path, run.net), "format version '2'");
  save_safetensors(path, net, {{"reel.checkpoint", "1"}});
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer), "damaged: 'random.seed'");

  check_same(run.net.state_dict(), net);
  check_same(run.optimizer.state_dict(), optimizer);
  CHECK(random_state() == RandomState{3, 0});
}

// Never write this file again: it stands for those that users have. It holds a Run after 2 epochs.
TEST_CASE("a checkpoint of version 1 still resumes") {
  Run run;
  const auto values =
      load_checkpoint("tests/nn/io/files/checkpoint-v1.safetensors", run.net, run.optimizer, run.schedule);
  CHECK(values == CheckpointValues{{"epoch", 2}});
  CHECK(run.schedule.steps() == 6);
  CHECK(random_state() == RandomState{7, 12});
  nn::cross_entropy(run.net(eye(3, here())), make({0, 1, 1})).backward();
  run.optimizer.step();
  CHECK(close(run.net.state_dict().at("2.bias"), {-0.1137852, -0.2185439}, 1e-5));  // PyTorch's, from the same state.
}

}  // namespace
}  // namespace test
