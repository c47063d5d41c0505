// What the op table's small random inputs never reach: extreme values, singular matrices, empty shapes and errors.

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "../../support/checks.hpp"

namespace test {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;

/// Both signs of `steps` numbers in each of some powers of two, from the subnormals to the largest, and special ones.
template <class T>
std::vector<T> whole_range(int powers, int steps) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> sizes{0, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  sizes.insert(sizes.end(), {0.5, 1, 1.5, 2, 2.5, 3});
  const auto add = [&](int exponent) {
    for (int i = 0; i < steps; ++i) sizes.push_back(std::ldexp(static_cast<T>(1 + (i + 0.37) / steps), exponent));
  };
  const int lowest = Limits::min_exponent - Limits::digits;
  for (int i = 0; i <= powers; ++i) add(lowest + (Limits::max_exponent - 1 - lowest) * i / powers);
  for (int exponent = -4; exponent < 10; ++exponent) add(exponent);
  std::vector<T> values = sizes;
  for (const T size : sizes) values.push_back(-size);
  return values;
}

/// Whether each result is within `ulps` of `exact(a, b)`, or of `least` where that is larger.
template <class T>
Finding within(const Tensor& result, const std::vector<T>& a, const std::vector<T>& b,
               const std::function<long double(long double, long double)>& exact, double ulps, double least = 0) {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> actual = result.to_vector<T>();
  std::ostringstream problem;
  problem.precision(Limits::max_digits10);
  for (std::size_t i = 0, wrong = 0; i < a.size() && wrong < 4; ++i) {
    const auto expected = static_cast<T>(exact(a[i], b[i]));
    if (std::isnan(expected) ? std::isnan(actual[i]) : actual[i] == expected) continue;
    const T size = std::max({std::abs(expected), Limits::min(), static_cast<T>(least)});
    if (std::isfinite(expected) &&
        std::abs(actual[i] - expected) <= ulps * std::ldexp(Limits::epsilon(), std::ilogb(size)))
      continue;
    problem << "at (" << a[i] << ", " << b[i] << ") " << actual[i] << " is not " << expected << "; ";
    ++wrong;
  }
  return {problem.str()};
}

TEST_CASE_TEMPLATE("functions of one number agree with the C library over the whole range", T, float, double) {
  const std::vector<T> x = emulated() ? whole_range<T>(20, 2) : whole_range<T>(140, 16);
  const auto check = [&](const std::string& name, Tensor (Tensor::*ours)() const, long double (*exact)(long double),
                         double ulps) {
    INFO(name);
    CHECK(within((tensor(x, here()).*ours)(), x, x, [&](long double a, long double) { return exact(a); }, ulps));
  };
  check("tan", &Tensor::tan, tanl, 4);
  check("asin", &Tensor::asin, asinl, 4);
  check("acos", &Tensor::acos, acosl, 4);
  check("atan", &Tensor::atan, atanl, 4);
  check("sinh", &Tensor::sinh, sinhl, 4);
  check("cosh", &Tensor::cosh, coshl, 4);
  check("log2", &Tensor::log2, log2l, 2);
  check("log10", &Tensor::log10, log10l, 2);
  check("round", &Tensor::round, nearbyintl, 0);
  check("ceil", &Tensor::ceil, ceill, 0);
  check("sign", &Tensor::sign, [](long double a) { return a == 0 || std::isnan(a) ? a : std::copysign(1.0L, a); }, 0);
  // Near its zeros the error is absolute. CUDA promises no more than that between -11 and -2, where they crowd.
  const auto exact = [](long double a, long double) { return std::lgamma(a); };
  std::vector<T> crowded, others;
  for (const T value : x) (value > -11 && value < -2 ? crowded : others).push_back(value);
  CHECK(within(lgamma(tensor(others, here())), others, others, exact, 6, 1));
  CHECK(within(lgamma(tensor(crowded, here())), crowded, crowded, exact, 6, 16));
}

TEST_CASE_TEMPLATE("functions of two numbers agree with the C library over the whole range", T, float, double) {
  const std::vector<T> values = whole_range<T>(emulated() ? 2 : 24, 1);
  std::vector<T> a, b;
  for (const T value : values) {
    a.insert(a.end(), values.size(), value);
    b.insert(b.end(), values.begin(), values.end());
  }
  const Tensor x = tensor(a, here()), y = tensor(b, here());
  CHECK(within(atan2(x, y), a, b, atan2l, 4));
  const auto floored = [](long double p, long double q) {
    const auto r = static_cast<T>(std::fmod(p, q));
    return r != 0 && (r < 0) != (q < 0) ? r + static_cast<T>(q) : r;
  };
  CHECK(within(x % y, a, b, floored, 0));
  const auto log_of_sum = [](long double p, long double q) {
    return p == q ? p + std::log(2.0L) : std::max(p, q) + std::log1p(std::exp(-std::abs(p - q)));
  };
  CHECK(within(logaddexp(x, y), a, b, log_of_sum, 4, 1));
}

TEST_CASE("log2 and log10 hit exact powers") {
  // CUDA documents an error of 1 ulp for these, with no exception for exact powers.
  const double ulp = device().is_cuda() ? 0x1p-52 : 0, float_ulp = device().is_cuda() ? 0x1p-23 : 0;
  CHECK(close(log2(make({0x1p-149, 0.125, 1.0, 8.0, 0x1p100})), {-149, -3, 0, 3, 100}, float_ulp));
  CHECK(close(log2(make({0x1p-1074, 8.0, 0x1p1000}, DType::f64)), {-1074, 3, 1000}, ulp));
  CHECK(close(log10(make({1, 10, 100}, DType::f64)), {0, 1, 2}, ulp));
}

TEST_CASE("integers stay exact in remainder, sign, round and ceil") {
  CHECK(equal(make({7, -7, 7, -7, 6}) % make({3, 3, -3, -3, -3}), {1, 2, -2, -1, 0}));
  CHECK((make({INT64_MIN}) % -1).item<int64_t>() == 0);
  CHECK((make({INT64_MAX}) % 10).item<int64_t>() == 7);
  CHECK_ERROR(make({1, 2}) % make({1, 0}), "divided by 0");
  CHECK_ERROR(make({1, 2}) % 0, "divided by 0");
  CHECK(equal(sign(make({-5, 0, 9})), {-1, 0, 1}));
  CHECK(ceil(round(make({INT64_MAX}))).item<int64_t>() == INT64_MAX);
}

TEST_CASE("isinf and nan_to_num find what is not finite") {
  const Tensor x = leaf({kNan, kInf, -kInf, 2.0});
  constexpr double kLargest = std::numeric_limits<float>::max();
  CHECK(equal(isinf(x), {false, true, true, false}));
  CHECK(equal(isinf(make({INT64_MAX})), {false}));
  CHECK(equal(nan_to_num(x), {0.0, kLargest, -kLargest, 2.0}));
  const Tensor y = nan_to_num(x, {.nan = 1, .posinf = 5, .neginf = -6});
  CHECK(equal(y, {1, 5, -6, 2}));
  CHECK(equal(grad(y.sum(), {x})[0], {0, 0, 0, 1}));
}

TEST_CASE("atan2, logaddexp and lerp hold at the ends of their ranges") {
  const Tensor y = leaf({0.0, 3e30, 3e-30}), x = leaf({0.0, 4e30, 4e-30});
  const Tensors slopes = grad(atan2(y, x).sum(), {y, x});
  CHECK(close(slopes[0], {0.0, 0.16e-30, 0.16e30}));
  CHECK(close(slopes[1], {0.0, -0.12e-30, -0.12e30}));
  const Tensor a = leaf({-kInf, -kInf, 1000.0, 1000.0});
  CHECK(equal(grad(logaddexp(a, make({-kInf, 0.0, 1000.0, 0.0})).sum(), {a})[0], {0.5, 0.0, 0.5, 1.0}));
  CHECK(equal(lerp(make({1e20, 1e20}), make({1.0, 1.0}), make({0.0, 1.0})), make({1e20, 1.0})));
}

TEST_CASE("the gradient of prod is exact on long lines, in either layout, with a zero or an extreme anywhere") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor place = arange(45, here()).unsqueeze(1), ordinary = pow(-2, place.to(dtype) % 3 - 1).expand({45, 2});
    for (const int64_t at : {0, 7, 20, 44}) {
      for (const double odd : {3.0, 0.0, 0x1p-124}) {
        const Tensor values = where(place == at, odd * ordinary, ordinary);
        const Tensor expected = where(place == at, 1, odd * ones_like(ordinary)) / ordinary;
        for (const Tensor& x : {values.clone(), values.transpose(0, 1).contiguous().transpose(0, 1)}) {
          x.set_requires_grad();
          CHECK(equal(grad(prod(x, 0).sum(), x), expected));
        }
      }
    }
  }
}

