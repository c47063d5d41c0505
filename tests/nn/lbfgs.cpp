// L-BFGS, ReduceLROnPlateau, and a step that has nothing to do.

#include <utility>

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("LBFGS follows Rosenbrock's valley, whoever calls backward") {
  for (const bool calls_backward : {false, true}) {
    const Tensor x = leaf(-1.2, DType::f64), y = leaf({1.}, DType::f64), unused = leaf({7.}, DType::f64);
    optim::LBFGS optimizer({x, y, unused, x}, {.max_iter = 100, .tolerance_change = 1e-14, .history_size = 3});
    int calls = 0;
    const Tensor first = optimizer.step([&] {
      ++calls;
      Tensor loss = (square(1 - x) + 100 * square(y - square(x))).sum();
      if (calls_backward) loss.backward();
      return loss;
    });
    CHECK(close(first, 24.2));
    CHECK(close(x, 1., 1e-5));
    CHECK(close(y, {1.}, 1e-5));
    CHECK(equal(unused, {7.}));
    CHECK(calls < 80);
  }
}

TEST_CASE("LBFGS keeps its history from step to step, in f32 too") {
  const Tensor x = leaf({1., 1., 1.}), scales = make({1., 10., 100.});
  optim::LBFGS optimizer({x}, {.max_iter = 1});
  for (int i = 0; i < 20; ++i) optimizer.step([&] { return (scales * square(x - 2)).sum(); });
  CHECK(close(x, {2., 2., 2.}, 1e-4));
}

/// A fit with one weight in a model, and one outside it.
struct ValleyFit {
  nn::Module model;
  Tensor x = model.parameter("x", make({-1.2}, DType::f64)), y = leaf({1.}, DType::f64);
  optim::LBFGS optimizer{{x, y}, {.max_iter = 4}};

  void step() {
    optimizer.step([&] { return (square(1 - x) + 100 * square(y - square(x))).sum(); });
  }
};

TEST_CASE("LBFGS resumes from a checkpoint or a state_dict as if it had never stopped") {
  const Folder folder;
  ValleyFit whole, from_file, from_state, forgetful;
  whole.step();
  save_checkpoint(folder.path() + "/fit", {{"model", whole.model}, {"optimizer", whole.optimizer}});
  load_checkpoint(folder.path() + "/fit", {{"model", from_file.model}, {"optimizer", from_file.optimizer}});
  from_state.optimizer.load_state_dict(whole.optimizer.state_dict());
  for (ValleyFit* fit : {&from_state, &forgetful})
    nn::vector_to_parameters(nn::parameters_to_vector({whole.x, whole.y}).detach(), {fit->x, fit->y});
  for (ValleyFit* fit : {&whole, &from_file, &from_state, &forgetful}) fit->step();
  for (const ValleyFit* fit : {&from_file, &from_state}) {
    CHECK(equal(fit->x, whole.x));
    CHECK(equal(fit->y, whole.y));
  }
  CHECK((forgetful.x != whole.x).item<bool>());
}

TEST_CASE("the state of LBFGS is matched by name") {
  const auto train = [](const Tensor& a, const Tensor& b, optim::LBFGS& optimizer) {
    optimizer.step([&] { return (100 * square(b - a * a) + square(1 - a)).sum(); });
  };
  const auto named = [](const Tensor& value, const char* name) {
    return value.detach().clone().set_requires_grad().set_name(name);
  };
  const Tensor a = named(leaf({-1.2}, DType::f64), "a"), b = named(leaf({1.}, DType::f64), "b");
  optim::LBFGS first({a, b}, {.max_iter = 4});
  train(a, b, first);
  const Tensor same_a = named(a, "a"), same_b = named(b, "b");
  optim::LBFGS swapped({same_b, same_a}, {.max_iter = 4});
  swapped.load_state_dict(first.state_dict());
  train(a, b, first);
  train(same_a, same_b, swapped);
  CHECK(close(cat({same_a, same_b}), cat({a, b}), 1e-10));
}

