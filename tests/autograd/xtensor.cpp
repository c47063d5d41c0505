#include <reel/xtensor.hpp>

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("from_xtensor evaluates an expression of any layout and type") {
  const xt::xarray<double, xt::layout_type::column_major> a{{1, 2, 3}, {4, 5, 6}};
  const Tensor lazy = from_xtensor(a * 2.0 + xt::xarray<double>{1, 0, 0});
  CHECK(lazy.dtype() == DType::f64);
  CHECK(equal(lazy, {{3, 4, 6}, {9, 10, 12}}));

  const Tensor narrow = from_xtensor(xt::xarray<int16_t>{-3, 7});
  CHECK(narrow.dtype() == DType::i32);
  CHECK(equal(narrow, {-3, 7}));

  const Tensor scalar = from_xtensor(xt::xarray<double>(2.5), here(DType::f32, true));
  CHECK((scalar.dtype() == DType::f32 && scalar.requires_grad() && scalar.device() == device()));
  CHECK(equal(scalar, 2.5));
  CHECK(from_xtensor(xt::xarray<double>::from_shape({0, 3})).shape() == Shape{0, 3});
}

TEST_CASE("an xtensor view shares the elements, with any strides, and outlives the tensor") {
  const Tensor x = arange(24, {DType::f64}).reshape({2, 3, 4});
  CHECK(&xtensor_view<double>(x)(1, 2, 3) == &x.data<double>()[23]);
  static_assert(!std::is_assignable_v<decltype(std::declval<decltype(xtensor_view<double>(x))&>()(0)), double>);
  for (const Tensor& view :
       Tensors{x, x.transpose(0, 2), x.slice(2, 1, 4, 2), x[1][2][3], x.slice(1, 0, 0), x[1][1].expand({2, 4})}) {
    CHECK(equal(from_xtensor(xtensor_view<double>(view)), view));
  }
  const Tensor row = x[0].slice(0, 1, 2);
  CHECK(equal(from_xtensor(xtensor_view<double>(x) + xtensor_view<double>(row)), x + row));

  const auto orphan = xtensor_view<double>(full({100}, 7, {DType::f64}));
  const Tensor reuser = zeros({100}, {DType::f64});
  CHECK(orphan(99) == 7);
  CHECK_ERROR(xtensor_view<double>(zeros({1})), "asked for f64, but the tensor is f32");
}

TEST_CASE("a write through an xtensor view never gives a wrong gradient") {
  const Tensor x = tensor({1., 2., 3.}, {.dtype = DType::f64, .requires_grad = true});
  const Tensor before = sum(x * x);
  const uint64_t version = x.array().storage().version;
  {
    auto view = mutable_xtensor_view<double>(x);
    CHECK_ERROR(before.backward(), "mul");
    const Tensor during = sum(x * x);
    view(0) = 10;
    during.backward();
    CHECK(equal(x.grad(), {2, 4, 6}));
  }
  CHECK(x.array().storage().version == version + 2);
  CHECK_FALSE(x.array().storage().may_change_unseen());
  CHECK(equal(x, {10, 2, 3}));

  mutable_xtensor_view<double>(x.slice(0, 0, 3, 2)) = xt::xarray<double>{7, 8};
  CHECK(equal(x, {7, 2, 8}));
  CHECK_ERROR(mutable_xtensor_view<double>(x.expand({2, 3})), "expanded");
}

TEST_CASE("an op saves a copy while any mutable view lives") {
  const Tensor a = ones({2}), x = ones({2}, {.requires_grad = true});
  auto first = std::make_optional(mutable_xtensor_view<float>(a));
  auto second = mutable_xtensor_view<float>(a);
  first.reset();
  const Tensor y = (x * a).sum();
  second(0) = 100;
  y.backward();
  CHECK(equal(x.grad(), {1, 1}));
}

TEST_CASE("from_xtensor does not wrap large unsigned values") {
  const xt::xarray<uint64_t> values{1, uint64_t{1} << 63};
  CHECK_ERROR(from_xtensor(values), "too large for i64");
  CHECK(equal(from_xtensor(values, {DType::f64}), {1., 0x1p63}));
}

TEST_CASE("from_blob shares the user's memory, which the tape copies and no op takes over") {
  std::vector<float> values{-1, 2, 3, 4};
  const Tensor x = from_blob(values.data(), {2, 2}), w = ones({2, 2}, {.requires_grad = true});
  const Tensor loss = sum(w * x);
  values[3] = 40;
  CHECK(equal(x, {{-1, 2}, {3, 40}}));
  loss.backward();
  CHECK(equal(w.grad(), {{-1, 2}, {3, 4}}));
  CHECK(equal(nn::relu(from_blob(values.data(), {2})), {0, 2}));
  CHECK(values[0] == -1);
  CHECK_ERROR(from_blob(static_cast<float*>(nullptr), {1}), "null");
  CHECK_ERROR(from_blob(values.data(), {-1}), "negative size");

  xt::xarray<double, xt::layout_type::column_major> a{{1, 2, 3}, {4, 5, 6}};
  from_blob(a)[0] += 10;
  CHECK(a(0, 2) == 13);
  CHECK(equal(from_blob(a), {{11, 12, 13}, {4, 5, 6}}));
}

}  // namespace
}  // namespace test