TEST_CASE("cumprod has the right gradient at zeros") {
  const Tensor x = leaf({{2, 0, 3, 4}, {0, 2, 0, 3}, {2, 3, 4, 0}});
  CHECK(equal(cumprod(x, 1), {{2, 0, 0, 0}, {0, 0, 0, 0}, {2, 6, 24, 0}}));
  CHECK(equal(grad(cumprod(x, 1).sum(), {x})[0], {{1, 32, 0, 0}, {3, 0, 0, 0}, {16, 10, 6, 24}}));
  CHECK(equal(hessian([](const Tensor& v) { return cumprod(v, 0).sum(); }, make({0.0, 2.0, 0.0})),
              {{0, 1, 2}, {1, 0, 0}, {2, 0, 0}}));
}

TEST_CASE("the gradient of cumprod is the same as a recurrence and in ops, and survives extreme products") {
  manual_seed(0);
  for (const Shape& shape : {Shape{3, 50, 1}, Shape{2, 9, 257}, Shape{40, 30, 20}}) {
    const Tensor x = randn(shape, here(DType::f64, true)), weights = randn(shape, here(DType::f64));
    const Tensor loss = (cumprod(x * (abs(x) > 0.1), 1) * weights).sum();
    const Tensor in_ops = grad(loss, x, {.create_graph = true});
    CHECK(close(grad(loss, x), in_ops, 1e-10, 1e-12));
  }
  // The second product underflows in f32, so dividing it by its factors would give 0.
  const Tensor x = make({1e-30, 1e-30, 2.0}).to(DType::f32).set_requires_grad(true);
  CHECK(close(grad(cumprod(x, 0).sum(), x)[1], 3e-30, 1e-6, 0));
  const Tensor y = leaf({2.0, 0.0, kInf});
  CHECK(equal(grad(cumprod(y, 0)[0], y), {1, 0, 0}));
}

