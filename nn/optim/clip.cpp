#include "clip.hpp"

#include <cmath>
#include <unordered_set>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../tensor/fail.hpp"
#include "../../tensor/reduce.hpp"

namespace reel::nn {

using namespace detail;

namespace {

/// A parameter that is listed twice counts once.
Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  std::unordered_set<const tape::State*> seen;
  for (const Tensor& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&parameter.state()).second) gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm) {
  if (!(max_norm >= 0)) core::fail("clip_grad_norm_: max_norm must be at least 0, got {}", max_norm);
  const NoGrad guard;
  const Tensors gradients = gradients_of(parameters);
  if (gradients.empty()) return zeros({});
  // From the root mean square, which fits the dtype even if the norm does not.
  double count = 1;
  for (const Tensor& gradient : gradients) count += static_cast<double>(gradient.numel());
  const double root = std::exp2(std::ceil(std::log2(count) / 2));
  Tensors shares;
  for (const Tensor& gradient : gradients) {
    const core::AxisSet all = (1U << gradient.ndim()) - 1;
    shares.push_back(Tensor(core::reduce(core::ReduceOp::norm, gradient.array(), all, false, root * root))
                         .to(gradients[0].device()));
  }
  const Tensor rms = stack(shares).norm(), factor = minimum(max_norm / root / (rms + 1e-6 / root), 1);
  for (const Tensor& gradient : gradients) gradient *= factor.to(gradient.device()).to(gradient.dtype());
  return rms * root;
}

void clip_grad_value_(const Tensors& parameters, double limit) {
  if (!(limit >= 0)) core::fail("clip_grad_value_: the limit must be at least 0, got {}", limit);
  const NoGrad guard;
  for (const Tensor& gradient : gradients_of(parameters)) gradient.copy_(clamp(gradient, -limit, limit));
}

}  // namespace reel::nn
