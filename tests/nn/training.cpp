// tests/pytorch/ checks the values of schedules and clipping. These are the edges.

#include <cmath>

#include "../support/checks.hpp"

namespace test {
namespace {

namespace init = nn::init;

TEST_CASE("initialisers have PyTorch's spread, and work on a parameter") {
  manual_seed(0);
  const Tensor w = zeros({200, 50, 2, 2}, here(DType::f64, true));
  constexpr double kIn = 200, kOut = 800;
  const auto check = [&](const Tensor& result, double stddev, bool uniform, double mean = 0) {
    CHECK((result.is(w) && w.is_leaf()));
    CHECK(close(w.stddev(), stddev, 0.02));
    CHECK(close(w.mean(), mean, 0, 0.02 * stddev));
    CHECK((abs(w - mean).max().item() <= std::sqrt(3) * stddev) == uniform);
  };
  check(init::xavier_uniform_(w), std::sqrt(2 / (kIn + kOut)), true);
  check(init::xavier_normal_(w, 3), 3 * std::sqrt(2 / (kIn + kOut)), false);
  check(init::kaiming_normal_(w), std::sqrt(2 / kIn), false);
  check(init::kaiming_uniform_(w, {.a = std::sqrt(5)}), 1 / std::sqrt(3 * kIn), true);
  check(init::kaiming_normal_(w, {.mode = init::FanMode::fan_out, .nonlinearity = init::Nonlinearity::tanh}),
        5 / (3 * std::sqrt(kOut)), false);
  check(init::uniform_(w, 1, 4), std::sqrt(0.75), true, 2.5);
  check(init::normal_(w, -1, 0.02), 0.02, false, -1);
  CHECK(equal(init::ones_(w[0]).mean(), 1));
  CHECK(equal(abs(init::zeros_(w)).max(), 0));

  CHECK(init::kaiming_uniform_(zeros({3, 0}, here())).numel() == 0);
  CHECK_ERROR(init::xavier_uniform_(zeros({3}, here())), "at least 2 axes");
  CHECK_ERROR(init::uniform_(w, 1, 0), "spread");
  CHECK_ERROR(init::normal_(make({1, 2})), "f32 or f64");
}

TEST_CASE("clipping counts a shared parameter once, and skips one without a gradient") {
  const Tensor a = leaf({1., 1.}), b = leaf(1., DType::f64), unused = leaf(1.);
  CHECK(equal(nn::clip_grad_norm_({a, b}, 1), 0));
  ((a * make({3e30, 0.})).sum() + b * 4e30).backward();
  CHECK(close(nn::clip_grad_norm_({a, b, a, unused}, 10), 5e30));
  CHECK(close(a.grad(), {6, 0}));
  CHECK(close(nn::clip_grad_norm_({a, b}, kInf), 10));
  CHECK(close(b.grad(), 8));
  nn::clip_grad_value_({a, b, unused}, 7);
  CHECK(close(a.grad(), {6, 0}));
  CHECK(equal(b.grad(), 7));
  CHECK_FALSE(unused.grad().defined());
  CHECK_ERROR(nn::clip_grad_norm_({a}, -1), "at least 0");
  CHECK_ERROR(nn::clip_grad_value_({a}, kNan), "at least 0");
}

TEST_CASE("a schedule takes in a later group, and does not undo another's rate") {
  optim::SGD optimizer({leaf(1.)}, {.lr = 8});
  optim::StepLR schedule(optimizer, 1, {.gamma = 0.5});
  optimizer.add_group({leaf(1.)}, {.lr = 2});
  schedule.step();
  CHECK((optimizer.lr(0) == 4 && optimizer.lr(1) == 1));
  optimizer.set_lr(3);
  CHECK_ERROR(schedule.step(), "something else has changed the learning rate from 4 to 3");
  CHECK((schedule.steps() == 1 && optimizer.lr() == 3));
}

TEST_CASE("a group takes the options that it leaves out from the constructor") {
  const Tensor first = leaf(1.), second = leaf(1.), third = leaf(1.), fourth = leaf(1.);
  optim::SGD optimizer({first}, {.lr = 0.5, .weight_decay = 1});
  optimizer.add_group({second}, {.weight_decay = 0});
  optimizer.add_group({third}, {.lr = 1e-3});
  optimizer.add_group({fourth}, optim::SGDOptions{.lr = 0.25, .momentum = 0.9});
  (first + second + third + fourth).backward();
  optimizer.step();
  CHECK(close(stack({first, second, third, fourth}), {0., 0.5, 0.998, 0.75}));
}

TEST_CASE("a schedule checks its options and its rates") {
  optim::SGD optimizer({leaf(1.)}, {.lr = 1});
  CHECK_ERROR(optim::StepLR(optimizer, 0), "step_size must be at least 1");
  CHECK_ERROR(optim::CosineAnnealingLR(optimizer, 10, {.warmup = 10}), "warmup");
  CHECK_ERROR(optim::LinearLR(optimizer, {.start_factor = -1}), "start_factor");
  CHECK_ERROR(optim::LambdaLR(optimizer, nullptr), "empty");
  optim::LambdaLR falling(optimizer, [](int64_t step) { return 1.0 - 2.0 * static_cast<double>(step); });
  CHECK_ERROR(falling.step(), "at step 1 would be -1");
  CHECK(optimizer.lr() == 1);
}

}  // namespace
}  // namespace test
