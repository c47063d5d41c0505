#pragma once

// The exercises of docs/tutorial.md: each one's forward, inputs and hint. The backwards are in blanks.cpp.

#include <reel/reel.hpp>
#include <vector>

namespace exercises {

using namespace reel;

/// Gets the op's inputs, its result and the gradient of that. Returns a gradient in the shape of each input.
using Backward = Tensors(const Tensors& in, const Tensor& out, const Tensor& grad);

Backward affine, cube, quotient, scale_shift, dense, running_sum, lookup, row_softmax, standardise, linear_system;

/// Stands in for an answer. It gives no input a gradient.
inline Tensors blank(const Tensors& in, const Tensor& /*out*/, const Tensor& /*grad*/) { return Tensors(in.size()); }

struct Exercise {
  const char* name;
  const char* task;
  Tensor (*forward)(const Tensors& in);
  Backward* backward;
  Tensors inputs;
  const char* hint;
};

/// From 0.5 to 2. That is far from 0, where a quotient blows up, and where a wrong factor would not show.
inline Tensor uniform(const Shape& shape) { return 0.5 + 1.5 * rand(shape); }

/// In order of difficulty.
inline std::vector<Exercise> all_exercises() {
  return {
      {"affine",
       "y = 3x + 1, for x (4)",
       [](const Tensors& in) { return 3 * in[0] + 1; },
       affine,
       {uniform({4})},
       "Each element of y moves 3 times as fast as its x. Multiply that slope by grad."},
      {"cube",
       "y = x * x * x, for x (2, 3)",
       [](const Tensors& in) { return in[0] * in[0] * in[0]; },
       cube,
       {uniform({2, 3})},
       "The slope now depends on x, which is in[0]. The chain rule still multiplies it by grad."},
      {"quotient",
       "y = a / b, for a (4), b (4)",
       [](const Tensors& in) { return in[0] / in[1]; },
       quotient,
       {uniform({4}), uniform({4})},
       "Return {for_a, for_b}. For each, hold the other input constant. The slope of 1 / b is -1 / (b * b)."},
      {"scale_shift",
       "y = x * scale + shift, for x (3, 4), scale (3, 1), shift (4)",
       [](const Tensors& in) { return in[0] * in[1] + in[2]; },
       scale_shift,
       {uniform({3, 4}), uniform({3, 1}), uniform({4})},
       "Work in the shape of y, then sum over the axes along which the input was copied. sum(axis, true) keeps the "
       "axis."},
      {"dense",
       "y = matmul(x, w.T()) + bias, for x (2, 3), w (4, 3), bias (4)",
       [](const Tensors& in) { return matmul(in[0], in[1].T()) + in[2]; },
       dense,
       {uniform({2, 3}), uniform({4, 3}), uniform({4})},
       "Use the rule for a matrix product, with w.T() as the second factor. The gradient of w is that of w.T(), "
       "transposed."},
      {"running_sum",
       "y[i] = x[0] + ... + x[i], for x (5)",
       [](const Tensors& in) { return cumsum(in[0], 0); },
       running_sum,
       {uniform({5})},
       "Which elements of y does x[i] reach? It gets the sum of their gradients. See cumsum(t, 0) and flip(t, 0)."},
      {"lookup",
       "y[i] = table[index[i]], for table (4, 2), index (5) of integers",
       [](const Tensors& in) { return index_select(in[0], 0, in[1]); },
       lookup,
       {uniform({4, 2}), tensor({2, 0, 2, 3, 2})},
       "A row that is read twice gets both gradients. See one_hot or scatter_add. Return Tensor() for the index."},
      {"row_softmax",
       "y = exp(x) / sum(exp(x)), in each row, for x (2, 4)",
       [](const Tensors& in) { return softmax(in[0], 1); },
       row_softmax,
       {uniform({2, 4})},
       "In a row, dy[i]/dx[j] is -y[i] y[j], plus y[i] if i = j. Multiply by grad[i], and sum over i. out is y."},
      {"standardise",
       "y = (x - mean(x)) / s, in each row, where s = sqrt(mean(square(x - mean(x)))), for x (2, 5)",
       [](const Tensors& in) {
         const Tensor centred = in[0] - in[0].mean(1, true);
         return centred / sqrt(square(centred).mean(1, true));
       },
       standardise,
       {uniform({2, 5})},
       "x reaches y by three paths: directly, through the mean, and through s. In a row of n, ds/dx[j] is y[j] / n."},
      {"linear_system",
       "y solves matmul(a, y) = b, for a (3, 3), b (3, 2)",
       [](const Tensors& in) { return linalg::solve(in[0], in[1]); },
       linear_system,
       {uniform({3, 3}) + 4 * eye(3), uniform({3, 2})},
       "Differentiate the equation, not the solver: a dy = db - da y. Find b's gradient with linalg::solve, and a's "
       "from it."},
  };
}

}  // namespace exercises