TEST_CASE("the gradient of prod does not depend on the input's order of memory") {
  manual_seed(0);
  for (const Shape& shape : {Shape{40, 3, 2}, Shape{2, 9, 20}}) {
    const Tensor x = (rand(shape, here(DType::f64)) + 0.5).set_requires_grad(true);
    for (const Axes& order : {Axes{0, 1, 2}, Axes{2, 0, 1}, Axes{1, 2, 0}}) {
      for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2}, Axes{0, 2}}) {
        const Tensor input = x.permute(order), products = prod(input, axes, true);
        CHECK(close(grad(products.sum(), input), products / input, 1e-12));
      }
    }
  }
}

TEST_CASE("flip reverses each axis in any layout, also where threads part within a line") {
  const Threads three(3);
  for (const Shape& shape : {Shape{3, 4, 5}, emulated() ? Shape{2, 1, 70} : Shape{7, 101, 431}}) {
    for (const DType dtype : {DType::u8, DType::f32, DType::i64}) {
      const Tensor dense = randint(200, shape, here(dtype));
      for (const Tensor& x : {dense, dense.permute({2, 0, 1}), dense.slice(2, 0, shape[2], 2)}) {
        for (int axis = 0; axis < 3; ++axis)
          CHECK(equal(flip(x, axis), index_select(x, axis, arange(x.size(axis) - 1, -1, -1, here(DType::i64)))));
      }
    }
  }
}

