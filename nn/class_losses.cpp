// nll_loss and the cross-entropies: one op with three kinds of scores and two kinds of target.

#include "../autograd/ops/apply.hpp"
#include "../autograd/ops/creation.hpp"
#include "../autograd/ops/indexing.hpp"
#include "../autograd/ops/op.hpp"
#include "../autograd/ops/reductions.hpp"
#include "losses.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using backend::Scores;
using core::Array;
using core::fail;
using tape::Backward;

enum Input : uint8_t { kScores, kTarget, kClassWeight, kMask };
constexpr int kCache = tape::Saved::extra(0);

struct Settings {
  Scores scores;
  Reduction reduction;
  bool dense;
  int axis;
  int64_t ignore_index;
  double smoothing;
};

backend::ClassLossCall describe_call(const char* op, const Settings& settings, const Array& x, const Array& target,
                                     const Array* weight, const Array* mask, const Array& cache, const Array& out) {
  return {.op = op,
          .scores = settings.scores,
          .dtype = x.dtype(),
          .reduction = settings.reduction,
          .lines = core::lines_of(x.shape(), settings.axis),
          .x = x.address(),
          .labels = settings.dense ? nullptr : target.address<int64_t>(),
          .dense = settings.dense ? target.address() : nullptr,
          .weight = tape::data_or_null(weight),
          .mask = mask ? mask->address<bool>() : nullptr,
          .ignore_index = settings.ignore_index,
          .smoothing = settings.smoothing,
          .cache = cache.address(),
          .grad = nullptr,
          .out = out.address()};
}

void give_fused_gradient(Backward& pass) {
  const Array& x = pass.saved(kScores);
  const Array grad = core::contiguous(pass.grad().array());
  Array result(x.shape(), x.dtype(), x.backend());
  backend::ClassLossCall call = describe_call(pass.op().name, pass.attributes<Settings>(), x, pass.saved(kTarget),
                                              pass.find(kClassWeight), pass.find(kMask), pass.saved(kCache), result);
  call.grad = grad.address();
  if (x.count() > 0) core::launch(x.backend(), &core::Backend::class_loss_backward, call);
  pass.give(kScores, std::move(result));
}

/// The same formulas as the kernels', in differentiable ops. It also gives a dense target its gradient.
void give_composite_gradients(Backward& pass, bool of_scores) {
  const auto& settings = pass.attributes<Settings>();
  const int axis = settings.axis;
  Tensor x = pass.input(kScores), target = pass.input(kTarget);
  const auto constant = [&](double value) { return full({}, value, {x.dtype(), x.device()}); };
  const int64_t classes = x.shape()[axis];
  Shape per_class;
  for (int i = axis; i < x.ndim(); ++i) per_class.push_back(i == axis ? classes : 1);

  const Tensor given_weight = pass.input(kClassWeight), mask = pass.input(kMask);
  const Tensor weight = given_weight.defined() ? given_weight.reshape(per_class) : constant(1);
  Tensor kept = mask.defined() ? mask.unsqueeze(axis) : full({}, true, {.device = x.device()});
  if (!settings.dense) {
    const Tensor labels = target.unsqueeze(axis);
    kept = kept & (labels != settings.ignore_index);
    target = (labels == arange(classes, {.device = x.device()}).reshape(per_class)).to(x.dtype());
  }
  x = where(kept, x, 1);
  const Tensor upstream = settings.reduction == Reduction::none ? pass.grad().unsqueeze(axis) : pass.grad();
  const Tensor g = where(kept, scaled(Tensor(pass.saved(kCache).sliced(0, 0, 1)), upstream), 0);
  const Tensor share = formula::class_share(where(kept, target, 0), weight, constant(1 - settings.smoothing),
                                            constant(settings.smoothing / static_cast<double>(classes)));
  if (settings.dense && pass.wants(kTarget)) {
    const Tensor log_p = settings.scores == Scores::logits ? log_softmax(x, axis) : log(x);
    pass.give(kTarget, scaled(g, scaled(weight * (settings.smoothing - 1), log_p)));
  }
  if (!of_scores) return;
  switch (settings.scores) {
    case Scores::logits:
      return pass.give(kScores, formula::logit_grad(g, softmax(x, axis), share, sum(share, axis, true)));
    case Scores::log_probabilities: return pass.give(kScores, -scaled(share, g));
    case Scores::probabilities:
      return pass.give(kScores, formula::probability_grad(g, where((share == 0) & (x == 0), 1, x), share));
  }
}

void class_loss_backward(Backward& pass) {
  const bool on_tape = pass.wants(kScores) && pass.builds_graph();
  if (pass.wants(kScores) && !on_tape) give_fused_gradient(pass);
  if (on_tape || pass.wants(kTarget)) give_composite_gradients(pass, on_tape);
}

constexpr tape::Op kCrossEntropy{"cross_entropy", class_loss_backward};
constexpr tape::Op kFromProbs{"cross_entropy_from_probs", class_loss_backward};
constexpr tape::Op kNllLoss{"nll_loss", class_loss_backward};

const char* name_of(Scores scores) {
  if (scores == Scores::logits) return "logits";
  return scores == Scores::probabilities ? "probabilities" : "log-probabilities";
}

