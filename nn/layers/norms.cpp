#include "norms.hpp"

#include <cfloat>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/tape/reuse.hpp"
#include "batch_norm.hpp"
#include "composite.hpp"
#include "standardize.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::Array;
using core::fail;
using tape::Backward;

enum RowNormInput : uint8_t { kRows, kGain, kOffset };

struct Normalising {
  bool centred;
  int axes;
  double eps;
  int64_t run = 0;  ///< See RowNormCall.

  backend::RowNormCall call(const Array& x, const Array* weight, const Array& standardizers) const {
    const int64_t rows = standardizers.shape()[1];
    return {.dtype = x.dtype(),
            .rows = rows,
            .length = x.count() / rows,
            .centred = centred,
            .eps = eps,
            .x = x.address(),
            .weight = tape::data_or_null(weight),
            .standardizers = standardizers.address(),
            .run = run};
  }

  Tensor composite(const Tensors& in, const Array& standardizers) const {
    Axes last;
    for (int i = 1; i <= axes; ++i) last.push_back(-i);
    Tensor y = tape::Standardizing{last, centred, true, eps}(in[kRows], standardizers);
    if (in[kGain].defined()) y = y * in[kGain];
    return in[kOffset].defined() ? y + in[kOffset] : y;
  }
};

void row_norm_backward(Backward& pass) {
  const auto& how = pass.attributes<Normalising>();
  const Array& x = pass.saved(kRows);
  if (x.count() == 0) return tape::give_zeros(pass);
  const Array& standardizers = pass.saved(tape::Saved::extra(0));
  if (pass.builds_graph()) {
    return tape::give_through(pass, [&](const Tensors& in) { return how.composite(in, standardizers); });
  }

  // The gradient of x may replace that of the result, unless the weight's or the bias's still needs that.
  const bool in_place = tape::owns_grad(pass) && !pass.wants(kGain) && !pass.wants(kOffset);
  const Array grad = core::contiguous(pass.grad().array());
  backend::RowNormCall call = how.call(x, pass.find(kGain), standardizers);
  call.grad = grad.address();
  Array x_grad, affine_grad;
  const int64_t weights = how.run > 0 ? x.count() / how.run : call.length;
  if (pass.wants(kRows)) {
    const Array* total = accumulator(pass, kRows);
    call.accumulate = total != nullptr;
    if (!total) x_grad = in_place ? grad : Array(x.shape(), x.dtype(), x.backend());
    call.out = (total ? *total : x_grad).address();
  }
  if (pass.wants(kGain) || pass.wants(kOffset)) {
    affine_grad = Array({2 * weights}, x.dtype(), x.backend());
    call.affine_grad = affine_grad.address();
  }
  core::launch(x.backend(), x.backend().row_norm_backward, call);
  if (x_grad.defined()) pass.give(kRows, std::move(x_grad));
  for (const int input : {kGain, kOffset}) {
    if (!pass.wants(input)) continue;
    const Shape& shape = pass.input_shape(input);
    pass.give(input, affine_grad.view(shape, core::row_major_strides(shape), (input - kGain) * weights));
  }
}

constexpr tape::Op kLayerNorm{"layer_norm", row_norm_backward};
constexpr tape::Op kRmsNorm{"rms_norm", row_norm_backward};

void check_options(const char* op, const NormOptions& options) {
  if (options.eps && !(*options.eps >= 0)) fail("{}: eps must not be negative, got {}", op, *options.eps);
  core::checked_count(op, options.shape);
}

/// How many of the last axes are normalised.
int normalised_axes(const char* op, const Shape& x, const Tensor& weight, const Tensor& bias, Shape shape) {
  if (x.empty()) fail("{}: the input needs an axis to normalise, got shape ()", op);
  const Tensor& model = weight.defined() ? weight : bias;
  if (shape.empty()) shape = model.defined() && model.ndim() > 0 ? model.shape() : Shape{x.back()};
  bool fits = shape.rank() <= x.rank();
  for (int i = 1; fits && i <= shape.rank(); ++i) fits = shape[shape.rank() - i] == x[x.rank() - i];
  if (!fits) fail("{}: the input's last axes must be {}, got shape {}", op, shape, x);
  for (const Tensor* given : {&weight, &bias}) {
    if (given->defined() && given->shape() != shape) {
      fail("{}: the {} must have shape {}, got {}", op, given == &weight ? "weight" : "bias", shape, given->shape());
    }
  }
  return shape.rank();
}

Tensor normalise(const tape::Op& op, const Tensor& given_x, const Tensor& given_weight, const Tensor& given_bias,
                 DType dtype, const Normalising& how) {
  const Tensor x = tape::dense_as(given_x, dtype), weight = tape::dense_as(given_weight, dtype),
               bias = tape::dense_as(given_bias, dtype);
  const core::Backend& on = x.array().backend();
  const Array standardizers = tape::new_standardizers(x.shape().product(0, x.ndim() - how.axes), dtype, on);
  Array result(x.shape(), dtype, on);
  if (result.count() > 0) {
    backend::RowNormCall call = how.call(x.array(), tape::array_or_null(weight), standardizers);
    call.bias = tape::data_or_null(tape::array_or_null(bias));
    call.out = result.address();
    core::launch(on, on.row_norm, call);
  }
  return tape::record(op, std::move(result), {&x, &weight, &bias},
                      {.inputs = tape::Keep::kAll, .extras = {&standardizers, 1}}, how);
}

