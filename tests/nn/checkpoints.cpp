#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "../support/checks.hpp"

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
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer), "saved with a part 'schedule'");
  save_checkpoint(path, saved.net, saved.optimizer);
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer, run.schedule), "saved without a part 'schedule'");
  save_safetensors(path, net);
  CHECK_ERROR(load_checkpoint(path, run.net), "not a checkpoint");
  save_safetensors(path, net, {{"reel.checkpoint", "3"}});
  CHECK_ERROR(load_checkpoint(path, run.net), "format version '3'");
  StateDict parts = load_safetensors("tests/files/checkpoint-v1.safetensors");
  parts.erase("random.seed");
  save_safetensors(path, parts, {{"reel.checkpoint", "1"}});
  CHECK_ERROR(load_checkpoint(path, run.net, run.optimizer, run.schedule), "damaged: 'random.seed'");

  check_same(run.net.state_dict(), net);
  check_same(run.optimizer.state_dict(), optimizer);
  CHECK(random_state() == RandomState{3, 0});
}

/// What `action` writes to stderr.
std::string notes_of(const Folder& folder, const std::function<void()>& action) {
  const std::string path = folder.write("notes", "");
  const int before = dup(STDERR_FILENO), file = open(path.c_str(), O_WRONLY);
  dup2(file, STDERR_FILENO);
  action();
  dup2(before, STDERR_FILENO);
  ::close(file), ::close(before);
  return (std::stringstream() << std::ifstream(path).rdbuf()).str();
}

TEST_CASE("a load keeps an optimizer's own options, and says which differ") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  nn::Linear net(1, 1, {.bias = false});
  const auto step = [&](optim::Optimizer& optimizer) {
    const Tensor before = net.weight.detach().clone();
    optimizer.zero_grad();
    (3 * net.weight).sum().backward();
    optimizer.step();
    return (before - net.weight).flatten().detach();
  };
  optim::Adam saved(net.parameters(), {.lr = 0.1}), other(net.parameters(), {.beta1 = 0.5, .beta2 = 0.9});
  for (int i = 0; i < 5; ++i) step(saved);
  save_checkpoint(path, net, saved);
  CHECK(notes_of(folder, [&] { load_checkpoint(path, net, saved); }).empty());
  CHECK(notes_of(folder, [&] { load_checkpoint(path, net, other); }) ==
        "reel: Adam's group 0 was saved with beta1 = 0.9, and goes on with 0.5\n"
        "reel: Adam's group 0 was saved with beta2 = 0.999, and goes on with 0.9\n");
  // Under a constant gradient, Adam steps by its rate whatever its betas are.
  CHECK(close(step(other), {0.1}, 1e-5));

  optim::SGD heavy(net.parameters(), {.momentum = 0.9}), light(net.parameters(), {.momentum = 0.5});
  CHECK(notes_of(folder, [&] { light.load_state_dict(heavy.state_dict()); }) ==
        "reel: SGD's group 0 was saved with momentum = 0.9, and goes on with 0.5\n");
  StateDict damaged = saved.state_dict();
  damaged.at("Adam.beta2.0").fill_(1);
  CHECK_ERROR(other.load_state_dict(damaged), "the state has the beta2 1");
}

TEST_CASE("a checkpoint with any byte changed is refused") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  nn::Linear saved(2, 1), net(2, 1);
  save_checkpoint(path, {{"net", saved}}, {{"epoch", 3}});
  const std::string bytes = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  const StateDict before = net.state_dict();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 3;
    CHECK_ERROR(load_checkpoint(folder.write("damaged", damaged), {{"net", net}}), "load_checkpoint");
  }
  check_same(net.state_dict(), before);
}

struct Pair : nn::Module {
  explicit Pair(const std::vector<std::string>& order) {
    for (const std::string& name : order) layers[name] = &add(name, nn::Linear(4, 4));
    to(device());
  }
  void train_with(optim::Optimizer& optimizer) {
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      square((*layers["b"])(tanh((*layers["a"])(eye(4, here()))))).sum().backward();
      optimizer.step();
    }
  }
  std::map<std::string, nn::Linear*> layers;
};

TEST_CASE("an optimizer's state is matched by name, and swapped groups are refused") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  Pair first({"a", "b"}), from_file({"b", "a"}), from_dict({"b", "a"});
  optim::Adam optimizer(first.parameters()), for_file(from_file.parameters()), for_dict(from_dict.parameters());
  first.train_with(optimizer);
  save_checkpoint(path, first, optimizer);
  load_checkpoint(path, from_file, for_file);
  from_dict.load_state_dict(first.state_dict());
  for_dict.load_state_dict(optimizer.state_dict());
  first.train_with(optimizer), from_file.train_with(for_file), from_dict.train_with(for_dict);
  check_same(from_file.state_dict(), first.state_dict());
  check_same(from_dict.state_dict(), first.state_dict());

  optim::Adam by_groups(first.layers["a"]->parameters()), swapped(first.layers["b"]->parameters());
  by_groups.add_group(first.layers["b"]->parameters());
  swapped.add_group(first.layers["a"]->parameters());
  save_checkpoint(path, first, by_groups);
  CHECK_ERROR(load_checkpoint(path, first, swapped), "'model.b.weight' was saved in group 1");
}

