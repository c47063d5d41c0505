#include "distributions.hpp"

#include <cmath>
#include <numbers>

#include "../autograd/grad.hpp"
#include "../autograd/ops/apply.hpp"
#include "../autograd/ops/creation.hpp"
#include "../autograd/ops/indexing.hpp"
#include "../autograd/ops/op.hpp"
#include "../autograd/ops/shape.hpp"
#include "activations.hpp"

namespace reel::distributions {

using namespace detail;

namespace {

constexpr double kLogRootTwoPi = 0.9189385332046727;

Shape joined(Shape front, const Shape& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

Tensor as_tensor(TensorOrNumber given, TensorOrNumber other) {
  if (given.tensor()) return tape::as_float(*given.tensor());
  const Tensor* model = other.tensor();
  const DType dtype = model && is_float(model->dtype()) ? model->dtype() : default_dtype();
  return full({}, given.number(), {dtype, model ? model->device() : Device::cpu()});
}

Tensor noise_for(const Normal& normal, const Shape& shape) {
  const Tensor& mean = normal.mean;
  return randn(joined(shape, mean.shape()), {core::promote(mean.dtype(), normal.stddev.dtype()), mean.device()});
}

/// p times a logarithm, where a probability of 0 beats -inf.
Tensor weighted(const Tensor& p, const Tensor& logarithm) { return p * where(p == 0, 0, logarithm); }

/// The logarithm of the probability of a 1.
Tensor log_sigmoid(const Tensor& logits) { return -nn::softplus(-logits); }

}  // namespace

Normal::Normal(TensorOrNumber mean_value, TensorOrNumber stddev_value)
    : mean(as_tensor(mean_value, stddev_value)), stddev(as_tensor(stddev_value, mean_value)) {
  tape::require_one_device("Normal", {&mean, &stddev});
  const Shape shape = core::broadcast("Normal", mean.shape(), stddev.shape());
  if (mean.shape() != shape) mean = expand(mean, shape);
  if (stddev.shape() != shape) stddev = expand(stddev, shape);
}

Tensor Normal::rsample(const Shape& shape) const { return noise_for(*this, shape) * stddev + mean; }

Squashed Normal::rsample_tanh(const Shape& shape) const {
  const Tensor noise = noise_for(*this, shape), x = noise * stddev + mean;
  // The density is divided by the slope of tanh. As 1 / cosh(x)^2, and not 1 - tanh(x)^2, that does not round to 0.
  const Tensor log_cosh = logaddexp(x, -x) - std::numbers::ln2;
  return {tanh(x), 2 * log_cosh - 0.5 * square(noise) - log(stddev) - kLogRootTwoPi};
}

Tensor Normal::sample(const Shape& shape) const {
  const NoGrad guard;
  return rsample(shape);
}

Tensor Normal::log_prob(const Tensor& value) const {
  return -0.5 * square((value - mean) / stddev) - log(stddev) - kLogRootTwoPi;
}

Tensor Normal::entropy() const { return log(stddev) + (0.5 + kLogRootTwoPi); }

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const Tensor ratio = p.stddev / q.stddev;
  return 0.5 * ((ratio - 1) * (ratio + 1) + square((p.mean - q.mean) / q.stddev)) - log(ratio);
}

Categorical::Categorical(const Tensor& scores) {
  tape::common_float("Categorical", {&scores});
  if (scores.ndim() == 0 || scores.size(-1) == 0) {
    core::fail("Categorical: the logits need classes on their last axis, got shape {}", scores.shape());
  }
  // By itself, log_softmax would make a line of only -inf uniform.
  logits = where(scores == -HUGE_VAL, -HUGE_VAL, log_softmax(scores, -1));
}

Tensor Categorical::probs() const { return exp(logits); }

Tensor Categorical::sample(const Shape& shape) const {
  const NoGrad guard;
  const Tensor drawn = multinomial(reshape(probs(), {-1, logits.size(-1)}), core::checked_count("sample", shape), true);
  return reshape(transpose(drawn, 0, 1), joined(shape, logits.shape().without(logits.ndim() - 1))).contiguous();
}

Tensor Categorical::log_prob(const Tensor& value) const {
  const Shape shape = core::broadcast("log_prob", logits.shape().without(logits.ndim() - 1), value.shape());
  const Tensor classes = unsqueeze(expand(tape::as_indices("log_prob", value), shape), -1);
  return squeeze(gather(expand(logits, joined(shape, {logits.size(-1)})), -1, classes), -1);
}

Tensor Categorical::entropy() const { return -sum(weighted(probs(), logits), -1); }

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  if (p.logits.size(-1) != q.logits.size(-1)) {
    core::fail("kl_divergence: the logits of shapes {} and {} differ in their classes", p.logits.shape(),
               q.logits.shape());
  }
  return sum(weighted(p.probs(), p.logits - q.logits), -1);
}

Bernoulli::Bernoulli(const Tensor& scores) : logits(scores) { tape::common_float("Bernoulli", {&scores}); }

Tensor Bernoulli::probs() const { return nn::sigmoid(logits); }

Tensor Bernoulli::sample(const Shape& shape) const {
  const NoGrad guard;
  const Tensor noise = rand(joined(shape, logits.shape()), {logits.dtype(), logits.device()});
  return where(isnan(logits), logits, (noise < probs()).to(logits.dtype()));
}

Tensor Bernoulli::log_prob(const Tensor& value) const {
  const Tensor ones = value.to(core::promote(value.dtype(), logits.dtype()));
  return scaled(ones, log_sigmoid(logits)) + scaled(1 - ones, log_sigmoid(-logits));
}

Tensor Bernoulli::entropy() const {
  return -weighted(probs(), log_sigmoid(logits)) - weighted(nn::sigmoid(-logits), log_sigmoid(-logits));
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  const auto side = [](const Tensor& own, const Tensor& other) {
    return weighted(nn::sigmoid(own), log_sigmoid(own) - log_sigmoid(other));
  };
  return side(p.logits, q.logits) + side(-p.logits, -q.logits);
}

}  // namespace reel::distributions
