// The losses that compare element with element.

#include "../autograd/ops/apply.hpp"
#include "../autograd/ops/op.hpp"
#include "losses.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::fail;
using tape::apply;

void check_pair(const char* op, const Tensor& x, const Tensor& target) {
  tape::common_float(op, {&x, &target});
  if (x.shape() != target.shape()) {
    fail(
        "{}: an input of shape {} needs a target of that shape, got {}.\nA loss never broadcasts; reshape one of them.",
        op, x.shape(), target.shape());
  }
}

const Tensor& checked_weight(const char* op, const char* name, const Tensor& weight, const Tensor& x) {
  tape::require_one_device(op, {&x, &weight});
  if (!core::broadcasts_to(weight.shape(), x.shape())) {
    fail("{}: a {} of shape {} does not broadcast to the input's shape {}", op, name, weight.shape(), x.shape());
  }
  return weight;
}

Tensor reduced(Tensor losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean && losses.numel() > 0 ? losses.mean() : losses.sum();
}

Tensor weighted(const char* op, Tensor losses, const Tensor& weight) {
  if (!weight.defined()) return losses;
  return apply<formula::Scale>(checked_weight(op, "weight", weight, losses), std::move(losses));
}

}  // namespace

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const BinaryLogitOptions& options) {
  constexpr const char* kName = formula::BinaryLogitLoss::traits.name;
  check_pair(kName, logits, target);
  const TensorOrNumber factor = options.pos_weight.defined()
                                    ? TensorOrNumber(checked_weight(kName, "pos_weight", options.pos_weight, logits))
                                    : TensorOrNumber(1);
  return reduced(weighted(kName, apply<formula::BinaryLogitLoss>(logits, target, factor), options.weight),
                 options.reduction);
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const BinaryLossOptions& options) {
  constexpr const char* kName = formula::BinaryLoss::traits.name;
  check_pair(kName, probabilities, target);
  return reduced(weighted(kName, apply<formula::BinaryLoss>(probabilities, target), options.weight), options.reduction);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
  check_pair("mse_loss", x, target);
  return reduced(apply<formula::SquaredError>(x, target), options.reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
  check_pair("l1_loss", x, target);
  return reduced(abs(x - target), options.reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberOptions& options) {
  check_pair("huber_loss", x, target);
  if (!(options.delta > 0)) fail("huber_loss: delta must be positive, got {}", options.delta);
  return reduced(apply<formula::HuberLoss>(x, target, options.delta), options.reduction);
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options) {
  check_pair("kl_div", log_probabilities, target);
  if (options.batchmean && options.reduction != Reduction::mean) fail("kl_div: batchmean needs the reduction mean");
  Tensor losses = options.log_target ? scaled(exp(target), target - log_probabilities)
                                     : apply<formula::KlDivergence>(log_probabilities, target);
  if (options.batchmean && losses.ndim() > 0 && losses.numel() > 0) return losses.sum() / losses.size(0);
  return reduced(std::move(losses), options.reduction);
}

}  // namespace reel::nn
