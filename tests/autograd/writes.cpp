// Writes in place, and the reuse of buffers: each gives the right gradient or throws.

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("an activation in place keeps the gradient right") {
  const Tensor x = leaf(1.);
  Tensor y = 2 * x;
  CHECK(nn::Sigmoid({.inplace = true})(y).is(y));
  y.backward();
  CHECK(close(y, 0.880797));
  CHECK(close(x.grad(), 0.209987, 2e-6));
}

TEST_CASE("backward notices every kind of write to what it saved") {
  const std::function<void(const Tensor&)> writes[] = {
      [](const Tensor& x) { x.fill_(5); },
      [](const Tensor& x) { x.detach().copy_(make(5.)); },
      [](const Tensor& x) { x.reshape({1})[0] += 2; },
      [](const Tensor& x) { optim::SGD({x}, {.lr = 1}).step(); },
      [](const Tensor& x) { x.device().is_cuda() ? (void)x.fill_(5) : (void)(x.mutable_data<float>()[0] = 5); },
  };
  for (const auto& write : writes) {
    const Tensor x = leaf(3.);
    x.backward();
    const Tensor y = x * x;
    {
      const NoGrad guard;
      write(x);
    }
    CHECK_ERROR(y.backward(), "mul: its backward needs its input");
    CHECK(equal(x.grad(), 1));
  }
  const Tensor y = exp(leaf(1.));
  y += 1;
  CHECK_ERROR(y.backward(), "exp: its backward needs its result");
}

TEST_CASE("a write outdates the history of every other view") {
  const Tensor x = leaf({{-1., 2.}, {3., -4.}});
  Tensor y = x * 1;
  const Tensor row = y[0], values = y.detach(), earlier = row + 1;
  nn::relu_(y);
  CHECK_ERROR(row * 2, "relu_");
  CHECK_ERROR(row.backward(make({1., 1.})), "relu_");
  CHECK(equal(values * 2, {{0, 4}, {6, 0}}));
  CHECK(equal(grad(y[0].sum() + earlier.sum(), {x})[0], {{1, 2}, {0, 0}}));

  const Tensor buffer = zeros({2, 2}, here());
  buffer[0].copy_(x[0]);
  CHECK_ERROR(buffer.sum(), "copy_");
}

TEST_CASE("a leaf changes only under NoGrad") {
  const Tensor w = leaf({1., 2.});
  CHECK_ERROR(w -= 1, "NoGrad");
  CHECK_ERROR(w.reshape({2, 1})[0].fill_(0), "NoGrad");
  CHECK(equal(w, {1, 2}));
  const NoGrad guard;
  w -= 1;
  CHECK(equal(w, {0, 1}));
  CHECK(w.requires_grad());
}

TEST_CASE("a plain tensor joins the tape when it is added to") {
  const Tensor x = leaf(2.), total = zeros({}, here());
  for (int i = 0; i < 3; ++i) total += x * x;
  total.backward();
  CHECK(equal(x.grad(), 12));
}

TEST_CASE("a write reads overlapping sources first") {
  const Tensor x = make({{1., 2.}, {3., 4.}});
  x += x.transpose(0, 1);
  CHECK(equal(x, {{2, 5}, {5, 8}}));
  const Tensor line = arange(100, here());
  line.slice(0, 1, 100).copy_(line.slice(0, 0, 99));
  CHECK(equal(line, clamp(arange(100) - 1, 0, 100)));
}

TEST_CASE("a write that cannot work changes nothing") {
  const Tensor x = make({1, 2});
  CHECK_ERROR(x += 0.5, "cannot hold");
  CHECK_ERROR(x /= 2, "cannot hold");
  CHECK_ERROR(x += make({{1}, {2}}), "does not fit");
  CHECK_ERROR(x.expand({3, 2}).fill_(0), "expanded");
  CHECK_ERROR(x.copy_(make({1, 2, 3})), "does not broadcast");
  CHECK(equal(x, {1, 2}));
}

TEST_CASE("a temporary donates its buffer only if nobody can tell") {
  const Tensor x = leaf({-1., 2.});
  const auto address = [](const Tensor& t) { return t.array().data(); };
  Tensor y = x + 1;
  const void* buffer = address(y);
  y = nn::relu(std::move(y) * 2);
  CHECK(address(y) == buffer);

  const Tensor saved = exp(x), handle = x + 1, base = x + 1;
  CHECK(address(-Tensor(handle)) != address(handle));
  CHECK(address(-base.reshape({2})) != address(base));
  Tensor both = x + 1;
  const Tensor& same = both;
  const Tensor doubled = std::move(both) + same;
  CHECK(close(grad((log(x + 2) + (exp(x) + 1) + y + doubled).sum(), {x})[0], saved + make({3., 4.25})));
}

TEST_CASE("a span that is held across ops does not change their gradients" * doctest::skip(device().is_cuda())) {
  const Tensor buffer = zeros({2}), w = leaf({1., 1.});
  const std::span<float> values = buffer.mutable_data<float>();
  Tensor total = zeros({});
  for (const float value : {1.F, 10.F}) {
    values[0] = value;
    total = total + (buffer * w).sum();
  }
  values[0] = 100;
  total.backward();
  CHECK(equal(w.grad(), {11, 0}));
}

}  // namespace
}  // namespace test