TEST_CASE("nonzero lists the indices in row-major order") {
  manual_seed(0);
  for (const Shape& shape : {Shape{50}, Shape{7, 9}, Shape{3, 49, 1, 5}}) {
    const Tensor mask = rand(shape, here()) < 0.5, indices = nonzero(mask);
    Tensor places = zeros({indices.size(0)}, here(DType::i64));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Tensor own = indices(all(), axis);
      CHECK(((own >= 0) & (own < shape[axis])).all().item<bool>());
      places = places * shape[axis] + own;
    }
    CHECK(equal(places, Tensor(arange(mask.numel(), here(DType::i64)).reshape(shape)(mask))));
  }
}

TEST_CASE("long rows sort as a stable sort does, and are searched as a count does, in every dtype") {
  manual_seed(0);
  for (const int64_t length : {40, 41, 300}) {
    const Tensor steps = randint(9, {length}).to(DType::f64) - 4, normal = randn({length}, {DType::f64});
    const Tensor special = tensor({kNan, -kNan, kInf, -kInf, 0., -0., 1e-40, -1e-40, 1.}, {DType::f64});
    const Tensor extreme = index_select(special, 0, randint(9, {length}));
    // The second and the third row have values that differ only in their lowest bits.
    for (const Tensor& row : {normal, round(normal) + 1e-14 * steps, steps.to(DType::i64), normal.to(DType::f32),
                              extreme, extreme.to(DType::f32), (steps * 1e8).to(DType::i32),
                              (steps * 20 + 100).to(DType::u8), steps > 0, zeros({length})}) {
      const std::vector<double> values = row.to_vector<double>();
      const auto less = [](double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
      const Tensor x = row.to(device());
      for (const bool reversed : {false, true}) {
        std::vector<int64_t> order = arange(length).to_vector<int64_t>(), places;
        std::ranges::stable_sort(
            order, [&](double a, double b) { return reversed ? less(b, a) : less(a, b); },
            [&](int64_t i) { return values[i]; });
        CHECK(equal(argsort(x, 0, reversed), tensor(order)));
        places.reserve(length);
        for (const double v : values)
          places.push_back(
              std::ranges::count_if(values, [&](double e) { return reversed ? !less(v, e) : less(e, v); }));
        CHECK(equal(searchsorted(sort(x).values, x, {.right = reversed}), tensor(places)));
      }
    }
  }
}

TEST_CASE("searchsorted keeps each value to its own row") {
  const Tensor starts = 10 * arange(7, here()).unsqueeze(1), rows = starts + arange(4, here());
  CHECK(equal(searchsorted(rows, starts + 2), full({7, 1}, 2)));
  CHECK(equal(searchsorted(rows, starts + arange(5, here())), arange(5).expand({7, 5})));
}

TEST_CASE("cross is the same in every layout, and exactly 0 for a vector and itself") {
  manual_seed(0);
  const int64_t count = emulated() ? 21 : 33000;
  const Tensor a = randn({count, 3}, here()), b = randn({count, 3}, here());
  CHECK(equal(cross(a, b), cross(a.T().contiguous(), b.T().contiguous(), 0).T()));
  CHECK(equal(cross(a, a), zeros({count, 3})));
  CHECK(equal(cross(make({1, 2, 3}), make({4, 5, 7})), {-1, 5, -3}));
  CHECK(equal(cross(make({{1., 0., 0.}, {kNan, kInf, kNan}}), make({{0., 1., 0.}, {1., 1., 1.}}))[0], {0., 0., 1.}));
  CHECK_ERROR(cross(a > 0, b > 0), "booleans");
}

TEST_CASE("sorting puts NaN last and keeps equals in order") {
  const Tensor x = make({2.0, kNan, -kInf, 2.0, 1.0});
  CHECK(equal(argsort(x), {2, 4, 0, 3, 1}));
  CHECK(equal(argsort(x, 0, true), {1, 0, 3, 4, 2}));
  CHECK(equal(searchsorted(sort(x).values, x), {2, 4, 0, 2, 1}));
  CHECK(equal(searchsorted(sort(x).values, x, {.right = true}), {4, 5, 1, 4, 2}));
  CHECK(searchsorted(make({1, 2, 3}), 2.5).item<int64_t>() == 2);
  CHECK_ERROR(searchsorted(zeros({2, 3}, here()), zeros({3, 1}, here())), "leading axes");
}

TEST_CASE("of repeated indices in scatter the last wins") {
  const Tensor x = leaf({1, 2, 3}), source = leaf({4, 5, 6}), y = scatter(x, 0, make({2, 0, 2}), source);
  CHECK(equal(y, {5, 2, 6}));
  CHECK(equal(stack(grad(y.sum(), {x, source})), {{0, 1, 0}, {0, 1, 1}}));
  CHECK(equal(scatter(x, 0, make({1}), 9), {1, 9, 3}));
  CHECK_ERROR(scatter(x, 0, make({3}), 9), "scatter");
}

TEST_CASE("det has a gradient at a singular matrix") {
  const Tensor a = tensor({{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}, {{2, 0, 0}, {0, 3, 0}, {0, 0, 4}}},
                          {.dtype = DType::f64, .requires_grad = true});
  CHECK(equal(linalg::det(a), {0, 24}));
  CHECK(close(grad(linalg::det(a).sum(), {a})[0],
              {{{-3, 6, -3}, {6, -12, 6}, {-3, 6, -3}}, {{12, 0, 0}, {0, 8, 0}, {0, 0, 6}}}, 1e-13));
  CHECK(equal(linalg::slogdet(a).sign, {0, 1}));
  CHECK(close(linalg::slogdet(a).log_abs, {-kInf, std::log(24.0)}));
  const Unary det = linalg::det;
  CHECK(equal(jacobian(det, zeros({1, 1})), ones({1, 1})));
  CHECK(equal(hessian(det, zeros({2, 2})).reshape({4, 4}), {{0, 0, 0, 1}, {0, 0, -1, 0}, {0, -1, 0, 0}, {1, 0, 0, 0}}));
}

TEST_CASE("linear algebra does not overflow on the way") {
  CHECK(close(linalg::det(diag(tensor({1e30, 1e30, 1e-30, 1e-30}))), 1));
  CHECK(close(linalg::slogdet(eye(3) * 1e30).log_abs, 90 * std::log(10.0)));
  for (const double scale : {1e30, 1e-30}) {
    CHECK(close(linalg::qr(tensor({{3.0, 4.0}}).T() * scale).r.abs().sum(), 5 * scale));
    CHECK(close(linalg::lstsq(tensor({{3.0, 4.0}}).T() * scale, tensor({6.0, 8.0})), {2 / scale}));
  }
}

TEST_CASE("linear algebra names the matrix at fault") {
  Tensor a = tile(eye(2), {2, 3, 1, 1});
  a(1, 2) = ones({2, 2});
  CHECK_ERROR(linalg::solve(a, ones({2})), "solve: the matrix at batch entry (1, 2) is singular");
  CHECK_ERROR(linalg::inverse(a), "inverse: the matrix at batch entry (1, 2) is singular");
  CHECK_ERROR(linalg::cholesky(a), "(1, 2) is not positive definite");
  CHECK_ERROR(linalg::lstsq(a, ones({2})), "(1, 2) does not have full rank");
  CHECK_ERROR(linalg::cholesky(eye(2) * kNan), "the matrix is not positive definite");
  CHECK_ERROR(linalg::solve_triangular(1 - eye(2), ones({2})), "solve_triangular: the matrix is singular");
  CHECK_ERROR(linalg::det(ones({2, 3})), "square matrices");
  CHECK_ERROR(linalg::solve(eye(2), ones({3})), "with 2 rows");
  if (device().is_cuda()) CHECK_ERROR(linalg::det(eye(2, here())), "runs on the CPU");
}

TEST_CASE("a singular matrix is refused though rounding leaves it no pivot of 0, and a badly scaled one is not") {
  manual_seed(0);
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const int64_t n : {3, 10, 50, 80}) {
      for (int trial = 0; trial < 20; ++trial) {
        const Tensor scales = pow(2.0, randint(-30, 30, {n})).to(dtype), b = ones({n}, {dtype});
        const Tensor singular = matmul(randint(-9, 10, {n, n - 1}, {dtype}), randint(-9, 10, {n - 1, n}, {dtype}));
        CHECK_ERROR(linalg::solve(singular, b), "is singular");
        CHECK_ERROR(linalg::lstsq(singular * scales, b), "does not have full rank");
        CHECK(equal(linalg::det(singular * scales), 0));
        const Tensor regular = randn({n, n}, {dtype}) + n * 2 * eye(n), x = linalg::solve(regular, b);
        CHECK(close(linalg::solve(regular * scales, b) * scales, x, 1e-4, 1e-6));
        CHECK(close(linalg::lstsq(regular * scales, b) * scales, x, 1e-4, 1e-6));
      }
    }
  }
}

