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

TEST_CASE("a write reaches the base, and the views that were taken before and after it") {
  const Tensor x = leaf({{-1., 2.}, {3., -4.}});
  Tensor y = x * 1;
  const Tensor row = y[0], values = y.detach(), earlier = row + 1;
  nn::relu_(y);
  CHECK(equal(values * 2, {{0, 4}, {6, 0}}));
  const GradOptions again{.retain_graph = true};
  CHECK(equal(grad(row.sum(), x, again), {{0, 1}, {0, 0}}));
  CHECK(equal(grad(y[0].sum() + earlier.sum(), x, again), {{1, 2}, {0, 0}}));

  const Tensor buffer = zeros({2, 2}, here()), column = buffer(all(), 1), repeated = column.expand({3, 2});
  buffer[0] = x[1];
  CHECK(equal(grad(buffer.sum(), x, again), {{0, 0}, {1, 1}}));
  CHECK(equal(grad(repeated.sum(), x, again), {{0, 0}, {0, 3}}));
  CHECK(equal(grad(column.sum(), buffer), {{0, 1}, {0, 1}}));
}

void check_to_third_order(const tape::Function& f, const Shape& shape) {
  const Tensor x = rand(shape, here(DType::f64)) + 0.5;
  const GradcheckReport report = gradcheck(f, {x}, {.order = 2});
  CHECK_MESSAGE(report, report);
  const auto slope = [&](const Tensor& at) {
    return vjp([&](const Tensor& u) { return sum(sin(f({u})[0])); }, at, ones({}, here(DType::f64)), {true}).product;
  };
  const GradcheckReport higher = gradcheck(slope, {x}, {.order = 2});
  CHECK_MESSAGE(higher, higher);
}

TEST_CASE("a recurrence, a stencil and a cache differentiate as they are written") {
  check_to_third_order(
      [](const Tensors& w) {
        const Tensor u = full({4, 2}, 0.3, here(DType::f64));
        for (int t = 0; t < 3; ++t) u[t + 1] = w[0] * u[t] * (1 - u[t]);
        return Tensors{u};
      },
      {2});
  check_to_third_order(
      [](const Tensors& w) {
        const Tensor u = square(w[0]);
        for (int t = 0; t < 2; ++t)
          u(range(1, -1)) += w[0][0] * (u(range(2, {})) - 2 * u(range(1, -1)) + u(range(0, -2)));
        return Tensors{u};
      },
      {4});
  check_to_third_order(
      [](const Tensors& w) {
        const Tensor keys = zeros({3, 2}, here(DType::f64)).transpose(0, 1).detach();
        Tensor total = zeros({}, here(DType::f64));
        for (int t = 0; t < 3; ++t) {
          keys(all(), t) = sin(w[0] * (t + 1));
          total = total + logsumexp(matmul(w[0], keys(all(), range(0, t + 1))));
        }
        return Tensors{total};
      },
      {2});
}

TEST_CASE("a textbook Cholesky loop differentiates as it is written") {
  check_to_third_order(
      [](const Tensors& x) {
        const Tensor a = matmul(x[0], x[0].transpose(0, 1)) + eye(3, here(DType::f64)), l = zeros_like(a);
        for (int j = 0; j < 3; ++j) {
          const auto before = range(0, j), below = range(j + 1, {});
          l(j, j) = sqrt(a(j, j) - square(l(j, before)).sum());
          l(below, j) = (a(below, j) - matmul(l(below, before), l(j, before))) / l(j, j);
        }
        return Tensors{l};
      },
      {3, 3});
}

TEST_CASE("a write spoils a saved value only if it changes that value's elements") {
  const std::function<void(const Tensor&, int)> writes[] = {
      [](const Tensor& y, int column) { y(all(), column) = 0; },
      [](const Tensor& y, int column) { y(make({1}), column) = 0; },
      [](const Tensor& y, int column) { y(all(), arange(2, here(DType::i64)) == column) *= 2; },
  };
  for (const auto& write : writes) {
    const Tensor x = leaf({{1., 2.}, {3., 4.}}), y = x * 1, z = square(y(all(), 0)).sum();
    write(y, 1);
    CHECK(equal(grad(z, x, {.retain_graph = true}), {{2, 0}, {6, 0}}));
    write(y, 0);
    CHECK_ERROR(z.backward(), "changed in place");
  }
}

TEST_CASE("a slice of a view still gives that view its gradient, if it is asked for") {
  const Tensor x = leaf({{1., 2.}, {3., 4.}}), column = x(all(), 1), y = column[0] * 3;
  CHECK(equal(grad(y, column, {.retain_graph = true}), {3, 0}));
  column.register_hook([](const Tensor& g) { return 2 * g; });
  y.backward();
  CHECK(equal(x.grad(), {{0, 6}, {0, 0}}));
}

TEST_CASE("a view that was taken under NoGrad takes no recorded write") {
  const Tensor x = leaf({1., 2.}), y = x * 1;
  Tensor first;
  {
    const NoGrad guard;
    first = y[0];
  }
  CHECK_ERROR(first.copy_(x[1]), "taken under NoGrad");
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

TEST_CASE("slices of a transposed leaf, and slices of those, add up in any order") {
  const Tensor x = zeros({3, 2}, here()).transpose(0, 1).detach().set_requires_grad();
  for (const bool graph : {false, true}) {
    CHECK(equal(grad(x[1].sum() + 2 * x.slice(1, 0, 3, 2).sum(), x, {.create_graph = graph}), {{2, 0, 2}, {3, 1, 3}}));
    const Tensor first = x[0].sum(), nested = 2 * x[1][0], last = 4 * x[1].sum();
    CHECK(equal(grad(first + nested + last, x, {.create_graph = graph}), {{1, 1, 1}, {6, 4, 4}}));
  }
}

}  // namespace
}  // namespace test
