// x(i, j), read and written. tests/pytorch/subscripts_test.cpp compares index tensors with NumPy.

#include "../support/checks.hpp"
#include "../support/reference.hpp"

namespace test {
namespace {

using reel::range;

static_assert(std::is_assignable_v<decltype(Tensor()[0]), int> && std::is_assignable_v<decltype(Tensor()(0)), Tensor>);
static_assert(!std::is_assignable_v<Tensor, Tensor> && !std::is_assignable_v<decltype(Tensor()[0])&, int>);
static_assert(!std::is_invocable_v<Tensor, double> && !std::is_invocable_v<Tensor, bool>);

TEST_CASE("integers and ranges select what xtensor's views do") {
  const Tensor x = arange(120, here(DType::f64)).reshape({4, 5, 6});
  const X same = to_x(x);
  const auto viewed = [&](const xt::xstrided_slice_vector& slices) { return from_x(xt::strided_view(same, slices)); };
  using xt::placeholders::_;
  CHECK(equal(x(1, -1), from_x(xt::view(same, 1, -1))));
  CHECK(equal(x(range(1, 4), range(0, {}, 2)), viewed({xt::range(1, 4), xt::range(0, _, 2)})));
  CHECK(equal(x(all(), newaxis(), 0), viewed({xt::all(), xt::newaxis(), 0})));
  CHECK(equal(x(ellipsis(), 0), viewed({xt::ellipsis(), 0})));
  CHECK(equal(x(2, ellipsis(), range(-4, -1)), viewed({2, xt::ellipsis(), xt::range(-4, -1)})));
  CHECK(equal(x(range({}, {}, -1), range(3, 0, -2)), viewed({xt::range(_, _, -1), xt::range(3, 0, -2)})));
}

TEST_CASE("only the direct result of a subscript writes when it is assigned to") {
  const Tensor x = make({1., 2., 3.}), places = make({0, -1});
  auto first = x[0];
  auto picked = x(places);
  first = make(7.);
  picked += 1;
  CHECK(equal(x, {1, 2, 3}));
  CHECK(equal(picked, {2, 4}));
  x[1] = x[2];
  x(places) += 10;
  CHECK(equal(x, {11, 3, 13}));
  x(x > 12).zero_();
  x(range({}, {}, -1)) = x;
  CHECK(equal(x, {0, 3, 11}));
  const auto kept = make({4., 5.})[1];
  CHECK(equal(kept, 5));
}

TEST_CASE("of repeated indices the last is written, and it alone gets a gradient") {
  const Tensor x = leaf({1., 2., 3.}), y = zeros({2}, here());
  y(make({1, 0, 1})) = x;
  CHECK(equal(y, {2, 3}));
  CHECK(equal(grad((y * make({10., 20.})).sum(), x), {0, 10, 20}));
}

TEST_CASE("a long mask picks its elements in order") {
  const Tensor x = arange(emulated() ? 5000 : 300000, here(DType::i64));
  CHECK(equal(x(x.to(DType::f64) / 3 == floor(x.to(DType::f64) / 3)), x.slice(0, 0, x.numel(), 3)));
}

TEST_CASE("a subscript that does not fit says why, and changes nothing") {
  const Tensor x = make({{1., 2., 3.}, {4., 5., 6.}});
  CHECK_ERROR(x(0, 3), "index 3 is out of range for axis 1 of shape (2, 3)");
  CHECK_ERROR(x(make({0, -3})) = 0, "index -3 is out of range for axis 0");
  CHECK_ERROR(x(0, 0, 0), "takes 3 axes");
  CHECK_ERROR(x(ellipsis(), ellipsis()), "only one ellipsis");
  CHECK_ERROR(x(range(0, 2, 0)), "step cannot be 0");
  CHECK_ERROR(x(x[0] > 1), "a mask of shape (3) does not fit");
  CHECK_ERROR(x(make({0.})), "must be integers");
  CHECK_ERROR(x(make({0, 1}), make({0, 1, 2})), "broadcast");
  CHECK_ERROR(x(make({0})) = make({1., 2.}), "does not broadcast");
  CHECK_ERROR(x[make({1})][0] = 9, "would be lost");
  CHECK_ERROR(make({1, 2})[0] = leaf(2.5), "would lose the value's gradient");
  CHECK(equal(x, {{1, 2, 3}, {4, 5, 6}}));
  CHECK_ERROR(leaf({1., 2.})(make({0})) = 0, "NoGrad");
}

}  // namespace
}  // namespace test