TEST_CASE("solves and determinants are right on both sides of the size where their method changes") {
  manual_seed(0);
  for (const int64_t n : {63, 64, 65, 66}) {
    const Tensor lower = tril(randn({n, n}, {DType::f64}) / n, -1) + 2 * eye(n), x = randn({n, 3}, {DType::f64});
    // Reversing the rows makes it pivot, and swaps n / 2 pairs of them.
    const Tensor a = flip(matmul(lower, lower.T()), 0);
    CHECK(close(linalg::solve(a, matmul(a, x)), x, 0, 1e-12));
    CHECK(close(linalg::det(a), std::pow(4., n) * (n / 2 % 2 == 0 ? 1 : -1), 1e-12));
    a[1] = a[0];
    CHECK(equal(linalg::det(a), 0));
    CHECK_ERROR(linalg::solve(a, x), "singular");
  }
}

TEST_CASE("small solves take any number of sides, and a triangular one reads only its triangle") {
  manual_seed(0);
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const int64_t n : {1, 2, 5, 8, 64, 65}) {
      for (const int64_t sides : {1, 4, 7, 193}) {
        const Tensor a = randn({2, n, n}, {dtype}) / n + 4 * eye(n), x = randn({2, n, sides}, {dtype});
        const Tensor ignored = triu(full({n, n}, kNan), 1);
        const double error = dtype == DType::f32 ? 1e-5 : 1e-13;
        CHECK(close(linalg::solve(flip(a, 1), matmul(flip(a, 1), x)), x, 0, error));
        CHECK(close(linalg::solve_triangular(a + ignored, matmul(tril(a), x)), x, 0, error));
        CHECK(close(linalg::solve_triangular(a + ignored.T(), matmul(triu(a), x), {.upper = true}), x, 0, error));
      }
    }
  }
}

