// The op table's rows for elementwise ops, activations among them.

#include <cmath>
#include <numbers>

#include "../../support/reference.hpp"

namespace test {
namespace {

using In = const Tensors&;
using Of = const X&;

template <class Formula>
Row unary(const std::string& name, Function call, Formula f, double low = -2, double high = 2) {
  const auto inputs = [=](int64_t n) { return Inputs{{{3, n}, low, high}}; };
  return {name, inputs, std::move(call), by_xtensor([=](Xs x) { return f(x[0]); })};
}

Inputs same_shapes(int64_t n) { return {{{3, n}}, {{3, n}}}; }
Inputs broadcast_shapes(int64_t n) { return {{{2, 1, n}}, positive({3, 1})}; }
Inputs bias_shapes(int64_t n) { return {{{n, 5}}, positive({5})}; }
Inputs whole_pairs(int64_t n) { return {indices({3, n}, 3), indices({n}, 3)}; }

auto logistic(Of x) { return 1 / (1 + xt::exp(-x)); }

Row threaded(Row row) {
  row.large = 50001;
  return row;
}

Tensor written(const Tensor& x, const std::function<void(Tensor&)>& write) {
  Tensor copy = x.clone();
  write(copy);
  return copy;
}

const bool added_functions = add_rows({
    unary(
        "neg", [](In x) { return -x[0]; }, [](Of x) { return -x; }),
    unary(
        "abs", [](In x) { return abs(x[0]); }, [](Of x) { return xt::abs(x); }),
    unary(
        "square", [](In x) { return square(x[0]); }, [](Of x) { return x * x; }),
    unary(
        "floor", [](In x) { return floor(x[0]); }, [](Of x) { return xt::floor(x); }),
    threaded(unary(
        "exp", [](In x) { return exp(x[0]); }, [](Of x) { return xt::exp(x); })),
    unary(
        "expm1", [](In x) { return expm1(x[0]); }, [](Of x) { return xt::expm1(x); }),
    unary(
        "log", [](In x) { return log(x[0]); }, [](Of x) { return xt::log(x); }, 0.1),
    unary(
        "log1p", [](In x) { return log1p(x[0]); }, [](Of x) { return xt::log1p(x); }, -0.8),
    unary(
        "sqrt", [](In x) { return sqrt(x[0]); }, [](Of x) { return xt::sqrt(x); }, 0.1),
    unary(
        "rsqrt", [](In x) { return rsqrt(x[0]); }, [](Of x) { return 1 / xt::sqrt(x); }, 0.1),
    unary(
        "sin", [](In x) { return sin(x[0]); }, [](Of x) { return xt::sin(x); }, -20, 20),
    unary(
        "cos", [](In x) { return cos(x[0]); }, [](Of x) { return xt::cos(x); }, -20, 20),
    unary(
        "tanh", [](In x) { return tanh(x[0]); }, [](Of x) { return xt::tanh(x); }),
    unary(
        "erf", [](In x) { return erf(x[0]); }, [](Of x) { return xt::erf(x); }, -4, 4),
    unary(
        "erfc", [](In x) { return erfc(x[0]); }, [](Of x) { return xt::erfc(x); }, -4, 4),
    unary(
        "pow 3", [](In x) { return pow(x[0], 3); }, [](Of x) { return x * x * x; }),
    unary(
        "pow 5", [](In x) { return pow(x[0], 5); }, [](Of x) { return xt::pow(x, 5); }),
    unary(
        "pow -2", [](In x) { return pow(x[0], -2); }, [](Of x) { return 1 / (x * x); }, 0.5),
    unary(
        "pow of a number", [](In x) { return pow(2, x[0]); }, [](Of x) { return xt::exp2(x); }),
    unary(
        "arithmetic with numbers", [](In x) { return (2 - x[0]) * 3 / 4 + 1 / (x[0] + 3); },
        [](Of x) { return (2 - x) * 3 / 4 + 1 / (x + 3); }),
    unary(
        "clamp to numbers", [](In x) { return clamp(x[0], -1, 0.5); }, [](Of x) { return xt::clip(x, -1.0, 0.5); }),
    unary(
        "clamp from below", [](In x) { return clamp(x[0], {.min = 0.5}); }, [](Of x) { return xt::maximum(x, 0.5); }),
    unary(
        "isnan", [](In x) { return isnan(sqrt(x[0])); }, [](Of x) { return x < 0; }),
    unary(
        "isinf", [](In x) { return isinf(-1 / nn::relu(x[0])); }, [](Of x) { return x <= 0; }),
    unary(
        "isfinite", [](In x) { return isfinite(1 / nn::relu(x[0])); }, [](Of x) { return x > 0; }),
    unary(
        "clone", [](In x) { return x[0].clone(); }, [](Of x) { return x; }),
});

const bool added_activations = add_rows({
    threaded(unary(
        "relu", [](In x) { return nn::relu(x[0]); }, [](Of x) { return xt::maximum(x, 0.0); })),
    unary(
        "sigmoid", [](In x) { return nn::sigmoid(x[0]); }, logistic, -8, 8),
    unary(
        "relu_", [](In x) { return written(x[0], nn::relu_); }, [](Of x) { return xt::maximum(x, 0.0); }),
    unary(
        "sigmoid_", [](In x) { return written(x[0], nn::sigmoid_); }, logistic),
    unary(
        "silu", [](In x) { return nn::silu(x[0]); }, [](Of x) { return x * logistic(x); }, -8, 8),
    unary(
        "softplus", [](In x) { return nn::softplus(x[0], {.beta = 2}); },
        [](Of x) { return xt::log1p(xt::exp(2 * x)) / 2; }),
    unary(
        "gelu", [](In x) { return nn::gelu(x[0]); }, [](Of x) { return x * xt::erfc(-x / std::sqrt(2)) / 2; }, -6, 6),
    unary(
        "gelu, approximate", [](In x) { return nn::gelu(x[0], {.approximate = true}); },
        [](Of x) { return x * (1 + xt::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }),
    unary(
        "leaky_relu", [](In x) { return nn::leaky_relu(x[0], 0.25); }, [](Of x) { return xt::where(x > 0, x, x / 4); }),
    unary(
        "elu", [](In x) { return nn::elu(x[0], 1.5); }, [](Of x) { return xt::where(x > 0, x, 1.5 * xt::expm1(x)); }),
});

const bool added_arithmetic = add_rows({
    {"add", same_shapes, [](In x) { return x[0] + x[1]; }, by_xtensor([](Xs x) { return x[0] + x[1]; })},
    threaded(
        {"add a row", bias_shapes, [](In x) { return x[0] + x[1]; }, by_xtensor([](Xs x) { return x[0] + x[1]; })}),
    {"sub", broadcast_shapes, [](In x) { return x[0] - x[1]; }, by_xtensor([](Xs x) { return x[0] - x[1]; })},
    threaded({"mul", broadcast_shapes, [](In x) { return x[0] * x[1]; }, by_xtensor([](Xs x) { return x[0] * x[1]; })}),
    {"div", broadcast_shapes, [](In x) { return x[0] / x[1]; }, by_xtensor([](Xs x) { return x[0] / x[1]; })},
    {"pow", bias_shapes, [](In x) { return pow(x[1], x[0]); }, by_xtensor([](Xs x) { return xt::pow(x[1], x[0]); })},
    {"maximum", same_shapes, [](In x) { return maximum(x[0], x[1]); },
     by_xtensor([](Xs x) { return xt::maximum(x[0], x[1]); })},
    {"minimum", same_shapes, [](In x) { return minimum(x[0], x[1]); },
     by_xtensor([](Xs x) { return xt::minimum(x[0], x[1]); })},
    {"clamp", [](int64_t n) { return Inputs{{{3, n}}, {{n}, -2, 1}, {{3, 1}, -1, 2}}; },
     [](In x) { return clamp(x[0], x[1], x[2]); },
     by_xtensor([](Xs x) { return xt::minimum(xt::maximum(x[0], x[1]), x[2]); })},
    {"where", [](int64_t n) { return Inputs{{{3, n}}, {{3, 1}}, mask({n})}; },
     [](In x) { return where(x[2], x[0], x[1]); }, by_xtensor([](Xs x) { return xt::where(x[2] > 0, x[0], x[1]); })},
    {"masked_fill", [](int64_t n) { return Inputs{{{3, n}}, mask({n})}; },
     [](In x) { return masked_fill(x[0], x[1], -7); },
     by_xtensor([](Xs x) { return xt::where(x[1] > 0, -7.0, x[0]); })},
    {"assignments", bias_shapes,
     [](In x) { return written(x[0] + 0 * x[1], [&](Tensor& y) { ((((y += x[1]) *= y) -= x[0]) /= x[1]); }); },
     by_xtensor([](Xs x) { return ((x[0] + x[1]) * (x[0] + x[1]) - x[0]) / x[1]; })},
    {"copy_ and fill_", bias_shapes,
     [](In x) {
       const Tensor y = x[0] * x[1];
       return written(y, [&](Tensor& z) { z.copy_(x[1]); }) * y + written(y, [](Tensor& z) { z.fill_(3); });
     },
     by_xtensor([](Xs x) { return x[0] * x[1] * x[1] + 3; })},
    {"==", whole_pairs, [](In x) { return x[0] == x[1]; }, by_xtensor([](Xs x) { return xt::equal(x[0], x[1]); })},
    {"!=", whole_pairs, [](In x) { return x[0] != x[1]; }, by_xtensor([](Xs x) { return xt::not_equal(x[0], x[1]); })},
    {"<=", whole_pairs, [](In x) { return x[0] <= x[1]; }, by_xtensor([](Xs x) { return x[0] <= x[1]; })},
    {">=", whole_pairs, [](In x) { return x[0] >= x[1]; }, by_xtensor([](Xs x) { return x[0] >= x[1]; })},
    {"<", same_shapes, [](In x) { return x[0] < x[1]; }, by_xtensor([](Xs x) { return x[0] < x[1]; })},
    {">", same_shapes, [](In x) { return x[0] > x[1]; }, by_xtensor([](Xs x) { return x[0] > x[1]; })},
    {"logic", [](int64_t n) { return Inputs{mask({3, n}), mask({n}), mask({3, 1})}; },
     [](In x) { return (x[0] & ~x[1]) | ~x[2]; },
     by_xtensor([](Xs x) { return (x[0] > 0 && xt::equal(x[1], 0)) || xt::equal(x[2], 0); })},
    threaded({"integer arithmetic", whole_pairs, [](In x) { return abs(x[0] * 3 - maximum(x[1], 1)) + pow(-x[0], 3); },
              by_xtensor([](Xs x) { return xt::abs(x[0] * 3 - xt::maximum(x[1], 1.0)) - x[0] * x[0] * x[0]; })}),
});

}  // namespace
}  // namespace test
