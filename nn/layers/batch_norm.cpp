#include "batch_norm.hpp"

#include <cmath>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/tape/write.hpp"
#include "../../tensor/side_effects.hpp"
#include "composite.hpp"
#include "standardize.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::Array;
using core::fail;
using tape::Backward;

enum NormInput : uint8_t { kValues, kScale, kShift };
constexpr int kStandardizers = tape::Saved::extra(0);

/// The part of a call that both passes have. `x` is dense, in any order of its axes.
backend::BatchNormCall norm_call(const BatchNormOptions& options, const Array& x, const Array* weight,
                                 const Array& standardizers) {
  const int64_t channels = x.shape()[1], inner = channels > 1 ? x.strides()[1] : x.shape().product(2, x.rank());
  backend::BatchNormCall call{};
  call.dtype = x.dtype();
  call.lines = {x.count() / (channels * inner), channels, inner};
  call.training = options.training;
  call.momentum = options.momentum;
  call.eps = options.eps;
  call.x = x.address();
  call.weight = weight ? weight->address() : nullptr;
  call.standardizers = standardizers.address();
  return call;
}

void give_fused_norm_gradients(Backward& pass) {
  const Array& x = pass.saved(kValues);
  // The gradient of x replaces that of the result, once that is in the layout of x and is ours.
  const bool fits = pass.grad().array().permuted(x.memory_order()).is_contiguous();
  Array result = fits && (owns_grad(pass) || !pass.wants(kValues)) ? pass.grad().array() : Array::like(x, x.dtype());
  if (!fits) core::copy_into(result, pass.grad().array());
  Array weight_grad({x.shape()[1]}, x.dtype(), x.backend()), bias_grad = Array::like(weight_grad, x.dtype());
  backend::BatchNormCall call =
      norm_call(pass.attributes<BatchNormOptions>(), x, pass.find(kScale), pass.saved(kStandardizers));
  call.grad = (fits ? pass.grad().array() : result).address();
  call.out = pass.wants(kValues) ? result.address() : nullptr;
  call.weight_grad = weight_grad.address();
  call.bias_grad = bias_grad.address();
  core::launch(x.backend(), x.backend().batch_norm, call);
  if (pass.wants(kValues)) pass.give(kValues, std::move(result));
  if (pass.wants(kScale)) pass.give(kScale, std::move(weight_grad));
  if (pass.wants(kShift)) pass.give(kShift, std::move(bias_grad));
}

void give_composite_norm_gradients(Backward& pass) {
  const auto& options = pass.attributes<BatchNormOptions>();
  tape::give_through(pass, [&](const Tensors& in) {
    const Tensor& x = in[kValues];
    Axes others = 0;
    Shape per_channel = x.shape()[1];
    for (int axis = 2; axis < x.ndim(); ++axis) others.push_back(axis), per_channel.push_back(1);
    Tensor y = tape::Standardizing{others, true, options.training, options.eps}(x, pass.saved(kStandardizers));
    if (in[kScale].defined()) y = y * in[kScale].reshape(per_channel);
    return in[kShift].defined() ? y + in[kShift].reshape(per_channel) : y;
  });
}

constexpr tape::Op kBatchNorm{"batch_norm", [](Backward& pass) {
                                if (pass.grad().numel() == 0) return tape::give_zeros(pass);
                                pass.builds_graph() ? give_composite_norm_gradients(pass)
                                                    : give_fused_norm_gradients(pass);
                              }};

void check_norm_options(const char* op, double momentum, double eps) {
  if (!(momentum >= 0 && momentum <= 1)) fail("{}: momentum must be from 0 to 1, got {}", op, momentum);
  if (!(eps >= 0 && std::isfinite(eps))) fail("{}: eps must be finite and not negative, got {}", op, eps);
}