Tensor row_norm(const tape::Op& op, const Tensor& given_x, const Tensor& given_weight, const Tensor& given_bias,
                const NormOptions& options) {
  const DType dtype = tape::common_float(op.name, {&given_x, &given_weight, &given_bias});
  check_options(op.name, options);
  const bool centred = &op == &kLayerNorm;
  const double epsilon = dtype == DType::f32 ? FLT_EPSILON : DBL_EPSILON;
  const Normalising how{centred, normalised_axes(op.name, given_x.shape(), given_weight, given_bias, options.shape),
                        options.eps.value_or(centred ? LayerNormOptions().eps : epsilon)};
  return normalise(op, given_x, given_weight, given_bias, dtype, how);
}

NormOptions module_options(const char* op, const NormOptions& options) {
  if (options.shape.empty()) fail("{}: the shape to normalise needs an axis", op);
  check_options(op, options);
  return options;
}

std::string sizes_of(const Shape& shape) { return shape.rank() == 1 ? std::to_string(shape[0]) : to_string(shape); }

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const NormOptions& options) {
  return row_norm(kLayerNorm, x, weight, bias, options);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, const NormOptions& options) {
  return row_norm(kRmsNorm, x, weight, {}, options);
}

LayerNorm::LayerNorm(const Shape& shape, const LayerNormOptions& options)
    : weight(options.elementwise_affine ? parameter("weight", ones(shape, {options.dtype, options.device})) : Tensor()),
      bias(weight.defined() && options.bias ? parameter("bias", zeros_like(weight)) : Tensor()),
      options_(module_options("LayerNorm", {options.eps, shape})) {}

std::string LayerNorm::describe() const { return sizes_of(options_.shape); }

RMSNorm::RMSNorm(const Shape& shape, const RMSNormOptions& options)
    : weight(options.elementwise_affine ? parameter("weight", ones(shape, {options.dtype, options.device})) : Tensor()),
      options_(module_options("RMSNorm", {options.eps, shape})) {}

std::string RMSNorm::describe() const { return sizes_of(options_.shape); }

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  const DType dtype = tape::common_float("group_norm", {&x, &weight, &bias});
  if (x.ndim() < 2 || groups < 1 || x.shape()[1] % groups != 0) {
    fail("group_norm: expected shape (N, C, ...) with C a multiple of the {} groups, got {}", groups, x.shape());
  }
  const int64_t channels = x.shape()[1], samples = x.shape()[0], positions = x.shape().product(2, x.ndim());
  for (const Tensor* given : {&weight, &bias}) {
    if (!given->defined() || given->shape() == Shape{channels}) continue;
    fail("group_norm: an input of shape {} needs a weight and a bias of shape ({}), got {}", x.shape(), channels,
         given->shape());
  }
  // The CPU's kernel applies a channel's weight itself, if the channel's positions fill a vector and the group is not
  // one of the short rows that it takes several at a time.
  if (positions >= 16 && channels / groups * positions >= 64 && samples > 0 && weight.defined() && bias.defined() &&
      !x.device().is_cuda()) {
    check_options("group_norm", {.eps = eps});
    const Shape runs{samples, groups, channels / groups, 1};
    const auto per_run = [&](const Tensor& values) { return expand(reshape(values, runs.with(0, 1)), runs); };
    return reshape(normalise(kLayerNorm, reshape(x, runs.with(3, positions)), per_run(weight), per_run(bias), dtype,
                             {true, 2, eps, positions}),
                   x.shape());
  }
  const Tensor rows = reshape(x, {samples, groups, channels / groups * positions});
  Tensor y = reshape(layer_norm(rows, {}, {}, {.eps = eps}), x.shape());
  if (!weight.defined() && !bias.defined()) return y;
  // With these statistics, batch_norm only scales and shifts each channel, and does so in one pass.
  const TensorOptions like{y.dtype(), y.device()};
  return batch_norm(y, zeros({channels}, like), ones({channels}, like), weight, bias, {.eps = 0});
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : weight(options.affine ? parameter("weight", ones({channels}, {options.dtype, options.device})) : Tensor()),
      bias(options.affine ? parameter("bias", zeros_like(weight)) : Tensor()),
      groups_(groups),
      channels_(channels),
      eps_(options.eps) {
  if (groups < 1 || channels % groups != 0)
    fail("GroupNorm: {} channels do not make {} equal groups", channels, groups);
}

std::string GroupNorm::describe() const { return core::text("{}, {}", groups_, channels_); }

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  return x / maximum(x.norm(core::resolve_axis("normalize", options.axis, x.shape()), true), options.eps);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityOptions& options) {
  const Shape shape = core::broadcast("cosine_similarity", a.shape(), b.shape());
  const int axis = core::resolve_axis("cosine_similarity", options.axis, shape), from_end = axis - shape.rank();
  const auto unit = [&](const Tensor& x) {
    const bool has_axis = x.ndim() >= -from_end && !shape.empty() && x.size(from_end) == shape[axis];
    return normalize(has_axis ? x : expand(x, shape), {has_axis ? from_end : axis, options.eps});
  };
  return (unit(a) * unit(b)).sum(axis);
}

}  // namespace reel::nn