TEST_CASE("parameters with one shape and no names of their own never get each other's state") {
  const Folder folder;
  const std::string path = folder.path() + "/twins";
  const Tensor a = leaf({1., 2.}), b = leaf({3., 4.});
  optim::Adam saved({a, b});
  (a * b).sum().backward();
  saved.step();
  save_checkpoint(path, {{"optimizer", saved}});

  // Their values tell them apart.
  optim::Adam same({a, b});
  same.load_state_dict(saved.state_dict());
  check_same(same.state_dict(), saved.state_dict());
  CHECK_ERROR(optim::Adam({b, a}).load_state_dict(saved.state_dict()), "set_name");

  const Tensor new_a = leaf({0., 0.}), new_b = leaf({0., 0.});
  optim::Adam resumed({new_b, new_a});
  CHECK_ERROR(load_checkpoint(path, {{"optimizer", resumed}}), "name them '#0', '#1'");
  CHECK(equal(new_a, {0., 0.}));
  new_a.set_name("#0"), new_b.set_name("#1");
  load_checkpoint(path, {{"optimizer", resumed}});
  CHECK(equal(new_a, a));
  CHECK(equal(resumed.state_dict().at("#1.state0"), saved.state_dict().at("#1.state0")));

  new_a.set_name("a");
  CHECK_ERROR(load_checkpoint(path, {{"optimizer", resumed}}), "start with '#0', '#1'");

  // Equal values tell nothing, which matters once the states differ.
  a.detach().fill_(0), b.detach().fill_(0);
  CHECK_ERROR(optim::Adam({b, a}).load_state_dict(saved.state_dict()), "set_name");
  CHECK_NOTHROW(same.load_state_dict(optim::Adam({b, a}).state_dict()));

  const nn::Linear left(2, 2), right(2, 2);
  const StateDict state = optim::Adam({left.weight, right.weight}).state_dict();
  CHECK_ERROR(optim::Adam({right.weight, left.weight}).load_state_dict(state), "set_name");
}

TEST_CASE("a checkpoint holds any number of named parts") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  Run actor, critic(5), new_actor, new_critic(5);
  actor.train(1), critic.train(2);
  save_checkpoint(path, {{"actor", actor.net},
                         {"critic", critic.net},
                         {"for actor", actor.optimizer},
                         {"for critic", critic.optimizer},
                         {"rate", critic.schedule}});
  CHECK_ERROR(load_checkpoint(path, {{"actor", new_actor.net}, {"for actor", new_actor.optimizer}}),
              "with a part 'critic'");
  const char* const listed = "Its parts are 'actor', 'critic', 'for actor', 'for critic', 'rate'.";
  CHECK_ERROR(load_checkpoint(path, new_actor.net), listed);
  CHECK_ERROR(load_checkpoint(path, {{"actor", new_actor.net}, {"for actr", new_actor.optimizer}}), listed);
  CHECK_ERROR(load_checkpoint(path, {{"actor", new_actor.net}, {"for actor", new_actor.optimizer}}), listed);
  load_checkpoint(path, {{"rate", new_critic.schedule},
                         {"critic", new_critic.net},
                         {"for critic", new_critic.optimizer},
                         {"for actor", new_actor.optimizer},
                         {"actor", new_actor.net}});
  check_same(new_actor.optimizer.state_dict(), actor.optimizer.state_dict());
  check_same(new_critic.net.state_dict(), critic.net.state_dict());
  CHECK(new_critic.schedule.steps() == 6);
  CHECK_ERROR(save_checkpoint(path, {{"a", actor.net}, {"a", critic.net}}), "a name of its own");
}

TEST_CASE("a save removes what killed saves have left, but not the file of one that runs") {
  const Folder folder;
  const int running = open(folder.write(".reel-0.tmp", "running").c_str(), O_RDONLY);
  REQUIRE(flock(running, LOCK_EX) == 0);
  folder.write(".reel-1.tmp", "killed"), folder.write(".reel-2.tmp", "killed");
  save_npy(folder.path() + "/x.npy", ones({2}));
  CHECK(std::filesystem::exists(folder.path() + "/.reel-0.tmp"));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 2);
  ::close(running);
}

TEST_CASE("a save keeps the file's owner" * doctest::skip(geteuid() != 0)) {
  const Folder folder;
  const std::string path = folder.write("x.npy", "");
  REQUIRE(chown(path.c_str(), 12, 34) == 0);
  save_npy(path, ones({2}));
  struct stat status{};
  REQUIRE(stat(path.c_str(), &status) == 0);
  CHECK(status.st_uid == 12);
  CHECK(status.st_gid == 34);
}

// Never write these files again: they stand for those that users have. Each holds the same Run after 2 epochs.
TEST_CASE("a checkpoint of each version still resumes") {
  std::string version;
  SUBCASE("format 1") { version = "1"; }
  SUBCASE("format 2") { version = "2"; }
  Run run;
  const auto values =
      load_checkpoint("tests/files/checkpoint-v" + version + ".safetensors", run.net, run.optimizer, run.schedule);
  CHECK(values == CheckpointValues{{"epoch", 2}});
  CHECK(run.schedule.steps() == 6);
  CHECK(random_state() == RandomState{7, 12});
  nn::cross_entropy(run.net(eye(3, here())), make({0, 1, 1})).backward();
  run.optimizer.step();
  CHECK(close(run.net.state_dict().at("2.bias"), {-0.1137852, -0.2185439}, 1e-5));  // PyTorch's, from the same state.
}

TEST_CASE("a parameter that is in no model is saved with its optimizer") {
  const Folder folder;
  nn::Linear net(2, 2);
  const Tensor temperature = leaf(1.);
  optim::Adam optimizer({temperature, net.weight});
  save_checkpoint(folder.path() + "/run", net, optimizer);
  nn::init::zeros_(temperature);
  load_checkpoint(folder.path() + "/run", net, optimizer);
  CHECK(equal(temperature, 1));
}

}  // namespace
}  // namespace test
