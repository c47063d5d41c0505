// The op table's rows for the norm layers. The references are the textbook formulas in basic ops.

#include <cmath>

#include "../../support/op_table.hpp"
#include "helpers.hpp"

namespace test {
namespace {

using In = const Tensors&;

Tensor standardised(const Tensor& x, const Axes& axes, bool centred, double eps) {
  const Tensor y = centred ? x - x.mean(axes, true) : x;
  return y / sqrt((y * y).mean(axes, true) + eps);
}

Row norm_row(const std::string& name, const std::function<Shape(int64_t)>& shape, bool training, int64_t large) {
  const auto inputs = [=](int64_t n) {
    const Shape channels = shape(n)[1];
    return Inputs{{shape(n)}, {channels}, {channels}, constants(channels), constants(channels)};
  };
  const auto reference = [=](In x) {
    const int rank = x[0].ndim();
    Axes others = 0;
    for (int axis = 2; axis < rank; ++axis) others.push_back(axis);
    const Tensor mean = training ? x[0].mean(others) : x[3], variance = training ? x[0].var(others, false, {0}) : x[4];
    return (x[0] - per_channel(mean, rank)) * per_channel(x[1] / sqrt(variance + 0.01), rank) + per_channel(x[2], rank);
  };
  const auto call = [=](In x) {
    return nn::batch_norm(x[0], x[3].clone(), x[4].clone(), x[1], x[2], {.training = training, .eps = 0.01});
  };
  return {"batch_norm, " + name, inputs, call, reference, Row().sizes, large};
}

const bool added_norms = add_rows({
    {"layer_norm",
     [](int64_t n) { return Inputs{{{19, n}}, {{n}}, {{n}}}; },
     [](In x) { return nn::layer_norm(x[0], x[1], x[2], {.eps = 0.01}); },
     [](In x) { return standardised(x[0], -1, true, 0.01) * x[1] + x[2]; },
     {0, 1, 3, 16, 17, 48, 67, 300},
     5000},
    {"layer_norm, many rows",
     [](int64_t n) { return Inputs{{{n, 2, 3}}, {{2, 3}}}; },
     [](In x) { return nn::layer_norm(x[0], {}, x[1]); },
     [](In x) { return standardised(x[0], {1, 2}, true, 1e-5) + x[1]; },
     {0, 1, 3, 17},
     9000},
    {"layer_norm, residual", [](int64_t n) { return Inputs{{{5, n}}}; },
     [](In x) {
       const Tensor normal = nn::layer_norm(x[0], {}, {}, {.eps = 0.1});
       return x[0] * normal;
     },
     [](In x) { return x[0] * standardised(x[0], -1, true, 0.1); }},
    {"rms_norm",
     [](int64_t n) { return Inputs{{{2, 3, n}}, {{n}}}; },
     [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0.01}); },
     [](In x) { return standardised(x[0], -1, false, 0.01) * x[1]; },
     {0, 1, 3, 16, 17, 67},
     20000},
    {"rms_norm, wide rows",
     [](int64_t n) { return Inputs{{{3, n}}, {{n}}}; },
     [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0.01}); },
     [](In x) { return standardised(x[0], -1, false, 0.01) * x[1]; },
     {2051, 2052}},
    {"rms_norm of a constant",
     [](int64_t n) { return Inputs{constants({3, n}), {{n}}}; },
     [](In x) { return nn::rms_norm(x[0], x[1], {.eps = 0}); },
     [](In x) { return standardised(x[0], -1, false, 0) * x[1]; },
     {1, 3, 67}},
    norm_row(
        "channels", [](int64_t n) { return Shape{35, n}; }, true, 5000),
    norm_row(
        "width", [](int64_t n) { return Shape{5, 3, 2, n}; }, true, 9000),
    norm_row(
        "one channel", [](int64_t n) { return Shape{4, 1, n}; }, true, 50000),
    norm_row(
        "evaluation", [](int64_t n) { return Shape{2, n, 3, 2}; }, false, 20000),
});

}  // namespace
}  // namespace test