void check_norm_operands(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                         const Tensor& bias, bool training) {
  const Shape& shape = x.shape();
  if (shape.rank() < 2) fail("batch_norm: expected an input of shape (N, C, ...), got {}", shape);
  for (const auto& [name, operand] : {std::pair{"running_mean", &running_mean},
                                      {"running_var", &running_var},
                                      {"weight", &weight},
                                      {"bias", &bias}}) {
    if (operand->defined() && operand->shape() != Shape{shape[1]}) {
      fail("batch_norm: an input of shape {} needs a {} of shape ({}), got {}", shape, name, shape[1],
           operand->shape());
    }
  }
  if (running_mean.defined() != running_var.defined() || (!training && !running_mean.defined())) {
    fail("batch_norm: pass both running_mean and running_var, or neither of them and {{.training = true}}");
  }
  for (const Tensor* running : {&running_mean, &running_var}) {
    if (running->defined() && (tape::needs_grad(*running) || !is_float(running->dtype()))) {
      fail(
          "batch_norm: the running statistics must be floats that need no gradient. They come before the weight and "
          "bias.");
    }
  }
  if (training && shape[1] > 0 && x.numel() == shape[1]) {
    fail(
        "batch_norm: training needs more than one value per channel, got an input of shape {}.\nUse a larger batch, "
        "drop a last batch of one, or call eval().",
        shape);
  }
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
  const DType dtype = tape::common_float(kBatchNorm.name, {&x, &running_mean, &running_var, &weight, &bias});
  check_norm_operands(x, running_mean, running_var, weight, bias, options.training);
  check_norm_options(kBatchNorm.name, options.momentum, options.eps);
  const Tensor values = x.array().is_dense() ? x.to(dtype) : x.to(dtype).contiguous();
  const Tensor scale = tape::dense_as(weight, dtype), shift = tape::dense_as(bias, dtype);
  const Tensor means = tape::dense_as(running_mean, dtype), variances = tape::dense_as(running_var, dtype);
  const core::Backend& on = x.array().backend();
  const Array standardizers = tape::new_standardizers(x.shape()[1], dtype, on);
  Array result = Array::like(values.array(), dtype);
  if (x.numel() > 0) {
    backend::BatchNormCall call = norm_call(options, values.array(), tape::array_or_null(scale), standardizers);
    const auto data = [](const Tensor& t) { return t.defined() ? t.array().address() : nullptr; };
    call.bias = data(shift);
    call.out = result.address();
    // A forward pass that recompute or gradcheck repeats is no new batch.
    const bool updates = options.training && means.defined() && !core::NoSideEffects::is_active();
    if (updates || !options.training) {
      call.running_mean = data(means);
      call.running_var = data(variances);
    }
    if (updates) {
      tape::Write mean_write(kBatchNorm.name, {&running_mean}), variance_write(kBatchNorm.name, {&running_var});
      core::launch(on, on.batch_norm, call);
      mean_write.run([&] {
        if (!means.is(running_mean)) core::copy_into(running_mean.array(), means.array());
      });
      variance_write.run([&] {
        if (!variances.is(running_var)) core::copy_into(running_var.array(), variances.array());
      });
    } else {
      core::launch(on, on.batch_norm, call);
    }
  }
  return tape::record(kBatchNorm, std::move(result), {&values, &scale, &shift},
                      {.inputs = tape::Keep::kAll, .extras = {&standardizers, 1}}, options);
}

template <int kSpatialAxes>
BatchNorm<kSpatialAxes>::BatchNorm(int64_t channels, const BatchNormModuleOptions& options)
    : weight(options.affine ? this->parameter("weight", ones({channels}, {options.dtype, options.device})) : Tensor()),
      bias(options.affine ? this->parameter("bias", zeros({channels}, {options.dtype, options.device})) : Tensor()),
      running_mean(options.track_running_stats
                       ? this->buffer("running_mean", zeros({channels}, {options.dtype, options.device}))
                       : Tensor()),
      running_var(options.track_running_stats ? this->buffer("running_var", ones_like(running_mean)) : Tensor()),
      num_batches_tracked(options.track_running_stats
                              ? this->buffer("num_batches_tracked", zeros({}, {DType::i64, options.device}))
                              : Tensor()),
      channels_(channels),
      options_(options) {
  check_norm_options("BatchNorm", options.momentum.value_or(0), options.eps);
}

template <int kSpatialAxes>
Tensor BatchNorm<kSpatialAxes>::forward(const Tensor& x) const {
  if ((x.ndim() != kSpatialAxes + 2 && (kSpatialAxes > 1 || x.ndim() != 2)) || x.shape()[1] != channels_) {
    fail("BatchNorm{}d: expected an input of shape {}, got {}", kSpatialAxes,
         kSpatialAxes == 1 ? core::text("(N, {0}) or (N, {0}, L)", channels_) : core::text("(N, {}, H, W)", channels_),
         x.shape());
  }
  this->require_reachable_mode("BatchNorm");
  const bool tracks = this->is_training() && options_.track_running_stats;
  if (tracks && !options_.momentum) program::forbid_replay("it has a batch norm without a momentum");
  const double momentum =
      tracks && !options_.momentum ? 1 / (num_batches_tracked.item() + 1) : options_.momentum.value_or(0);
  Tensor result = batch_norm(x, running_mean, running_var, weight, bias,
                             {this->is_training() || !options_.track_running_stats, momentum, options_.eps});
  if (tracks && x.numel() > 0 && !core::NoSideEffects::is_active()) num_batches_tracked += 1;
  if (!weight.defined()) this->note_modal_result("BatchNorm", result);
  return result;
}

template <int kSpatialAxes>
std::string BatchNorm<kSpatialAxes>::describe() const {
  return core::text("{}{}{}", channels_, options_.affine ? "" : ", not affine",
                    options_.track_running_stats ? "" : ", no running statistics");
}

template class BatchNorm<1>;
template class BatchNorm<2>;

}  // namespace reel::nn