TEST_CASE("qr gives an orthonormal q and a triangular r, whatever the shape and the rank") {
  manual_seed(0);
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Shape& shape : {Shape{3, 1, 1}, Shape{3, 7, 7}, Shape{3, 5, 14}, Shape{3, 1001, 6}, Shape{3, 70, 65}}) {
      const Tensor a = randn(shape, {dtype});
      a(1, all(), 0) = 0;
      a[2] = triu(a[2]);
      const auto [q, r] = linalg::qr(a);
      const double error = dtype == DType::f32 ? 1e-5 : 1e-13;
      CHECK(close(matmul(q, r), a, 0, 4 * error));
      CHECK(close(matmul(q.transpose(1, 2), q), tile(eye(r.size(1), {dtype}), {3, 1, 1}), 0, error));
      CHECK(equal(r, triu(r)));
    }
  }
  CHECK(close(linalg::qr(tensor({{1.8e38, 2.4e38}}).T()).r, {{-3e38}}));
  CHECK(isnan(linalg::qr(tensor({{1.0, kNan}}).T()).r).item<bool>());
}

TEST_CASE("products and rearrangements say what is wrong with their arguments") {
  const Tensor m = ones({2, 3}, here()), v = ones({2}, here());
  CHECK_ERROR(einsum("ij,jk->ik", {m}), "has 2 operands, but 1 were given");
  CHECK_ERROR(einsum("ij,jk->ik", {m, m}), "sizes that differ for axis 0 of operand 1");
  CHECK_ERROR(einsum("ii", {m}), "sizes that differ");
  CHECK_ERROR(einsum("ijk", {m}), "gives 'ijk' to an operand of shape (2, 3)");
  CHECK_ERROR(einsum("ij->k", {m}), "has 'k' in its result");
  CHECK_ERROR(einsum("ij->ii", {m}), "has 'i' in its result");
  for (const char* equation : {"i1", "i..", "......", "ij->i->j"}) CHECK_ERROR(einsum(equation, {m}), "only letters");
  CHECK_ERROR(dot(m, m), "two vectors");
  CHECK_ERROR(outer(m, v), "two vectors");
  CHECK_ERROR(cross(v, v), "size 3");
  CHECK_ERROR(diagonal(m, 0, 1, -1), "must differ");
  CHECK_ERROR(trace(v), "expected a matrix");
  CHECK_ERROR(diff(v, -1), "order from 0 up");
  CHECK_ERROR(meshgrid({m}), "expected vectors");
  CHECK_ERROR(tile(v, {-1}), "tile");
  CHECK_ERROR(repeat_interleave(v, -1, 0), "repeat_interleave");
}

