#pragma once

// Probability distributions whose parameters are tensors: one for each element, or for each row of logits. A `sample`
// has no history. Its `shape` goes in front of that of the parameters.

#include "../autograd/tensor.hpp"

namespace reel::distributions {

/// Random values between -1 and 1, and the logarithm of the density of each.
struct Squashed {
  Tensor value, log_prob;
};

class Normal {
 public:
  /// They broadcast. A `stddev` that is not positive gives NaN in `log_prob` and `entropy`.
  Normal(TensorOrNumber mean_value, TensorOrNumber stddev_value);

  /// Random values.
  Tensor sample(const Shape& shape = {}) const;
  /// The same as mean + stddev * noise, through which gradients flow.
  Tensor rsample(const Shape& shape = {}) const;
  /// tanh(rsample()) and its log-density, as a bounded policy needs them. Both come from one call, since a value that
  /// has been rounded to 1 no longer tells its density.
  Squashed rsample_tanh(const Shape& shape = {}) const;
  /// The logarithm of the density or the probability of each value.
  Tensor log_prob(const Tensor& value) const;
  /// In nats.
  Tensor entropy() const;

  Tensor mean, stddev;
};

/// Over the classes on the last axis. A logit of -inf rules its class out.
class Categorical {
 public:
  explicit Categorical(const Tensor& scores);

  /// Random classes, as i64.
  Tensor sample(const Shape& shape = {}) const;
  /// The logarithm of the probability of each class in `value`.
  Tensor log_prob(const Tensor& value) const;
  /// In nats.
  Tensor entropy() const;
  /// The probabilities of all classes.
  Tensor probs() const;

  Tensor logits;  ///< Normalised, so these are the logarithms of the probabilities.
};

/// 1 with probability sigmoid(logits), and else 0.
class Bernoulli {
 public:
  explicit Bernoulli(const Tensor& scores);

  /// Random zeros and ones, as floats.
  Tensor sample(const Shape& shape = {}) const;
  /// The logarithm of the probability of each value.
  Tensor log_prob(const Tensor& value) const;
  /// In nats.
  Tensor entropy() const;
  /// The probability of a 1.
  Tensor probs() const;

  Tensor logits;
};

/// KL(p || q), for each pair of distributions.
Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const Categorical& p, const Categorical& q);
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

}  // namespace reel::distributions
