#pragma once

// Losses. None broadcasts its target, and a mean over nothing is 0. docs/losses.md has the definitions.

#include <optional>

#include "module.hpp"

namespace reel::nn {

struct ClassLossOptions {
  /// One entry per class.
  Tensor weight = {};
  /// Shaped like the unreduced loss. Where it is 0, loss and gradient are 0 whatever the inputs hold.
  Tensor mask = {};
  /// Where the classes are: by default axis 1 for class indices, and the last for a dense target.
  std::optional<Axis> axis = {};
  /// A class index that drops its position.
  int64_t ignore_index = -100;
  /// The share of the target that is spread over all classes.
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
};

/// Of logits, against class indices or against a float target of the logits' shape.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassLossOptions& options = {});
/// Of probabilities, against a target of their shape.
Tensor cross_entropy_from_probs(const Tensor& probabilities, const Tensor& target,
                                const ClassLossOptions& options = {});
/// Of log-probabilities, against class indices.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const ClassLossOptions& options = {});

struct BinaryLogitOptions {
  /// Multiplies each element's loss. It broadcasts to the logits.
  Tensor weight = {};
  /// Multiplies the part of the loss that positive targets cause. It broadcasts to the logits.
  Tensor pos_weight = {};
  Reduction reduction = Reduction::mean;
};
/// Of the sigmoid of the logits, without overflow.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryLogitOptions& options = {});

struct BinaryLossOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
};
/// Of probabilities. As in PyTorch, its logarithms stop at -100.
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const BinaryLossOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::mean;
};
/// (x - target)^2.
Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});
/// |x - target|.
Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  /// Where the loss turns from quadratic to linear.
  double delta = 1;
};
/// Half the squared error up to `delta`, and linear beyond.
Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberOptions& options = {});

struct KlDivOptions {
  Reduction reduction = Reduction::mean;
  /// The target holds logarithms too.
  bool log_target = false;
  /// A mean divides by the size of the first axis, which gives the true divergence, and not by the count of elements.
  bool batchmean = false;
};
/// target (log(target) - log_probabilities).
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options = {});

/// The module of a loss. The weights among its options become buffers, so they move with it.
template <class Options, Tensor (*kLoss)(const Tensor&, const Tensor&, const Options&)>
class Loss : public Callable<Loss<Options, kLoss>> {
 public:
  Loss() = default;
  explicit Loss(Options options) : options_(std::move(options)) {
    if constexpr (requires { options_.weight; }) hold("weight", options_.weight);
    if constexpr (requires { options_.pos_weight; }) hold("pos_weight", options_.pos_weight);
    if constexpr (requires { options_.mask; }) hold("mask", options_.mask);
  }
  virtual Tensor forward(const Tensor& x, const Tensor& target) const { return kLoss(x, target, options_); }

 private:
  void hold(const char* name, Tensor& value) {
    if (value.defined() && !value.requires_grad()) value = this->buffer(name, value.detach());
  }
  Options options_;
};

struct CrossEntropy : Loss<ClassLossOptions, cross_entropy> {
  using Loss::Loss;
};
struct CrossEntropyFromProbs : Loss<ClassLossOptions, cross_entropy_from_probs> {
  using Loss::Loss;
};
struct NLLLoss : Loss<ClassLossOptions, nll_loss> {
  using Loss::Loss;
};
struct BCEWithLogits : Loss<BinaryLogitOptions, binary_cross_entropy_with_logits> {
  using Loss::Loss;
};
struct BCELoss : Loss<BinaryLossOptions, binary_cross_entropy> {
  using Loss::Loss;
};
struct MSELoss : Loss<LossOptions, mse_loss> {
  using Loss::Loss;
};
struct L1Loss : Loss<LossOptions, l1_loss> {
  using Loss::Loss;
};
struct HuberLoss : Loss<HuberOptions, huber_loss> {
  using Loss::Loss;
};
struct KLDivLoss : Loss<KlDivOptions, kl_div> {
  using Loss::Loss;
};

}  // namespace reel::nn