TEST_CASE("empty shapes pass through products, rearrangements and linear algebra") {
  const Tensor none = zeros({0, 3}, here()), m = ones({2, 3}, here());
  CHECK(nonzero(none).shape() == Shape{0, 2});
  CHECK(nonzero(make(1)).shape() == Shape{1, 0});
  CHECK(unbind(none).empty());
  CHECK(roll(flip(none.T(), {1}), 1, 1).shape() == Shape{3, 0});
  CHECK(equal(trace(none), 0));
  CHECK(equal(diag(none.flatten(), 2), zeros({2, 2})));
  CHECK(tile(m, {0, 2}).shape() == Shape{0, 6});
  CHECK(repeat_interleave(m, 0, 1).shape() == Shape{2, 0});
  CHECK(diagonal(m, INT64_MIN).shape() == Shape{0});
  CHECK(diff(m, 5).shape() == Shape{2, 0});
  CHECK(equal(searchsorted(none.flatten(), m), zeros({2, 3})));
  CHECK(equal(einsum("ij,ik->jk", {none, none}), zeros({3, 3})));
  for (const Shape& shape : {Shape{0, 2, 2}, Shape{2, 0, 0}}) {
    const Tensor a = zeros(shape, {.requires_grad = true});
    CHECK(equal(linalg::det(a), ones({shape[0]})));
    CHECK(equal(linalg::slogdet(a).log_abs, zeros({shape[0]})));
    for (const Tensor& y : {linalg::inverse(a), linalg::cholesky(a), linalg::qr(a).q, linalg::lstsq(a, a)}) {
      CHECK(y.shape() == shape);
      CHECK(grad(y.sum(), {a})[0].shape() == shape);
    }
  }
  CHECK(equal(linalg::lstsq(zeros({0, 2}), zeros({0})), {0, 0}));
}

