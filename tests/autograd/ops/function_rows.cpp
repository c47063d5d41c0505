// The op table's rows for further functions, rearrangements, sorting, products and linear algebra.

#include <algorithm>

#include "../../support/reference.hpp"

namespace test {
namespace {

using Args = const Tensors&;

Row unary(const std::string& name, Tensor (Tensor::*ours)() const, X (*theirs)(const X&), double low = -2,
          double high = 2) {
  return {name, [=](int64_t n) { return Inputs{{{2, n}, low, high}}; }, [=](Args x) { return (x[0].*ours)(); },
          [=](Args x) { return from_x(theirs(to_x(x[0]))); }};
}

Inputs broadcast_pair(int64_t n) { return {{{2, n}}, {{n}}}; }
Inputs block(int64_t n) { return {{{2, n, 3}}}; }

const bool added_functions = add_rows({
    unary(
        "tan", &Tensor::tan, [](const X& x) -> X { return xt::tan(x); }, -1.3, 1.3),
    unary(
        "asin", &Tensor::asin, [](const X& x) -> X { return xt::asin(x); }, -0.95, 0.95),
    unary(
        "acos", &Tensor::acos, [](const X& x) -> X { return xt::acos(x); }, -0.95, 0.95),
    unary("atan", &Tensor::atan, [](const X& x) -> X { return xt::atan(x); }),
    unary("sinh", &Tensor::sinh, [](const X& x) -> X { return xt::sinh(x); }),
    unary("cosh", &Tensor::cosh, [](const X& x) -> X { return xt::cosh(x); }),
    unary(
        "log2", &Tensor::log2, [](const X& x) -> X { return xt::log2(x); }, 0.25, 3),
    unary(
        "log10", &Tensor::log10, [](const X& x) -> X { return xt::log10(x); }, 0.25, 3),
    unary(
        "lgamma", &Tensor::lgamma, [](const X& x) -> X { return xt::lgamma(x); }, 0.25, 15),
    unary(
        "lgamma of negative numbers", &Tensor::lgamma, [](const X& x) -> X { return xt::lgamma(x); }, -1.9, -1.1),
    unary("sign", &Tensor::sign, [](const X& x) -> X { return xt::sign(x); }),
    unary("round", &Tensor::round, [](const X& x) -> X { return xt::nearbyint(x); }),
    unary("ceil", &Tensor::ceil, [](const X& x) -> X { return xt::ceil(x); }),
    {"atan2", broadcast_pair, [](Args x) { return atan2(x[0], x[1]); },
     [](Args x) { return from_x(xt::atan2(to_x(x[0]), to_x(x[1]))); }},
    {"logaddexp", broadcast_pair, [](Args x) { return logaddexp(x[0], x[1]); },
     by_xtensor([](Xs v) { return xt::log(xt::exp(v[0]) + xt::exp(v[1])); })},
    {"remainder", [](int64_t n) { return Inputs{{{2, n}, -5, 5}, positive({n})}; }, [](Args x) { return x[0] % x[1]; },
     by_xtensor([](Xs v) { return v[0] - v[1] * xt::floor(v[0] / v[1]); })},
    {"lerp", [](int64_t n) { return Inputs{{{2, n}}, {{2, 1}}, {{n}}}; }, [](Args x) { return lerp(x[0], x[1], x[2]); },
     by_xtensor([](Xs v) { return (1 - v[2]) * v[0] + v[2] * v[1]; })},
    {"nan_to_num", [](int64_t n) { return Inputs{{{2, n}}, mask({n})}; },
     [](Args x) { return nan_to_num(where(x[1], x[0], kNan), {.nan = 3}); },
     by_xtensor([](Xs v) { return xt::where(v[1] > 0, v[0], 3.0); })},
});

/// Empty shapes are checked without xtensor, in edge_cases.cpp.
const std::vector<int64_t> kNotEmpty = {1, 2, 3, 17};
const std::vector<int64_t> kSmall = {0, 1, 3, 17};

const bool added_rearrangements = add_rows({
    {"T", block, [](Args x) { return x[0].T(); }, [](Args x) { return from_x(xt::transpose(to_x(x[0]))); }, kNotEmpty},
    {"flip of one axis", block, [](Args x) { return flip(x[0], {1}); },
     [](Args x) { return from_x(xt::flip(to_x(x[0]), 1)); }, kNotEmpty},
    {"roll", block, [](Args x) { return roll(x[0], -4, 1); },
     [](Args x) { return from_x(xt::roll(to_x(x[0]), -4, 1)); }, kNotEmpty},
    {"repeat_interleave", block, [](Args x) { return repeat_interleave(x[0], 2, -2); },
     [](Args x) {
       const X source = to_x(x[0]);
       return from_x(xt::repeat(source, std::size_t{2}, 1));
     },
     kNotEmpty},
    {"tile", block, [](Args x) { return tile(x[0], {2, 1}); },
     by_xtensor([](Xs x) { return xt::concatenate(xt::xtuple(x[0], x[0]), 1); }), kSmall},
    {"unbind", block, [](Args x) { return stack(unbind(x[0], -1)); },
     [](Args x) { return from_x(xt::transpose(to_x(x[0]), Index{2, 0, 1})); }, kNotEmpty},
    {"diagonal", block, [](Args x) { return diagonal(x[0], 1, 1, 2); },
     [](Args x) { return from_x(xt::diagonal(to_x(x[0]), 1, 1, 2)); }, kNotEmpty},
    {"diag", [](int64_t n) { return Inputs{{{n}}}; }, [](Args x) { return diag(x[0], 1); },
     [](Args x) { return from_x(xt::diag(to_x(x[0]), 1)); }, kNotEmpty},
    {"trace", [](int64_t n) { return Inputs{{{n, 4}}}; }, [](Args x) { return trace(x[0]); },
     [](Args x) { return from_x(X(xt::sum(X(xt::diagonal(to_x(x[0]))))())); }, kNotEmpty},
    {"diff",
     block,
     [](Args x) { return diff(x[0], 2, 1); },
     [](Args x) { return from_x(xt::diff(to_x(x[0]), 2, 1)); },
     {3, 4, 17}},
    {"meshgrid", [](int64_t n) { return Inputs{{{n}}, {{2}}}; }, [](Args x) { return stack(meshgrid(x)); },
     [](Args x) {
       return from_x(generate({2, to_x(x[0]).size(), 2}, [&](Index i) { return to_x(x[i[0]])(i[1 + i[0]]); }));
     },
     kSmall},
    {"sort", block, [](Args x) { return sort(x[0], 1).values; }, by_xtensor([](Xs x) { return xt::sort(x[0], 1); }),
     kSmall},
    {"cumprod", [](int64_t n) { return Inputs{{{2, n, 3}, -1.5, 1.5}}; }, [](Args x) { return cumprod(x[0], 1); },
     by_xtensor([](Xs x) { return xt::cumprod(x[0], 1); }), kSmall},
    {"scatter", [](int64_t n) { return Inputs{{{4, 3}}, indices({n, 2}, 4), {{n, 2}}}; },
     [](Args x) { return scatter(x[0], 0, x[1], x[2]); },
     [](Args x) {
       X table = to_x(x[0]);
       const X index = to_x(x[1]), source = to_x(x[2]);
       for (std::size_t i = 0; i < index.size(); ++i)
         table(static_cast<std::size_t>(index.data()[i]), i % 2) = source.data()[i];
       return from_x(table);
     },
     kSmall},
});

const bool added_products = add_rows({
    {"dot", [](int64_t n) { return Inputs{{{n}}, {{n}}}; }, [](Args x) { return dot(x[0], x[1]); },
     [](Args x) { return (x[0] * x[1]).sum(); }, kSmall},
    {"outer", [](int64_t n) { return Inputs{{{n}}, {{3}}}; }, [](Args x) { return outer(x[0], x[1]); },
     [](Args x) { return x[0].unsqueeze(1) * x[1]; }, kSmall},
    {"cross", [](int64_t n) { return Inputs{{{n, 3}}, {{3}}}; }, [](Args x) { return cross(x[0], x[1]); },
     [](Args x) {
       const X a = to_x(x[0]), b = to_x(x[1]);
       return from_x(generate({a.shape(0), 3}, [&](Index i) {
         const std::size_t j = (i[1] + 1) % 3, k = (i[1] + 2) % 3;
         return a(i[0], j) * b(k) - a(i[0], k) * b(j);
       }));
     },
     kSmall},
    {"cross, of equal shapes", [](int64_t n) { return Inputs{{{n, 3}}, {{n, 3}}}; },
     [](Args x) { return cross(x[0], x[1]); },
     [](Args x) { return roll(x[0], -1, 1) * roll(x[1], 1, 1) - roll(x[0], 1, 1) * roll(x[1], -1, 1); }, kSmall},
    {"einsum", [](int64_t n) { return Inputs{{{2, 3, n}}, {{n, n}}, {{2, n}}}; },
     [](Args x) { return einsum("...ij,jj,kj->...ki", x); },
     [](Args x) { return matmul(x[2] * (x[1] * eye(x[1].size(0))).sum(0), transpose(x[0], 1, 2)); }, kSmall},
});

Tensor turned(const Tensor& x) { return transpose(x, -1, -2); }

/// Small entries beside a large diagonal, so that f32 loses few digits.
Tensor conditioned(const Tensor& a) {
  const Tensor rows = arange(a.size(-2)).unsqueeze(1);
  return a / (a.size(-1) + a.size(-2)) + 2 * (rows == arange(a.size(-1)));
}

/// Linear algebra runs only on the CPU. `ours` and `theirs` get the first input conditioned, and the last as it is.
using OfSystem = Tensor (*)(const Tensor& a, const Tensor& b);
Row on_cpu(const std::string& name, const std::function<Inputs(int64_t)>& inputs, OfSystem ours, OfSystem theirs) {
  return {
      name,
      inputs,
      [=](Args x) { return ours(conditioned(x[0].to(Device::cpu())), x.back().to(Device::cpu())).to(x[0].device()); },
      [=](Args x) { return theirs(conditioned(x[0]), x.back()); },
      {1, 2, 3, 5}};
}

/// Newton's iteration, which needs only products.
Tensor pseudo_inverse(const Tensor& a) {
  Tensor x = turned(a) / 16;
  for (int step = 0; step < 14; ++step) x = 2 * x - matmul(x, matmul(a, x));
  return x;
}

/// By expansion along the first row.
Tensor expanded_det(const Tensor& a) {
  if (a.size(-1) == 1) return a.sum({-2, -1});
  const Tensor below = a.slice(-2, 1, INT64_MAX);
  Tensor total = zeros({}, {a.dtype()});
  for (int64_t j = 0; j < a.size(-1); ++j) {
    const Tensor minor = cat({below.slice(-1, 0, j), below.slice(-1, j + 1, INT64_MAX)}, -1);
    total = total + (j % 2 == 0 ? 1 : -1) * a(ellipsis(), 0, j) * expanded_det(minor);
  }
  return total;
}

Inputs squares(int64_t n) { return {{{2, n, n}}}; }
Inputs systems(int64_t n) { return {{{2, n, n}}, {{2, n, 2}}}; }

using M = const Tensor&;

Tensor by_inverse(M a, M b) { return matmul(pseudo_inverse(a), b); }

/// The factors are unique once r's diagonal is positive.
Tensor both_factors(M a, M /*b*/) {
  const auto [q, r] = linalg::qr(a);
  return cat({q, turned(r)}, -2) * sign(diagonal(r, 0, -2, -1)).unsqueeze(-2);
}

Tensor gram_schmidt(M a, M /*b*/) {
  Tensors columns;
  for (int64_t j = 0; j < std::min(a.size(-2), a.size(-1)); ++j) {
    Tensor column = a(ellipsis(), j);
    for (const Tensor& earlier : columns) column = column - earlier * sum(earlier * column, -1, true);
    columns.push_back(column / sqrt(sum(square(column), -1, true)));
  }
  const Tensor q = stack(columns, -1);
  return cat({q, matmul(turned(a), q)}, -2);
}

const bool added_linear_algebra = add_rows({
    on_cpu("solve", systems, linalg::solve, by_inverse),
    on_cpu(
        "solve with one matrix", [](int64_t n) { return Inputs{{{n, n}}, {{2, n, 3}}}; }, linalg::solve, by_inverse),
    on_cpu(
        "solve_triangular", systems, [](M a, M b) { return linalg::solve_triangular(a, b); },
        [](M a, M b) { return by_inverse(tril(a), b); }),
    on_cpu(
        "solve_triangular, upper", systems, [](M a, M b) { return linalg::solve_triangular(a, b, {.upper = true}); },
        [](M a, M b) { return by_inverse(triu(a), b); }),
    on_cpu(
        "lstsq, tall", [](int64_t n) { return Inputs{{{n + 2, n}}, {{n + 2}}}; }, linalg::lstsq, by_inverse),
    on_cpu(
        "lstsq, wide", [](int64_t n) { return Inputs{{{2, n, n + 2}}, {{n}}}; }, linalg::lstsq, by_inverse),
    on_cpu(
        "inverse", squares, [](M a, M) { return linalg::inverse(a); }, [](M a, M) { return pseudo_inverse(a); }),
    on_cpu(
        "cholesky", squares,
        [](M a, M) { return linalg::cholesky(tril(matmul(tril(a), turned(tril(a)))) + triu(a, 1)); },
        [](M a, M) { return tril(a); }),
    on_cpu(
        "det", squares, [](M a, M) { return linalg::det(a); }, [](M a, M) { return expanded_det(a); }),
    on_cpu(
        "slogdet", squares, [](M a, M) { return linalg::slogdet(-a).log_abs; },
        [](M a, M) { return log(expanded_det(a)); }),
    on_cpu(
        "qr, tall", [](int64_t n) { return Inputs{{{2, n + 1, n}}}; }, both_factors, gram_schmidt),
    on_cpu(
        "qr, wide", [](int64_t n) { return Inputs{{{2, n, n + 2}}}; }, both_factors, gram_schmidt),
});

}  // namespace
}  // namespace test
