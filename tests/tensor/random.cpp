#include "../../backends/random.hpp"

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("Philox gives the published values") {
  const backend::RandomBlock zero = backend::philox(0, 0, 0), ones = backend::philox(~0ULL, ~0ULL, ~0ULL);
  CHECK(zero.wide(0) == 0xe169c58d6627e8d5);
  CHECK(zero.wide(1) == 0x9b00dbd8bc57ac4c);
  CHECK(ones.wide(0) == 0x41c83b0e408f276d);
}

TEST_CASE("random tensors and dropout take their bits from Philox, in order") {
  constexpr RandomState kState{0x123456789abcdef, 0xfedcba9876543210};
  std::vector<float> draws(601);
  for (int i = 0; i < 601; ++i) draws[i] = backend::philox(kState.seed, kState.stream, i / 4).uniform<float>(i % 4);
  const Tensor expected = from_data(draws, {601});
  set_random_state(kState);
  CHECK(equal(rand({601}, here()), expected));
  set_random_state(kState);
  CHECK(equal(nn::dropout(ones({601}, here()), 0.25, true) == 0, expected < 0.25));
}

TEST_CASE("one seed gives the same numbers at any thread count, on any device") {
  const auto draw = [](int threads, Device where) {
    set_num_threads(threads);
    manual_seed(7);
    const TensorOptions options{.device = where};
    return Tensors{rand({40001}, options), randint(-5, 1000, {40001}, options), randperm(300, options),
                   randn({40001}, options)};
  };
  const int before = get_num_threads();
  const Tensors alone = draw(1, Device::cpu()), shared = draw(3, device());
  set_num_threads(before);
  for (int i = 0; i < 3; ++i) CHECK(equal(shared[i], alone[i]));
  CHECK(close(shared[3], alone[3], 0, device().is_cuda() ? 1e-5 : 0));
  CHECK_FALSE(allclose(rand({8}), rand({8})));
}

TEST_CASE("random numbers follow their distributions") {
  manual_seed(1);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor uniform = rand({40000}, here(dtype)), normal = randn({40000}, here(dtype));
    CHECK(((uniform >= 0) & (uniform < 1)).all().item<bool>());
    CHECK(close(stack({uniform.mean(), uniform.var()}), {0.5, 1.0 / 12}, 0.02));
    const Tensor pairs = normal.reshape({-1, 2}).prod(1);
    CHECK(close(stack({normal.mean(), normal.var(), pairs.mean(), pow(normal, 4).mean() / 3}), {0, 1, 0, 1}, 0, 0.06));
  }
  CHECK(close(one_hot(randint(3, {9000}, here())).sum(0), {3000, 3000, 3000}, 0.06));
  CHECK(equal(topk(randperm(50, here()), 50, 0, false).values, arange(50)));
}

TEST_CASE("multinomial draws in proportion to the weights") {
  manual_seed(2);
  const Tensor weights = make({0., 1., 3., 0.});
  CHECK(close(one_hot(multinomial(weights, 8000, true), 4).sum(0), {0, 2000, 6000, 0}, 0.08));
  const Tensor pairs = multinomial(weights.expand({2000, 4}), 2);
  CHECK(close(one_hot(pairs, 4).sum(0), {{0, 500, 1500, 0}, {0, 1500, 500, 0}}, 0.15));
  CHECK_ERROR(multinomial(weights, 3), "at least 3 positive");
  CHECK_ERROR(multinomial(-weights, 1), "not negative");
}

}  // namespace
}  // namespace test