TEST_CASE("LBFGS refuses a state that does not fit, and keeps its own") {
  ValleyFit fit;
  fit.step();
  StateDict state = fit.optimizer.state_dict();
  CHECK_ERROR(optim::LBFGS({fit.x}).load_state_dict(state), "entries");
  CHECK_ERROR(fit.optimizer.load_state_dict(optim::Adam({fit.x}).state_dict()), "no 'LBFGS.changes'");
  const Tensor curvature = std::exchange(state.at("LBFGS.curvature1"), full({}, -1.));
  CHECK_ERROR(fit.optimizer.load_state_dict(state), "curvature -1");
  state.erase("LBFGS.curvature0");
  CHECK_ERROR(fit.optimizer.load_state_dict(state), "no 'LBFGS.curvature0'");
  CHECK(equal(fit.optimizer.state_dict().at("LBFGS.curvature1"), curvature));
}

TEST_CASE("LBFGS backs away from where the loss is not a number") {
  const Tensor x = leaf({0.5}, DType::f64);
  optim::LBFGS optimizer({x});
  optimizer.step([&] { return (100 * x - log(x)).sum(); });
  CHECK(close(x, {0.01}, 1e-3));
}

TEST_CASE("LBFGS leaves the parameters alone if the first trial throws") {
  const Tensor x = leaf({3., 4.}, DType::f64);
  optim::LBFGS optimizer({x});
  int calls = 0;
  const auto closure = [&] {
    if (++calls == 2) throw Error("no data");
    return square(x).sum();
  };
  CHECK_ERROR(optimizer.step(closure), "no data");
  CHECK(equal(x, {3., 4.}));
  optimizer.step(closure);
  CHECK(close(x, {0., 0.}, 0, 1e-6));
}

TEST_CASE("LBFGS says what it cannot work with") {
  const Tensor x = leaf({1.}), other = leaf(1.);
  CHECK_ERROR(optim::LBFGS(Tensors{}), "empty");
  CHECK_ERROR(optim::LBFGS({x * 2}), "parameter 0 is not a leaf");
  CHECK_ERROR(optim::LBFGS({x}, {.lr = 0}), "must be positive");
  optim::LBFGS optimizer({x});
  CHECK_ERROR(optimizer.step([&] { return other * 2; }), "depends on no parameter");
  CHECK_ERROR(optimizer.step([&] { return log(-x).sum(); }), "not finite");
}

TEST_CASE("only a first step without any gradient is an error") {
  const Tensor x = leaf(1.);
  optim::SGD optimizer({x}, {.lr = 0.25});
  CHECK_ERROR(optimizer.step(), "no parameter has a gradient");
  (2 * x).backward();
  optimizer.step();
  optimizer.zero_grad();
  optimizer.step();
  CHECK(equal(x, 0.5));
}

struct Plateau {
  nn::Linear net{1, 1, {.device = device()}};
  optim::SGD optimizer{net.parameters(), {.lr = 1}};
  optim::ReduceLROnPlateau schedule{optimizer, {.factor = 0.5, .patience = 1, .cooldown = 1}};
};

TEST_CASE("ReduceLROnPlateau resumes from a checkpoint of any epoch") {
  const std::vector<double> metrics{3, 2, kNan, 2, 2, 2, 2, 1}, rates{1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25};
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  Plateau whole;
  for (std::size_t stop = 0; stop < metrics.size(); ++stop) {
    save_checkpoint(path, whole.net, whole.optimizer, whole.schedule);
    Plateau resumed;
    load_checkpoint(path, resumed.net, resumed.optimizer, resumed.schedule);
    for (std::size_t i = stop; i < metrics.size(); ++i) {
      resumed.schedule.step(metrics[i]);
      CHECK(resumed.optimizer.lr() == rates[i]);
    }
    CHECK(resumed.schedule.steps() == 8);
    whole.schedule.step(metrics[stop]);
  }
  CHECK_ERROR(whole.schedule.load_state_dict({}), "must come from a ReduceLROnPlateau");
  CHECK_ERROR(optim::ReduceLROnPlateau(whole.optimizer, {.factor = 1}), "factor must be");
}

}  // namespace
}  // namespace test