TEST_CASE("tensors are made from vectors, ranges and constant memory") {
  CHECK(tensor(std::vector<double>{0.1}).dtype() == DType::f64);
  CHECK(equal(tensor(std::vector<bool>{true, false}, here()), {true, false}));
  CHECK(tensor(std::vector<int32_t>{}).shape() == Shape{0});
  std::array<float, 4> values{1, 2, 3, 4};
  const Tensor copy = from_data(values, {2, 2}, here());
  Tensor view = from_blob(static_cast<const float*>(values.data()), {2, 2});
  values[0] = 5;
  CHECK(equal(copy, {{1, 2}, {3, 4}}));
  CHECK_ERROR(from_data(values, {3}), "from_data");
  CHECK_THROWS_AS(view += 1, Error);
  CHECK_THROWS_AS(view[0].copy_(zeros({2})), Error);
  CHECK(equal(std::move(view) + 1, {{6, 3}, {4, 5}}));
  CHECK(values == std::array<float, 4>{5, 2, 3, 4});
}

TEST_CASE("the default dtype is that of every float that nothing else decides") {
  set_default_dtype(DType::f64);
  const Tensors made{zeros({1}),        tensor({0.1}), randn({1}),      eye(1),         linspace(0, 1, 2),
                     arange(0, 1, 0.5), arange(2) / 3, arange(2) * 0.1, exp(arange(2)), arange(2).mean()};
  const Tensor narrow = ones({1}, {DType::f32}) * 0.1;
  set_default_dtype(DType::f32);
  for (const Tensor& x : made) CHECK(x.dtype() == DType::f64);
  CHECK(made[1].item() == 0.1);
  CHECK(narrow.dtype() == DType::f32);
  CHECK_ERROR(set_default_dtype(DType::i64), "set_default_dtype");
  CHECK(zeros({1}).dtype() == DType::f32);
}

TEST_CASE("materialize_grads gives zeros for what the outputs do not depend on") {
  const Tensor x = leaf({1, 2}), unused = leaf({3});
  const Tensors first = grad((3 * x).sum(), {x, unused}, {.create_graph = true, .materialize_grads = true});
  CHECK(equal(first[0], {3, 3}));
  CHECK(equal(first[1], {0}));
  CHECK(equal(grad(first[0].sum(), {x}, {.materialize_grads = true})[0], {0, 0}));
  CHECK_ERROR(grad(x.sum(), {unused}), "materialize_grads");
}

TEST_CASE("value_and_grad gives both, with history only on request") {
  const Unary cubes = [](const Tensor& x) { return pow(x, 3).sum(); };
  const Tensor x = leaf({1, 2});
  const auto [value, gradient] = value_and_grad(cubes, x);
  CHECK(equal(value, 9));
  CHECK(equal(gradient, {3, 12}));
  CHECK_FALSE(gradient.requires_grad());
  CHECK(equal(grad(value_and_grad(cubes, x, {.create_graph = true}).product.sum(), {x})[0], {6, 12}));
  CHECK_ERROR(value_and_grad([](const Tensor& v) { return 2 * v; }, x), "value_and_grad");
}

TEST_CASE("a Jacobian with many more outputs than inputs has the same layout") {
  const Tensor t = arange(12, here(DType::f32)).reshape({3, 4}), p = leaf({2, 3}), s = leaf(0.5);
  const auto f = [&](const Tensors& x) { return Tensors{x[0][0] * t + square(x[0][1]) * x[1], t}; };
  const auto blocks = jacobian(f, {p, s}, {.create_graph = true});
  CHECK(equal(blocks[0][0], stack({t, full_like(t, 3)}, -1)));
  CHECK(equal(blocks[0][1], full_like(t, 9)));
  CHECK(equal(blocks[1][0], zeros({3, 4, 2})));
  CHECK(equal(grad(blocks[0][1].sum(), {p})[0], {0, 72}));
  // An infinite slope stays in its own entry.
  const Unary roots = [](const Tensor& x) { return tile(sqrt(x), {5}); };
  CHECK(equal(jacobian(roots, make({0.0, 4.0})), tile(make({{kInf, 0.0}, {0.0, 0.25}}), {5, 1})));
}

}  // namespace
}  // namespace test
