#include "../../support/checks.hpp"

namespace test {
namespace {

using Mapped = std::function<Tensor(const Tensor&)>;

Tensor looped(const Mapped& f, const Tensor& xs) {
  Tensors results;
  for (int64_t i = 0; i < xs.size(0); ++i) results.push_back(f(xs[i]));
  return stack(results);
}

/// Compares vmap with a loop, and returns how often vmap called `f`.
int calls_of(const Mapped& f, const Tensor& xs) {
  int calls = 0;
  manual_seed(1);
  const Tensor mapped = vmap([&](const Tensor& x) { return ++calls, f(x); }, xs);
  manual_seed(1);
  CHECK(close(mapped, looped(f, xs), 1e-12, 1e-12));
  return calls;
}

TEST_CASE("vmap: gradients for each sample") {
  nn::Sequential net{nn::Linear(5, 7), nn::ReLU(), nn::Linear(7, 3)};
  net.to(DType::f64), net.to(device());
  const Tensors weights = net.parameters();
  const Tensor xs = randn({9, 5}, here(DType::f64)), ys = randint(3, {9}, here());
  int calls = 0;
  const Tensors each = vmap(
      [&](const Tensor& x, const Tensor& y) { return ++calls, grad(nn::cross_entropy(net(x), y), weights); }, {xs, ys});
  CHECK(calls == 2);
  const Tensors total = grad(nn::cross_entropy(net(xs), ys, {.reduction = Reduction::sum}), weights);
  for (std::size_t i = 0; i < weights.size(); ++i) CHECK(close(each[i].sum(0), total[i], 1e-12, 1e-12));
  ys[6] = 3;
  CHECK_ERROR(vmap([&](const Tensor& x, const Tensor& y) { return nn::cross_entropy(net(x), y).detach(); }, {xs, ys}),
              "index 3");
}

TEST_CASE("vmap: it batches what it can") {
  const Tensor xs = randn({6, 6}, here(DType::f64)), shared = randn({6}, here(DType::f64));
  for (const Tensor& input : {xs, xs.T(), shared.clone().expand({6, 6}), xs.slice(1, 0, 6, 2)}) {
    CHECK(calls_of([](const Tensor& x) { return x; }, input) == 2);
    CHECK(calls_of([&](const Tensor& x) { return softmax(x) * shared.max().item() + make({2.}); }, input) == 2);
    CHECK(calls_of([&](const Tensor& /*x*/) { return shared.detach(); }, input) == 2);
    CHECK(calls_of([&](const Tensor& x) { return vmap([&](const Tensor& s) { return s * x; }, shared); }, input) == 2);
  }
  CHECK(calls_of([&](const Tensor& x) { return matmul(xs, x); }, xs) == 2);
  CHECK(calls_of([](const Tensor& x) { return jacobian([](const Tensor& a) { return cumsum(a * a, 0); }, x); }, xs) ==
        2);
}

TEST_CASE("vmap: it loops where it must") {
  const Tensor xs = randn({6, 4}, here(DType::f64)), w = randn({4}, here(DType::f64, true));
  CHECK(calls_of([](const Tensor& x) { return x.sum().item() > 0 ? x : -x; }, xs) == 6);
  CHECK(calls_of([](const Tensor& x) { return x + rand_like(x); }, xs) == 6);
  CHECK(calls_of([&](const Tensor& x) { return x - xs[0]; }, xs) == 6);
  CHECK(calls_of([&](const Tensor& x) { return x - xs[1]; }, xs) == 6);
  CHECK(close(grad(vmap([&](const Tensor& x) { return x * w; }, xs).sum(), w), xs.sum(0), 1e-12));

  int count = 0;
  CHECK(equal(vmap([&](const Tensor& x) { return x * ++count; }, ones({5}, here())), {1, 2, 3, 4, 5}));
  const Tensor total = zeros({}, here());
  CHECK(equal(vmap([&](const Tensor& x) { return (total += x).clone(); }, ones({5}, here())), {1, 2, 3, 4, 5}));
  Tensors kept;
  vmap([&](const Tensor& x) { return kept.emplace_back(x + 1); }, xs);
  CHECK(equal(stack(kept), xs + 1));
  kept.clear();
  vmap([&](const Tensor& x) { return kept.emplace_back(x) + 1; }, xs);
  CHECK(equal(stack(kept), xs));
  const Tensor written = xs.clone();
  vmap([](const Tensor& x) { return x *= 2; }, written);
  CHECK(equal(written, 2 * xs));
}

TEST_CASE("vmap: it works in chunks" * doctest::skip(emulated())) {
  const Tensor xs = randn({301, 200}, here(DType::f64));
  CHECK(calls_of([](const Tensor& x) { return tanh(outer(x, x)).sum(0); }, xs) == 2);
  const Tensor x = randn({1500}, here());
  CHECK(equal(jacobian([](const Tensor& a) { return a * a; }, x), diag(2 * x)));
}

TEST_CASE("vmap: bad arguments") {
  const auto first = [](const Tensors& x) { return x[0]; };
  CHECK_ERROR(vmap(first, Tensors{}), "empty");
  CHECK_ERROR(vmap(first, {ones({2}), ones({3})}), "first axes differ");
  CHECK_ERROR(vmap(first, Tensors{ones({})}), "no first axis");
  CHECK_ERROR(vmap(first, Tensors{ones({0, 2})}), "no entries");
}

}  // namespace
}  // namespace test
