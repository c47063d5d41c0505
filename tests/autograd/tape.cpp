// Recording, the backward pass and the life of a graph.

#include <sstream>
#include <thread>

#include "../../tensor/pool.hpp"
#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("gradients add up over paths and over passes") {
  const Tensor x = leaf({1., 2.}), w = leaf(3., DType::f64);
  const Tensor y = x * w;
  (y * y + y).sum().backward();
  CHECK(equal(x.grad(), {21, 39}));
  CHECK(equal(w.grad(), 33));
  CHECK(x.grad().dtype() == DType::f32);
  CHECK_FALSE(y.grad().defined());
  x.sum().backward();
  CHECK(equal(x.grad(), {22, 40}));
  x.zero_grad();
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("no two gradients share their elements") {
  const Tensor a = leaf({1., 2.}), b = leaf({3., 4.}), upstream = make({5., 6.});
  (a + b).backward(upstream);
  a.grad().fill_(0);
  CHECK(equal(b.grad(), {5, 6}));
  const Tensors both = grad(a + b, {a, b}, {.grad_outputs = {upstream}});
  both[0].fill_(0);
  CHECK(equal(both[1], {5, 6}));
  CHECK(equal(upstream, {5, 6}));
}

TEST_CASE("a second pass through a freed graph is an error, and changes nothing") {
  const Tensor x = leaf(3.);
  const Tensor y = x * x;
  y.backward({.retain_graph = true});
  y.backward();
  CHECK_ERROR((y + x).backward(), "freed what mul saved");
  CHECK(equal(x.grad(), 12));
}

TEST_CASE("backward says why it cannot start") {
  CHECK_ERROR(make(1.).backward(), "no history");
  CHECK_ERROR(leaf({1., 2.}).backward(), "expected a scalar");
  CHECK_ERROR(leaf({1., 2.}).backward(make({1.})), "gradient of that shape");
  CHECK_ERROR(Tensor().backward(), "absent");
  CHECK_ERROR(make(1).set_requires_grad(true), "only f32 and f64");
  CHECK_ERROR((leaf(1.) * 2).set_requires_grad(false), "detach");
}

TEST_CASE("grad takes any tensors of the graph, and leaves grad() alone") {
  const Tensor x = leaf(2.), unused = leaf(1.);
  const Tensor y = x * x, z = y * y * x;
  const Tensors found = grad(z, {y, x, z}, {.retain_graph = true});
  CHECK(equal(stack(found), {16, 80, 1}));
  CHECK_FALSE(x.grad().defined());
  CHECK(equal(grad(Tensors{y, z, y}, {x}, {.retain_graph = true})[0], 88));
  CHECK_ERROR(grad(y, {unused}), "does not depend on input 0");
  CHECK_FALSE(grad(y, {unused}, {.allow_unused = true})[0].defined());
  CHECK_ERROR(grad(y, {x, make(1.)}), "input 1 does not require");
}

TEST_CASE("create_graph gives derivatives of any order") {
  const Tensor x = leaf(0.5, DType::f64);
  Tensor derivative = sin(x) * exp(x);
  for (int order = 0; order < 4; ++order) derivative = grad(derivative, {x}, {.create_graph = true})[0];
  CHECK(close(derivative, -4 * sin(x) * exp(x), 1e-13));
}

TEST_CASE("NoGrad and detach keep ops off the tape") {
  const Tensor x = leaf(2.);
  {
    const NoGrad guard;
    CHECK_FALSE((x * x).requires_grad());
    std::thread([&] { CHECK(is_grad_enabled()); }).join();
  }
  (x.detach() * x).backward();
  CHECK(equal(x.grad(), 2));
}

TEST_CASE("at a kink the gradient has least norm, and ties share it") {
  const Tensor zero = leaf({0., 0.});
  for (const Tensor& y : {nn::relu(zero), abs(zero), norm(zero), stddev(zero), clamp(zero, 0, 1), pow(zero, 0)}) {
    CHECK(equal(grad(y.sum(), {zero})[0], {0, 0}));
  }
  const Tensor x = leaf({3., 1., 3.});
  CHECK(equal(grad(max(x), {x})[0], {0.5, 0, 0.5}));
  CHECK(equal(grad(maximum(x, 3).sum(), {x})[0], {0.5, 0, 0.5}));
  const Tensor with_zeros = leaf({{0., 2., 3.}, {0., 0., 3.}});
  CHECK(equal(grad(prod(with_zeros, 1).sum(), {with_zeros})[0], {{6, 0, 0}, {0, 0, 0}}));
}

TEST_CASE("a chain of a million ops needs no deep stack" * doctest::skip(emulated())) {
  const Tensor x = leaf(1.);
  for (const bool runs_backward : {true, false}) {
    Tensor y = x;
    for (int i = 0; i < 1'000'000; ++i) y = y + 1;
    if (runs_backward) y.backward();
  }
  CHECK(equal(x.grad(), 1));
}

TEST_CASE("a graph may span threads, and threads may share a leaf" * doctest::skip(emulated())) {
  const Tensor w = leaf(2.);
  Tensor y = w;
  for (int i = 0; i < 50; ++i) y = y + w;
  Tensor z;
  std::thread([&] { z = y * y + y; }).join();
  z.backward();
  CHECK(equal(w.grad(), 51 * 205));

  int wrong[2] = {};
  const auto differentiate = [&](int& count) {
    for (int i = 0; i < 2000; ++i) count += grad(w * w * w + w, {w})[0].item() == 13 ? 0 : 1;
  };
  std::thread other(differentiate, std::ref(wrong[1]));
  differentiate(wrong[0]);
  other.join();
  CHECK(wrong[0] + wrong[1] == 0);
}

TEST_CASE("a steady loop takes no new memory" * doctest::skip(device().is_cuda() || !core::pool::keeps_blocks())) {
  nn::Sequential net{nn::Linear(300, 200), nn::ReLU(), nn::Linear(200, 10)};
  optim::Adam optimizer(net.parameters());
  const data::Dataset all{randn({250, 300}), randint(10, {250})};
  const auto epoch = [&](bool trains) {
    for (auto [x, y] : data::batches(all, {.size = 100, .shuffle = true})) {
      const Tensor loss = nn::cross_entropy(net(x), y);
      if (!trains) continue;
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }
  };
  for (const bool trains : {true, true, false}) epoch(trains);
  const int64_t before = core::pool::system_allocations();
  for (int i = 0; i < 10; ++i) epoch(i < 5);
  CHECK(core::pool::system_allocations() == before);
}

TEST_CASE("a long chain of hooks that hold earlier tensors is freed without recursion") {
  const auto witness = std::make_shared<int>();
  Tensor y = ones({}, {.requires_grad = true});
  for (int i = 0; i < 100'000; ++i) {
    const Tensor before = std::exchange(y, y * 1.0);
    y.register_hook([before, witness](const Tensor&) {});
  }
  y = Tensor();
  CHECK(witness.use_count() == 1);
}

TEST_CASE("the gradient of a tensor that is no leaf says why it is absent, and what to write") {
  Tensor w = leaf({1., 2.});
  w.sum().backward();
  w = w - 0.1 * w.grad();
  w.sum().backward();
  CHECK_FALSE(w.grad().defined());
  CHECK_ERROR(w - 0.1 * w.grad(), "NoGrad guard; w -=");
  std::ostringstream printed;
  printed << w.grad();
  CHECK(printed.str().find("not a leaf") != std::string::npos);
  CHECK_ERROR(matmul(Tensor(), w), "matmul: a tensor is absent");
}

}  // namespace
}  // namespace test
