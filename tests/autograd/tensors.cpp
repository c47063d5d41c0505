// Making tensors, reading them, dtypes, and the errors of the basic ops.

#include <cmath>
#include <sstream>

#include "../support/checks.hpp"

namespace test {
namespace {

// Programs that would be silently wrong must not compile.
template <class A>
concept TakesAsAxis = requires(Tensor x, A axis) { max(x, axis); } || requires(Tensor x, A axis) { softmax(x, axis); };
static_assert(!std::is_constructible_v<bool, Tensor>);
static_assert(TakesAsAxis<int> && TakesAsAxis<std::size_t> && !TakesAsAxis<double> && !TakesAsAxis<bool>);

TEST_CASE("literals have the shape of their braces") {
  CHECK(tensor({{1.}, {2.}}).shape() == Shape{2, 1});
  CHECK(tensor({{1., 2.}}).shape() == Shape{1, 2});
  CHECK(tensor({1.}).shape() == Shape{1});
  CHECK(tensor(1.).shape() == Shape{});
  CHECK(tensor({}).shape() == Shape{0});
  CHECK(tensor({1, 2.5}).dtype() == DType::f32);
  CHECK(tensor({1, 2}).dtype() == DType::i64);
  CHECK(tensor({true}).dtype() == DType::boolean);
  CHECK(tensor(0.1, {DType::f64}).item<double>() == 0.1);
  CHECK(make((int64_t{1} << 60) + 1).item<int64_t>() == (int64_t{1} << 60) + 1);
  CHECK_ERROR(tensor({{1., 2.}, {3.}}), "ragged");
  CHECK_ERROR(tensor({300}, {DType::u8}), "does not fit");
}

TEST_CASE("from_data copies, and keeps the element type") {
  std::vector<double> values{1, 2, 3, 4, 5, 6};
  const Tensor x = from_data(values, {2, 3}, here());
  values[0] = 9;
  CHECK(x.dtype() == DType::f64);
  CHECK(x.transpose(0, 1).to_vector<int>() == std::vector{1, 4, 2, 5, 3, 6});
  CHECK(from_data(std::vector{true, false}, {2}).to_vector<bool>() == std::vector{true, false});
  CHECK_ERROR(from_data(std::span(values), {4}), "needs 4 values, got 6");
}

TEST_CASE("data gives the elements only when they are as asked") {
  const Tensor x = tensor({{1., 2.}, {3., 4.}});
  x.mutable_data<float>()[3] = 7;
  CHECK(x[1].data<float>()[1] == 7);
  const auto turned = x.transpose(0, 1).contiguous().data<float>();
  CHECK(full({2, 2}, 9.).array().data() != turned.data());
  CHECK(turned[1] == 3);
  CHECK(x.to_vector<std::size_t>().back() == 7);
  CHECK_ERROR(x.data<double>(), "asked for f64");
  CHECK_ERROR(x.transpose(0, 1).data<float>(), "strided");
  CHECK_ERROR(x.item<float>(), "one element");
}

TEST_CASE("ranges and constants") {
  CHECK(equal(arange(3, here()), {0, 1, 2}));
  CHECK(equal(arange(5, 0, -2, here()), {5, 3, 1}));
  CHECK(equal(arange(0, 1, 0.25, here()), {0, 0.25, 0.5, 0.75}));
  CHECK(arange(3).dtype() == DType::i64);
  CHECK(equal(linspace(-1, 0.5, 4, here()), {-1, -0.5, 0, 0.5}));
  CHECK(equal(linspace(0, 2500, 2501, here()), arange(2501)));
  CHECK(equal(linspace(2, 3, 1, here()), {2}));
  CHECK(eye(3, {}).shape() == Shape{3, 3});
  CHECK(equal(eye(2, 3, here()), {{1, 0, 0}, {0, 1, 0}}));
  CHECK(equal(full_like(make({1, 2}), 7), {7, 7}));
  CHECK(ones_like(make({1, 2}), {DType::f64, {}, true}).requires_grad());
  CHECK_ERROR(arange(0, 5, 0), "do not lead");
  CHECK_ERROR(zeros({2, -1}), "negative");
  CHECK_ERROR(zeros({1 << 30, 1 << 30, 1 << 30}), "too large");
  CHECK_ERROR(zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8");
}

TEST_CASE("dtypes meet as in PyTorch") {
  const Tensor single = make({1.}), wide = make(1., DType::f64), bytes = make({200}, DType::u8), flags = make({true});
  CHECK((single * wide).dtype() == DType::f64);
  CHECK((single * 0.1).dtype() == DType::f32);
  CHECK((single * make({1})).dtype() == DType::f32);
  CHECK((bytes + 1).dtype() == DType::u8);
  CHECK((bytes * make({2}, DType::i32)).dtype() == DType::i32);
  CHECK(equal(bytes * 0.5, {100}));
  CHECK(pow(3, make({0, 17})).to_vector<int64_t>() == std::vector<int64_t>{1, 129140163});
  CHECK(equal(make({7}) / 2, {3.5}));
  CHECK(equal(flags + flags, {true}));
  CHECK(equal(flags + 1, {2}));
  CHECK(equal(bytes.expand({3}).sum(), 600));
  CHECK(equal(make({true, false}).mean(), 0.5));
  CHECK(equal(bytes < 300, {true}));
  CHECK(equal(make({16777217}) > 16777216.5, {true}));
  CHECK(equal(make({-1.9, kNan, 1e30}).to(DType::i32), {-1, 0, INT32_MAX}));
  CHECK(equal(make({0., 1e-30, kNan}).to(DType::boolean), {false, true, true}));
  CHECK_ERROR(bytes + 300, "does not fit");
  CHECK_ERROR(-flags, "booleans");
}

TEST_CASE("NaN is never lost") {
  const Tensor x = make({1., kNan, 3.});
  for (const Tensor& y : Tensors{max(x), min(x), sum(x), maximum(x, 0)[1], minimum(9, x)[1], clamp(x, 0, 1)[1]})
    CHECK(equal(y, kNan));
  CHECK(equal(stack({argmax(x), argmin(x), topk(x, 1).indices[0]}), {1, 1, 1}));
  CHECK_FALSE(allclose(x, x));
  CHECK(allclose(x, x + 1e-6, {.equal_nan = true}));
  CHECK_FALSE(allclose(make({1.}), make({kInf})));
}

TEST_CASE("elementary functions are right at the ends of their range") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const bool single = dtype == DType::f32;
    const double huge = single ? 3e38 : 1.7e308, tiny = single ? 1e-40 : 1e-310, top = single ? 88.5 : 709.5;
    const Tensor x =
        make({0., tiny, -tiny, 1e-9, -1., 1., -80., top, -top, 1e5, 1e20, huge, -huge, kInf, -kInf, kNan}, dtype);
    const auto check = [&](const char* name, const Tensor& actual, double (*f)(double), double f64_error = 2e-15) {
      INFO(std::string(name), " in ", dtype);
      std::vector<double> expected = x.to_vector<double>();
      for (double& value : expected) value = f(value);
      CHECK(close(actual, from_data(expected, x.shape()).to(dtype), single ? 1e-6 : f64_error,
                  single ? 1.2e-38 : 2.3e-308));
    };
    check("exp", exp(x), std::exp);
    check("expm1", expm1(x), std::expm1);
    check("log", log(x), std::log);
    check("log1p", log1p(x), std::log1p);
    check("sqrt", sqrt(x), std::sqrt);
    check("floor", floor(x), std::floor);
    check("sin", sin(x), std::sin);
    check("cos", cos(x), std::cos);
    check("tanh", tanh(x), std::tanh);
    check("erf", erf(x), std::erf, 1e-14);  // What xsimd's polynomial is good for.
    check("pow", pow(x, 0), [](double) { return 1.0; });
    check("pow", pow(x, -3), [](double v) { return std::pow(v, -3); });
  }
  CHECK(close(norm(make({3e30, 4e30})), 5e30));
}

TEST_CASE("ops name what is wrong with their arguments") {
  const Tensor x = zeros({2, 3}, here());
  CHECK_ERROR(x + zeros({2}, here()), "add: shapes (2, 3) and (2) do not broadcast");
  CHECK_ERROR(x + Tensor(), "absent");
  CHECK_ERROR(x.sum(2), "sum: axis 2 is out of range for shape (2, 3)");
  CHECK_ERROR(x.sum({0, -2}), "twice");
  CHECK_ERROR(x.slice(0, 0, 0).max(0), "no entries");
  CHECK_ERROR(x.reshape({4, -1}), "do not fit");
  CHECK_ERROR(x.permute({0, 0}), "twice");
  CHECK_ERROR(x.expand({2, 6}), "size 1");
  CHECK_ERROR(x.slice(0, 0, 1, 0), "step");
  CHECK_ERROR(x.split({1, 1}, 1), "add up to 3");
  CHECK_ERROR(x.pad({-2, -2}), "crop");
  CHECK_ERROR(x[2], "index 2 is out of range");
  CHECK_ERROR(matmul(x, x), "matmul: shapes (2, 3) and (2, 3)");
  CHECK_ERROR(cat({x, x.transpose(0, 1)}), "tensor 1 has (3, 2)");
  CHECK_ERROR(stack({}), "empty");
  CHECK_ERROR(topk(x, 4), "k must be from 0 to 3");
  CHECK_ERROR(index_select(x, 1, make({0, 3})), "index_select: index 3 at position 1");
  CHECK_ERROR(gather(x, 1, make({{-1}})), "gather: index -1 at position 0");
  CHECK_ERROR(gather(x, 1, make({{0.}})), "integers");
  CHECK_ERROR(one_hot(make({5}), 5), "one_hot: index 5");
}

TEST_CASE("keepdim, and reductions of nothing") {
  const Tensor x = ones({2, 0, 3}, here());
  CHECK(x.sum({0, 2}, true).shape() == Shape{1, 0, 1});
  CHECK(equal(stack({x.sum(), x.prod(), x.mean(), x.norm(), x.logsumexp()}), {0, 1, kNan, 0, -kInf}));
  CHECK(equal(make({{1., 5.}, {7., 3.}}).argmax(0, true), {{1, 0}}));
  CHECK(equal(make({1., 3.}).var({}, false, {.correction = 0}), 1));
  CHECK(equal(make({2, 7, 7, 1}).topk(3).indices, {1, 2, 0}));
  CHECK(equal(topk(floor(arange(200, here()) / 100), 20).indices, arange(100, 120)));
}

std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST_CASE("printing") {
  CHECK(printed(tensor({{1.5, -2.}, {kInf, 40.}})) == "{{ 1.5000, -2.0000},\n {    inf, 40.0000}}\nf32 (2, 2)");
  CHECK(printed(tensor({1., 2.}, {.requires_grad = true})) == "{1., 2.} f32 (2) requires grad");
  CHECK(printed(tensor(2.5e-7)) == "2.5000e-07");
  CHECK(printed(tensor({true, false})) == "{ true, false} boolean (2)");
  CHECK(printed(arange(2000)) == "{   0,    1,    2, ..., 1997, 1998, 1999} i64 (2000)");
  CHECK(printed(zeros({0, 3})) == "{}\nf32 (0, 3)");
  CHECK(printed(Tensor()) == "absent");
}

}  // namespace
}  // namespace test
