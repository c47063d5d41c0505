// gradcheck's verdicts on planted bugs and on awkward but correct functions. Each seed draws new inputs.
// REEL_GRADCHECK_SEEDS sets how many seeds to try, and prints the rates.

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <reel/reel.hpp>

namespace test::rates {
namespace {

using namespace reel;
using In = const Tensors&;
using T = const Tensor&;
using Inputs = Tensors (*)();
using Forward = Tensor (*)(In in);
using Backward = Tensors (*)(In in, T out, T grad);

constexpr TensorOptions kF64{.dtype = DType::f64};
Tensor normal(const Shape& shape) { return randn(shape, kF64); }
Tensor positive(const Shape& shape) { return rand(shape, kF64) + 0.5; }
Tensor exact(const detail::core::Literal& values) { return tensor(values, kF64); }
/// The awkward values, and some ordinary ones.
Tensors among(const detail::core::Literal& values) { return {cat({exact(values), positive({3})})}; }

Tensors vector() { return {cat({normal({4}), -positive({1}), positive({1})})}; }
Tensors positive_vector() { return {positive({6})}; }
Tensors two_vectors() { return {normal({5}), positive({5})}; }
Tensors matrix() { return {normal({3, 4})}; }
Tensors squares() { return {normal({3, 3}), normal({3, 3})}; }
Tensors matrix_and_row() { return {normal({3, 4}), normal({4})}; }
Tensors large() { return {normal({40, 50})}; }

Tensor cube(In in) { return in[0] * in[0] * in[0]; }
Tensor sine(In in) { return sin(in[0]); }
Tensor hyperbolic(In in) { return tanh(in[0]); }
Tensor product(In in) { return matmul(in[0], in[1]); }
Tensor biased(In in) { return in[0] + in[1]; }
Tensor rectified(In in) { return nn::relu(in[0]); }
Tensor single(T x) { return x.to(DType::f32); }
/// f64 outside, and float within.
Tensor hidden_float(In in) { return sin(single(in[0])).to(DType::f64); }
Tensors sine_grad(In in, T /*out*/, T g) { return {g * cos(in[0])}; }
Tensors sine_grad_off(In in, T /*out*/, T g) { return {1.001 * g * cos(in[0])}; }
Tensors tanh_grad_off(In /*in*/, T y, T g) { return {1.001 * g * (1 - y * y)}; }

/// Six layers, with `middle` as the third activation.
template <class Middle>
Tensor network(In in, Middle middle) {
  Tensor h = in[0];
  for (int layer = 0; layer < 6; ++layer) {
    const Tensor z = matmul(h, in[1][layer]);
    h = h + (layer == 2 ? middle(z) : nn::relu(z));
  }
  return nn::cross_entropy(h, arange(h.size(0)));
}
Tensors network_inputs() { return {normal({4, 16}), normal({6, 16, 16}) / 8}; }

using Use = Tensor (*)(const CustomOp& op, In in);
Tensor in_network(const CustomOp& op, In in) {
  return network(in, [&](T z) { return op({z}); });
}

struct Bug {
  const char* name;
  Inputs inputs;
  Forward forward;
  Backward backward;
  const char* mistake = "";  ///< What the report must say.
  Use use = [](const CustomOp& op, In in) { return op(in); };
  GradcheckOptions options = {};
};

// clang-format off
const Bug kBugs[] = {
  {"sign", vector, sine, [](In in, T, T g) { return Tensors{-g * cos(in[0])}; }, "sign"},
  {"factor 2/3", vector, cube, [](In in, T, T g) { return Tensors{2 * g * in[0] * in[0]}; }, "0.66667 times"},
  {"0.1% too large", vector, sine, sine_grad_off, "1.001 times"},
  {"0.1% too small", vector, cube, [](In in, T, T g) { return Tensors{2.997 * g * in[0] * in[0]}; }, "0.999 times"},
  {"0.1% in a scalar", [] { return Tensors{normal({})}; }, sine, sine_grad_off},
  {"0.1% in one element", vector, sine,
   [](In in, T, T g) { return Tensors{g * cos(in[0]) * where(arange(6) == 5, 1.001, ones_like(g))}; }, "input 0[5]"},
  {"0.1% in one element of 2,000", [] { return Tensors{positive({2000})}; }, cube,
   [](In in, T, T g) { return Tensors{3 * g * in[0] * in[0] * where(arange(2000) == 1234, 1.001, ones_like(g))}; },
   "input 0[1234]"},
  {"0.1% on a large input", large, sine, sine_grad_off, "1.001 times"},
  {"0.1% deep in a ReLU network", network_inputs, hyperbolic, tanh_grad_off, "1.001 times", in_network},
  {"sign deep in a ReLU network", network_inputs, sine, [](In in, T, T g) { return Tensors{-g * cos(in[0])}; }, "sign",
   in_network},
  {"0.1% between casts to f32", vector, sine, sine_grad_off, "",
   [](const CustomOp& op, In in) { return op({single(in[0])}).to(DType::f64); }},
  {"0.1% in a float kernel behind f64", vector, hidden_float, sine_grad_off},
  {"0.1% in f32 throughout", vector, sine, sine_grad_off, "", [](const CustomOp& op, In in) { return op(in); },
   {.dtype = DType::f32}},
  {"0.1% in f32 on a large input", large, sine, sine_grad_off, "",
   [](const CustomOp& op, In in) { return op(in).mean(); }, {.dtype = DType::f32}},
  {"0.1% at huge values", [] { return Tensors{positive({4}) * 1e30}; }, cube,
   [](In in, T, T g) { return Tensors{3.003 * g * in[0] * in[0]}; }},
  {"0.1% at tiny values", [] { return Tensors{positive({4}) * 1e-30}; }, [](In in) { return log(in[0]); },
   [](In in, T, T g) { return Tensors{1.001 * g / in[0]}; }},
  {"0.1% in a tiny slope", [] { return Tensors{normal({4}) - 100}; }, [](In in) { return exp(in[0]); },
   [](In, T y, T g) { return Tensors{1.001 * g * y}; }},
  {"0.1% in a tiny result", vector, sine, sine_grad_off, "", [](const CustomOp& op, In in) { return op(in) * 1e-20; }},
  {"0.1% in a steep function", vector, sine, sine_grad_off, "",
   [](const CustomOp& op, In in) { return op({in[0] * 1e6}); }},
  {"0.1% on a large offset", vector, sine, sine_grad_off, "", [](const CustomOp& op, In in) { return op(in) + 1e8; }},
  {"0.1% beside kinks", [] { return among({0., 0.}); }, rectified,
   [](In in, T, T g) { return Tensors{1.001 * g * (in[0] > 0)}; }},
  {"0.1% with every input at a kink", [] { return Tensors{zeros({4}, kF64)}; }, rectified,
   [](In in, T, T g) { return Tensors{1.001 * g * (in[0] > 0)}; }},
  {"0.1% beside a domain's edge", [] { return among({0.}); }, [](In in) { return sqrt(in[0]); },
   [](In, T y, T g) { return Tensors{0.5005 * g / y}; }},
  {"0.1% in one of three uses", vector, sine, sine_grad_off, "",
   [](const CustomOp& op, In in) { return op(in) * exp(in[0]) + in[0] / 4; }},
  {"upstream gradient ignored", vector, sine, [](In in, T, T) { return Tensors{cos(in[0])}; }, "upstream"},
  {"upstream gradient ignored by a loss", vector, [](In in) { return square(in[0]).sum(); },
   [](In in, T, T) { return Tensors{2 * in[0]}; }, "upstream"},
  {"upstream gradient's sign lost", vector, [](In in) { return square(in[0]).sum(); },
   [](In in, T, T g) { return Tensors{2 * in[0] * abs(g)}; }},
  {"only the first upstream element", vector, sine, [](In in, T, T g) { return Tensors{g[0] * cos(in[0])}; }},
  {"weights not transposed", squares, product,
   [](In in, T, T g) { return Tensors{matmul(g, in[1]), matmul(in[0].transpose(0, 1), g)}; }, "transposed"},
  {"gradient transposed", squares, product,
   [](In in, T, T g) { return Tensors{matmul(g, in[1].transpose(0, 1)), matmul(g.transpose(0, 1), in[0])}; },
   "transposed"},
  {"cumsum not reversed", vector, [](In in) { return in[0].cumsum(0); },
   [](In, T, T g) { return Tensors{g.cumsum(0)}; }, "transposed"},
  {"broadcast not summed", matrix_and_row, biased, [](In, T, T g) { return Tensors{g, g}; }, "missing sum"},
  {"one row for the sum", matrix_and_row, biased, [](In, T, T g) { return Tensors{g, g[-1]}; }, "missing sum"},
  {"mean for the sum", matrix_and_row, biased, [](In, T, T g) { return Tensors{g, g.mean(0)}; }, "mean in place"},
  {"repeated index overwritten", [] { return Tensors{normal({2})}; },
   [](In in) { return index_select(in[0], 0, tensor({0, 1, 1})); },
   [](In, T, T g) { return Tensors{stack({g[0], g[2]})}; }, "missing sum"},
  {"gradients swapped", two_vectors, [](In in) { return in[0] * in[1]; },
   [](In in, T, T g) { return Tensors{g * in[0], g * in[1]}; }},
  {"second input forgotten", two_vectors, [](In in) { return in[0] * in[1]; },
   [](In in, T, T g) { return Tensors{g * in[1], Tensor()}; }, "no gradient"},
  {"quotient rule without its square", two_vectors, [](In in) { return in[0] / in[1]; },
   [](In in, T, T g) { return Tensors{g / in[1], -g * in[0] / in[1]}; }},
  {"input for output", vector, hyperbolic, [](In in, T, T g) { return Tensors{g * (1 - in[0] * in[0])}; }},
  {"softmax's diagonal only", matrix, [](In in) { return softmax(in[0]); },
   [](In, T y, T g) { return Tensors{g * y * (1 - y)}; }},
  {"softmax on the wrong axis", matrix, [](In in) { return softmax(in[0]); },
   [](In, T y, T g) { return Tensors{y * (g - (g * y).sum(0, true))}; }},
  {"norm taken for a constant", vector, [](In in) { return in[0] / in[0].norm(); },
   [](In in, T, T g) { return Tensors{g / in[0].norm()}; }},
  {"n for n - 1", [] { return Tensors{normal({500})}; }, [](In in) { return in[0].var(); },
   [](In in, T, T g) { return Tensors{g * 2 * (in[0] - in[0].mean()) / 500}; }, "0.998 times"},
  {"ReLU's mask forgotten", vector, rectified, [](In, T, T g) { return Tensors{g}; }},
  {"wrong below zero only", vector, [](In in) { return nn::leaky_relu(in[0], 0.1); },
   [](In in, T, T g) { return Tensors{where(in[0] > 0, g, 0.01 * g)}; }},
  {"last element dropped", large, sine,
   [](In in, T, T g) { return Tensors{g * cos(in[0]) * (arange(2000) < 1999).reshape({40, 50})}; }, "input 0[39, 49]"},
  {"shifted by one", vector, sine, [](In in, T, T g) { return Tensors{(g * cos(in[0])).pad({1, -1})}; }},
  {"stray epsilon", positive_vector, [](In in) { return log(in[0]); },
   [](In in, T, T g) { return Tensors{g / (in[0] + 1e-3)}; }},
  {"NaN everywhere", vector, sine, [](In in, T, T g) { return Tensors{g * (in[0] - in[0]) / 0.0}; }, "NaN"},
  {"product divided by a zero", [] { return among({0.}); }, [](In in) { return in[0].prod(); },
   [](In in, T y, T g) { return Tensors{g * y / in[0]}; }, "NaN"},
};
// clang-format on

struct Correct {
  const char* name;
  Inputs inputs;
  Forward function;
  bool passes = true;  ///< Otherwise it may be inconclusive too.
  GradcheckOptions options = {};
};

Tensor opaque(Forward forward, Backward backward, In in) { return custom_op("opaque", forward, backward)(in); }
Tensor relu_network(In in) {
  return network(in, [](T z) { return nn::relu(z); });
}

// clang-format off
const Correct kCorrect[] = {
  {"relu at 0", [] { return among({0., -1.}); }, rectified},
  {"relu next to 0", [] { return Tensors{cat({normal({3}) * 1e-7, normal({3}) * 1e-13, positive({7})})}; }, rectified},
  {"relu with many zeros", [] { return Tensors{nn::relu(normal({40, 50}))}; }, rectified, false},
  {"abs at 0", [] { return among({0.}); }, [](In in) { return abs(in[0]); }},
  {"leaky relu at 0", [] { return among({0.}); }, [](In in) { return nn::leaky_relu(in[0], 0.99); }},
  {"clamp on its bounds", [] { return among({-1., 1., 0.}); }, [](In in) { return clamp(in[0], -1, 1); }},
  {"huber at its joint", [] { return among({1., -1.}); }, [](In in) { return nn::huber_loss(in[0], zeros({5})); }},
  {"norm at 0", [] { return Tensors{zeros({3}, kF64)}; }, [](In in) { return in[0].norm(); }, false},
  {"kinks that cancel", [] { return among({0.}); }, [](In in) { return nn::relu(in[0]) - nn::relu(-in[0]); }, false},
  {"max of a tie", [] { return among({2., 2., 2.}); }, [](In in) { return in[0].max(); }},
  {"max of a near tie", [] { return Tensors{1 + 1e-9 * normal({4})}; }, [](In in) { return in[0].max(); }},
  {"maximum of equals", [] { return Tensors(2, normal({4})); }, [](In in) { return maximum(in[0], in[1]); }},
  {"median of equals", [] { return Tensors{ones({5}, kF64)}; }, [](In in) -> Tensor { return topk(in[0], 3).values[2]; }, false},
  {"median of equals as one op", [] { return Tensors{ones({3}, kF64)}; }, [](In in) {
     return opaque([](In x) -> Tensor { return topk(x[0], 2).values[1]; },
                   [](In x, T, T g) { return Tensors{g * (arange(3) == topk(x[0], 2).indices[1])}; }, in); }, false},
  {"sorted ties", [] { return among({1., 1., 1.}); }, [](In in) { return topk(in[0], 6).values; }, false},
  {"floor at whole numbers", [] { return among({1., -2.}); }, [](In in) { return floor(in[0]) + in[0]; }, false},
  {"step at 0", [] { return among({0.}); }, [](In in) { return where(in[0] > 0, in[0] + 1, in[0]); }, false},
  {"fine staircase", vector, [](In in) { return floor(in[0] * 1e7) / 1e7 + in[0]; }, false},
  {"sqrt at 0", [] { return among({0.}); }, [](In in) { return sqrt(in[0]); }, false},
  {"sqrt of a sum of squares at 0", [] { return Tensors{cat({zeros({1, 3}), normal({2, 3})})}; },
   [](In in) { return sqrt(square(in[0]).sum(1)); }, false},
  {"sqrt near 0", [] { return among({1e-12, 1e-7}); }, [](In in) { return sqrt(in[0]); }},
  {"log near 0", [] { return among({1e-9}); }, [](In in) { return log(in[0]); }},
  {"log at and below 0", [] { return among({0., -1.}); }, [](In in) { return log(in[0]); }, false},
  {"log1p near -1", [] { return among({-1 + 1e-9}); }, [](In in) { return log1p(in[0]); }},
  {"power 1.5 at 0", [] { return among({0.}); }, [](In in) { return pow(in[0], 1.5); }, false},
  {"pole nearby", [] { return among({1e-8, -1e-5}); }, [](In in) { return 1 / in[0]; }},
  {"probabilities of 0 and 1", [] { return Tensors{cat({exact({0., 1.}), rand({2}, kF64)})}; },
   [](In in) { return nn::binary_cross_entropy(in[0], exact({0., 1., 0., 1.})); }, false},
  {"product with zeros", [] { return among({0.}); }, [](In in) { return in[0].prod(); }},
  {"exp near overflow", [] { return among({700., -700.}); }, [](In in) { return exp(in[0]); }},
  {"exp past overflow", [] { return among({710., 709.7}); }, [](In in) { return exp(in[0]); }, false},
  {"cube of huge values", [] { return Tensors{normal({4}) * 1e90}; }, cube},
  {"cube of tiny values", [] { return Tensors{normal({4}) * 1e-90}; }, cube},
  {"exp of tiny values", [] { return Tensors{normal({4}) * 1e-15}; }, [](In in) { return exp(in[0]); }},
  {"sine of 1e8", [] { return Tensors{normal({4}) * 1e8}; }, sine},
  {"sine of 1e18", [] { return Tensors{normal({4}) * 1e18}; }, sine, false},
  {"fast ripple", vector, [](In in) { return sin(1e6 * in[0]); }},
  {"small fast ripple", vector, [](In in) { return in[0] + 1e-6 * sin(1e6 * in[0]); }, false},
  {"steep tanh", [] { return Tensors{cat({normal({3}) * 1e-7, positive({4})})}; },
   [](In in) { return tanh(1e7 * in[0]); }},
  {"saturated tanh", [] { return Tensors{10 + 12 * rand({6}, kF64)}; }, hyperbolic, false},
  {"gelu's far tail", [] { return Tensors{-5 - 7 * rand({6}, kF64)}; }, [](In in) { return nn::gelu(in[0]); }, false},
  {"softmax of huge logits", [] { return Tensors{1e6 + normal({2, 4})}; }, [](In in) { return softmax(in[0]); }},
  {"confident cross-entropy", [] { return Tensors{normal({3, 4}) * 100}; },
   [](In in) { return nn::cross_entropy(in[0], arange(3)); }, false},
  {"saturated log-softmax", [] { return Tensors{normal({3, 4}) * 30}; }, [](In in) { return log_softmax(in[0]); }},
  {"a loss of nearly 0", [] { return Tensors{normal({2, 3}) + eye(2, 3) * (20 + 25 * rand({}))}; },
   [](In in) { return -(log_softmax(in[0]) * eye(2, 3)).sum(); }, false},
  {"masked logits", [] { return among({-HUGE_VAL}); }, [](In in) { return log_softmax(in[0]); }},
  {"large offset", vector, [](In in) { return sin(in[0]) + 1e8; }},
  {"cancellation", vector, [](In in) { return (in[0] + 1e17) - 1e17; }, false},
  {"cancellation inside an op", vector, [](In in) {
     return opaque([](In x) { return (sin(x[0]) + 1e10) - 1e10; }, sine_grad, in); }, false},
  {"variance far from 0", [] { return Tensors{1e7 + normal({6})}; }, [](In in) { return in[0].var(); }},
  {"a constant function", vector, [](In in) { return softmax(in[0]).sum(); }, false},
  {"a bias that cancels", matrix_and_row, [](In in) { return softmax(in[0] + in[1], 0); }},
  {"random numbers", vector, [](In in) { return in[0] * (rand({6}) < 0.9) * randn({6}); }},
  {"f32 inside", vector, [](In in) { return tanh(single(in[0])).to(DType::f64); }},
  {"a float kernel behind f64", vector, [](In in) { return opaque(hidden_float, sine_grad, in); }},
  {"a float term inside an op", vector, [](In in) {
     return opaque([](In x) { return hidden_float(x) + 3 * x[0]; },
                   [](In x, T, T g) { return Tensors{g * (cos(x[0]) + 3)}; }, in); }},
  {"a float backward", vector, [](In in) {
     return opaque(sine, [](In x, T, T g) { return Tensors{single(g) * cos(single(x[0]))}; }, in); }},
  {"gelu's tail in f32", [] { return Tensors{-3 - 4 * rand({6})}; }, [](In in) { return nn::gelu(in[0]); }, false,
   {.dtype = DType::f32}},
  {"ripple in f32", vector, [](In in) { return sin(1e4 * in[0]); }, false, {.dtype = DType::f32}},
  {"ReLU network", network_inputs, relu_network},
  {"ReLU network in f32", network_inputs, relu_network, false, {.dtype = DType::f32}},
  {"ReLU network, f32 against f64", network_inputs, relu_network, false, {.compare_dtype = DType::f32}},
  {"ReLU network at second order", network_inputs, relu_network, true, {.order = 2}},
  {"relu at 0 at second order", [] { return among({0.}); }, [](In in) { return square(nn::relu(in[0])); }, false,
   {.order = 2}},
};
// clang-format on

/// Calls `check(row, options)` for each row and seed, and counts the verdicts.
template <class Rows, class Check>
void try_all(const Rows& rows, Check check) {
  const char* wanted = std::getenv("REEL_GRADCHECK_SEEDS");
  const uint64_t seeds = wanted ? std::stoull(wanted) : 2;
  int total[3] = {};
  for (const auto& row : rows) {
    int counts[3] = {};
    for (uint64_t seed = 0; seed < seeds; ++seed) {
      manual_seed(seed);
      GradcheckOptions options = row.options;
      options.seed = seed;
      const auto verdict = static_cast<int>(check(row, options));
      ++counts[verdict];
      ++total[verdict];
    }
    if (wanted) std::cout << counts[0] << '\t' << counts[1] << '\t' << counts[2] << '\t' << row.name << '\n';
  }
  if (!wanted) return;
  std::cout << std::size(rows) << " cases: " << total[0] << " pass, " << total[1] << " fail, " << total[2]
            << " inconclusive\n";
}

TEST_CASE("gradcheck rates: a planted bug fails, and its op is named") {
  try_all(kBugs, [](const Bug& bug, const GradcheckOptions& options) {
    const auto op = custom_op(bug.name, bug.forward, bug.backward);
    const auto report = gradcheck([&](In in) { return bug.use(op, in); }, bug.inputs(), options);
    // Past the op's name, which may hold the same words.
    const std::size_t details = report.reason.find(bug.name) + std::string(bug.name).size();
    const bool explained = report.reason.find(bug.mistake, details) != std::string::npos;
    CHECK_MESSAGE((report.verdict == Verdict::fail && report.culprit == bug.name && explained), std::string(bug.name),
                  ": ", report);
    return report.verdict;
  });
}

TEST_CASE("gradcheck rates: a correct gradient never fails") {
  try_all(kCorrect, [](const Correct& row, const GradcheckOptions& options) {
    const auto report = gradcheck(row.function, row.inputs(), options);
    CHECK_MESSAGE((row.passes ? report.verdict == Verdict::pass : report.verdict != Verdict::fail),
                  std::string(row.name), ": ", report);
    return report.verdict;
  });
}

}  // namespace
}  // namespace test::rates