int axis_for_labels(const char* op, Scores scores, const Shape& shape, const Shape& target, std::optional<Axis> given) {
  const int last = shape.rank() - 1, axis = given ? core::resolve_axis(op, *given, shape) : std::min(1, last);
  const bool fits_last = axis != last && !given && shape.without(last) == target;
  if (shape.without(axis) != target) {
    const char* hint = fits_last ? "\nIf the classes are on the last axis, pass {.axis = -1}." : "";
    if (target == shape && scores == Scores::logits) hint = "\nA one-hot target must be a float: use to(DType::f32).";
    fail("{}: {} {} with classes on axis {} need a target of shape {}, got {}.{}", op, name_of(scores), shape, axis,
         shape.without(axis), target, hint);
  }
  if (fits_last) {
    fail(
        "{}: {} {} and a target of shape {} fit classes on axis 1 and on the last axis.\n"
        "Say which, with {{.axis = 1}} or {{.axis = -1}}.",
        op, name_of(scores), shape, target);
  }
  return axis;
}

int axis_for_dense(const char* op, Scores scores, const Shape& shape, const Shape& target,
                   const ClassLossOptions& options) {
  if (target != shape) {
    fail("{}: {} {} need a dense target of the same shape, got {}.\n{}", op, name_of(scores), shape, target,
         scores == Scores::logits ? "If it holds class indices, convert it with to(DType::i64)."
                                  : "If it holds class indices, use one_hot.");
  }
  if (options.ignore_index != ClassLossOptions().ignore_index) {
    fail("{}: ignore_index means nothing for a dense target. Drop positions with a mask.", op);
  }
  if (!options.axis && scores == Scores::logits && shape.rank() > 2) {
    fail(
        "{}: logits {} with a dense target could have their classes on any axis.\n"
        "Say which, with {{.axis = 1}} or {{.axis = -1}}.",
        op, shape);
  }
  return core::resolve_axis(op, options.axis.value_or(-1), shape);
}

void check_options(const char* op, Scores scores, const Shape& shape, int axis, const ClassLossOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("{}: label_smoothing must be from 0 to 1, got {}", op, options.label_smoothing);
  }
  if (scores == Scores::log_probabilities && options.label_smoothing != 0) {
    fail("{}: it has no label_smoothing. Use cross_entropy.", op);
  }
  if (const Tensor& weight = options.weight; weight.defined() && weight.shape() != Shape{shape[axis]}) {
    fail("{0}: {1} classes need a weight of shape ({1}), got {2}", op, shape[axis], weight.shape());
  }
  if (tape::needs_grad(options.weight)) fail("{}: the class weights cannot get a gradient. Pass their detach().", op);
  if (options.mask.defined() && options.mask.shape() != shape.without(axis)) {
    fail("{}: the mask needs the shape of the unreduced loss, {}, got {}", op, shape.without(axis),
         options.mask.shape());
  }
}

Tensor class_loss(const tape::Op& op, Scores scores, const Tensor& given_x, const Tensor& given_target, bool dense,
                  const ClassLossOptions& options) {
  tape::require_one_device(op.name, {&given_x, &given_target, &options.mask});
  const DType dtype = tape::common_float(op.name, {&given_x, dense ? &given_target : nullptr, &options.weight});
  const Shape& shape = given_x.shape();
  if (shape.empty()) fail("{}: the {} need an axis of classes, got shape ()", op.name, name_of(scores));
  if (!dense && given_target.dtype() != DType::i64) tape::as_indices(op.name, given_target);  // Only to check.
  const int axis = dense ? axis_for_dense(op.name, scores, shape, given_target.shape(), options)
                         : axis_for_labels(op.name, scores, shape, given_target.shape(), options.axis);
  check_options(op.name, scores, shape, axis, options);
  if (!dense && shape[axis] == 0 && given_target.numel() > 0) fail("{}: shape {} has no classes", op.name, shape);

  const Tensor x = tape::dense_as(given_x, dtype);
  const Tensor target = tape::dense_as(given_target, dense ? dtype : DType::i64);
  const Tensor weight = tape::dense_as(options.weight, dtype);
  const Tensor mask = tape::dense_as(options.mask, DType::boolean);
  const Settings settings{scores, options.reduction, dense, axis, options.ignore_index, options.label_smoothing};
  const core::Backend& on = x.array().backend();
  const Shape positions = shape.without(axis);
  const Array cache({1 + (scores == Scores::logits ? 2 * positions.product(0, positions.rank()) : 0)}, dtype, on);
  Array result(options.reduction == Reduction::none ? positions : Shape(), dtype, on);
  if (x.numel() > 0) {
    core::launch(on, &core::Backend::class_loss,
                 describe_call(op.name, settings, x.array(), target.array(), tape::array_or_null(weight),
                               tape::array_or_null(mask), cache, result));
  } else {
    core::fill(result, 0);
    core::fill(cache, 0);
  }
  return tape::record(op, std::move(result), {&x, &target, &weight, &mask},
                      {.inputs = tape::Keep::kAll, .extras = {&cache, 1}}, settings);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassLossOptions& options) {
  return class_loss(kCrossEntropy, Scores::logits, logits, target, is_float(target.dtype()), options);
}

Tensor cross_entropy_from_probs(const Tensor& probabilities, const Tensor& target, const ClassLossOptions& options) {
  return class_loss(kFromProbs, Scores::probabilities, probabilities, target, true, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const ClassLossOptions& options) {
  return class_loss(kNllLoss, Scores::log_probabilities, log_probabilities, target, false, options);
}

}  // namespace reel::nn
