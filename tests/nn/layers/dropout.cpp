#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("dropout drops its share, and only in training") {
  const Tensor x = ones({10000}, here({}, true));
  nn::Dropout layer(0.2);
  const Tensor y = layer(x);
  CHECK(((y == 0) | (y == 1.25)).all().item<bool>());
  CHECK(std::abs((y == 0).mean().item() - 0.2) < 0.02);
  CHECK_FALSE(equal(layer(x), y));
  y.sum().backward();
  CHECK(equal(x.grad(), y));
  layer.eval();
  CHECK(layer(x).is(x));
  CHECK(equal(nn::dropout(make({kInf, kNan, 1.}), 1, true), {0., 0., 0.}));
  CHECK_ERROR(nn::dropout(x, 1.5, false), "from 0 to 1, got 1.5");
  CHECK_ERROR(nn::Dropout(kNan), "from 0 to 1");
  CHECK_ERROR(nn::dropout(make({1, 2}), 0.5, true), "expected f32 or f64");
}

}  // namespace
}  // namespace test
