// The sum of y * conv2d(x, weight) is linear in each of x, weight and y. Its three gradients are conv_transpose2d, the
// weight's gradient and conv2d itself, so the backward of each is made of the other two, to any order.

#include "convolution.hpp"

#include "linear.hpp"
#include "windows.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::Array;
using core::channels_last;
using core::fail;
using core::Sliding;
using tape::Backward;

struct Geometry {
  backend::Windows windows;
  int64_t groups, x_channels, y_channels;  ///< Channels per group.
  bool zero_absorbs = false;  ///< Set in a backward pass, where a factor of 0 beats an infinite or NaN one.
};

/// The inputs of all three ops. Each op lacks the one that it computes.
enum Role : uint8_t { kX, kWeight, kY, kBias };

void convolution_backward(Backward& pass);

constexpr tape::Op kConvolutions[] = {{"conv_transpose2d", convolution_backward},
                                      {"conv2d_weight_grad", convolution_backward},
                                      {"conv2d", convolution_backward}};

/// Computes the factor `wanted` from the other two, which have the kernels' layout. `bias` may be null.
Array run_convolution(Role wanted, const Geometry& g, const Tensor* factors, const Array* bias) {
  const Array &one = factors[wanted == kX ? kY : kX].array(),
              &other = factors[wanted == kWeight ? kY : kWeight].array();
  const Shape weight_shape{g.groups * g.y_channels, g.x_channels, g.windows.rows.size, g.windows.columns.size};
  const int64_t channels = g.groups * (wanted == kX ? g.x_channels : g.y_channels);
  Array result = wanted == kWeight ? Array(weight_shape, one.dtype(), one.backend())
                                   : core::new_images(g.windows, wanted == kX, channels, one);
  if (one.count() == 0 || other.count() == 0) {
    const bool is_bias = bias != nullptr && wanted != kWeight;
    is_bias ? core::copy_into(result, core::reshaped(*bias, {channels, 1, 1})) : core::fill(result, 0);
    return result;
  }
  const auto data = [&](Role role) { return (role == wanted ? result : factors[role].array()).address(); };
  const core::Backend& kernels = one.backend();
  core::launch(
      one.backend(),
      wanted == kY ? kernels.convolve : (wanted == kX ? kernels.convolve_transposed : kernels.convolve_to_weight),
      backend::ConvolutionCall{one.dtype(), g.windows, g.groups, g.x_channels, g.y_channels, data(kX), data(kWeight),
                               data(kY), bias ? bias->address() : nullptr, g.zero_absorbs});
  return result;
}

Tensor record_convolution(Role wanted, const Geometry& g, const Tensor* factors, const Tensor& bias = {}) {
  const Tensor* inputs[] = {factors + kX, factors + kWeight, factors + kY, &bias};
  inputs[wanted] = nullptr;
  // Each factor's gradient needs the other factor.
  const int first = wanted == kX ? kY : kX, second = wanted == kWeight ? kY : kWeight;
  const uint64_t kept =
      tape::input_bit(first, factors[second].requires_grad()) | tape::input_bit(second, factors[first].requires_grad());
  return tape::record(kConvolutions[wanted], run_convolution(wanted, g, factors, tape::array_or_null(bias)),
                      tape::Inputs(inputs), {.inputs = kept}, g);
}

void convolution_backward(Backward& pass) {
  Geometry g = pass.attributes<Geometry>();
  g.zero_absorbs = true;
  const auto computed = static_cast<Role>(&pass.op() - kConvolutions);
  Tensor factors[] = {pass.input(kX), pass.input(kWeight), pass.input(kY)};
  factors[computed] = computed == kWeight ? pass.grad().contiguous() : channels_last(pass.grad());
  // The weight's kernel can sum the bias's gradient while it has y in the cache.
  if (computed == kY && pass.wants(kWeight) && pass.wants(kBias) && !pass.builds_graph() && factors[kX].numel() > 0) {
    Array bias_grad(pass.input_shape(kBias), factors[kY].dtype(), factors[kY].array().backend());
    pass.give(kWeight, run_convolution(kWeight, g, factors, &bias_grad));
    pass.give(kBias, std::move(bias_grad));
  } else {
    if (pass.wants(kWeight)) pass.give(kWeight, record_convolution(kWeight, g, factors));
    if (pass.wants(kBias)) pass.give(kBias, factors[computed].sum({0, 2, 3}));
  }
  for (const Role role : {kX, kY}) {
    if (pass.wants(role)) pass.give(role, record_convolution(role, g, factors));
  }
}

/// Checks the tensors of a call with `axes` spatial axes.
void check_operands(const char* op, int axes, bool transposed, const Tensor& x, const Tensor& weight,
                    const Tensor& bias, int64_t groups) {
  const Shape &shape = x.shape(), &kernel = weight.shape();
  if (kernel.rank() != axes + 2) {
    fail("{}: the weight must have shape ({} / groups, {}), got {}", op, transposed ? "in, out" : "out, in",
         axes == 1 ? "K" : "KH, KW", kernel);
  }
  if (groups < 1 || groups > INT32_MAX || kernel[0] % groups != 0) {
    fail("{}: groups must be positive and divide the first size of the weight {}, got {}", op, kernel, groups);
  }
  const int64_t in = transposed ? kernel[0] : kernel[1] * groups, out = transposed ? kernel[1] * groups : kernel[0];
  const int channel_axis = shape.rank() - axes - 1;
  if (channel_axis < 0 || channel_axis > 1 || shape[channel_axis] != in) {
    const char* hint = channel_axis == 0 && in == 1 ? "\nAdd the axis of channels with unsqueeze(1)." : "";
    if (channel_axis == 1 && shape.back() == in) hint = "\nIf the channels are last, move them with permute.";
    fail(
        "{0}: a weight of shape {1} with groups = {2} needs an input of shape (N, {3}, {4}) or ({3}, {4}), got {5}.{6}",
        op, kernel, groups, in, axes == 1 ? "L" : "H, W", shape, hint);
  }
  if (bias.defined() && bias.shape() != Shape{out}) {
    fail("{}: a weight of shape {} needs a bias of shape ({}), got {}", op, kernel, out, bias.shape());
  }
}

/// The op on a batch of checked images.
Tensor convolve_images(const char* op, Role wanted, const Tensor& images, const Tensor& weight, const Tensor& bias,
                       const backend::Windows& windows, int64_t groups) {
  const DType dtype = tape::common_float(op, {&images, &weight, &bias});
  Tensor factors[3];
  factors[wanted == kY ? kX : kY] = channels_last(images.to(dtype));
  factors[kWeight] = weight.to(dtype).contiguous();
  return record_convolution(wanted, {windows, groups, weight.shape()[1], weight.shape()[0] / groups}, factors,
                            bias.defined() ? bias.to(dtype).contiguous() : bias);
}

Size2d kernel_of(const Tensor& weight) { return {weight.shape()[2], weight.shape().back()}; }

template <class Options>
Sliding sliding_of(const char* op, Size2d kernel, const Options& options) {
  const Sliding sliding{kernel, options.stride, options.padding, options.dilation};
  sliding.check(op);
  return sliding;
}

/// A module's weight, of `shape` but with its second size divided among the groups.
template <class Options>
Tensor new_weight(const char* module, Shape shape, const Options& options) {
  sliding_of(module, {shape[2], shape.back()}, options);
  core::require_range(module, "the numbers of channels", {shape[0], shape[1]}, 0);
  if (options.groups < 1 || shape[0] % options.groups != 0 || shape[1] % options.groups != 0) {
    fail("{}: groups must be positive and divide both numbers of channels, {} and {}, got {}", module, shape[0],
         shape[1], options.groups);
  }
  shape[1] /= options.groups;
  return default_weights(shape, core::checked_count(module, shape.without(0)), {options.dtype, options.device});
}

Tensor new_bias(Module& module, bool wanted, int64_t out, const Tensor& weight) {
  if (!wanted) return {};
  return module.parameter(
      "bias", default_weights({out}, weight.shape().product(1, weight.ndim()), {weight.dtype(), weight.device()}));
}

template <class Options>
std::string describe_convolution(int64_t in, int64_t out, const Tensor& weight, const Tensor& bias,
                                 const Options& options) {
  return core::text("{}, {}, {}{}{}", in, out, sliding_of("describe", kernel_of(weight), options).describe(1),
                    options.groups > 1 ? core::text(", {} groups", options.groups) : "",
                    bias.defined() ? "" : ", no bias");
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  constexpr const char* kOp = "conv1d";
  check_operands(kOp, 1, false, x, weight, bias, options.groups);
  sliding_of(kOp, kernel_of(weight), options);
  const Sliding along_one_row{{1, weight.shape()[2]}, {1, options.stride}, {0, options.padding}, {1, options.dilation}};
  const Tensor row = x.unsqueeze(-2), images = core::as_images(kOp, row);
  const backend::Windows windows = along_one_row.over(kOp, images.shape());
  return core::batched_like(row, convolve_images(kOp, kY, images, weight.unsqueeze(2), bias, windows, options.groups))
      .squeeze(-2);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  constexpr const char* kOp = "conv2d";
  check_operands(kOp, 2, false, x, weight, bias, options.groups);
  const Tensor images = core::as_images(kOp, x);
  const backend::Windows windows = sliding_of(kOp, kernel_of(weight), options).over(kOp, images.shape());
  return core::batched_like(x, convolve_images(kOp, kY, images, weight, bias, windows, options.groups));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  constexpr const char* kOp = "conv_transpose2d";
  check_operands(kOp, 2, true, x, weight, bias, options.groups);
  const Tensor images = core::as_images(kOp, x);
  const Sliding sliding = sliding_of(kOp, kernel_of(weight), options);
  const auto slide = [&](int64_t length, int64_t Size2d::* axis) {
    backend::WindowAxis s{
        0, length, sliding.size.*axis, sliding.stride.*axis, sliding.padding.*axis, sliding.dilation.*axis};
    const int64_t extra = options.output_padding.*axis;
    if (extra < 0 || extra >= std::max(s.stride, s.dilation)) {
      fail("{}: output_padding must be at least 0, and less than the stride or the dilation, got {}", kOp,
           core::text_of(options.output_padding));
    }
    s.input = (length - 1) * s.stride + s.extent() + extra - 2 * s.padding;
    if (s.input < 1)
      fail("{}: padding {} crops away the whole result for an input of shape {}", kOp, core::text_of(options.padding),
           x.shape());
    return s;
  };
  const backend::Windows windows{images.shape()[0], slide(images.shape()[2], &Size2d::height),
                                 slide(images.shape()[3], &Size2d::width)};
  return core::batched_like(x, convolve_images(kOp, kX, images, weight, bias, windows, options.groups));
}

Conv1d::Conv1d(int64_t in, int64_t out, int64_t kernel, const ConvModuleOptions<int64_t>& options)
    : weight(parameter("weight", new_weight("Conv1d", {out, in, kernel}, options))),
      bias(new_bias(*this, options.bias, out, weight)),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

Conv2d::Conv2d(int64_t in, int64_t out, Size2d kernel, const ConvModuleOptions<Size2d>& options)
    : weight(parameter("weight", new_weight("Conv2d", {out, in, kernel.height, kernel.width}, options))),
      bias(new_bias(*this, options.bias, out, weight)),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

ConvTranspose2d::ConvTranspose2d(int64_t in, int64_t out, Size2d kernel, const ConvTranspose2dModuleOptions& options)
    : weight(parameter("weight", new_weight("ConvTranspose2d", {in, out, kernel.height, kernel.width}, options))),
      bias(new_bias(*this, options.bias, out, weight)),
      options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {}

std::string Conv1d::describe() const {
  return describe_convolution(weight.size(1) * options_.groups, weight.size(0), weight, bias, options_);
}

std::string Conv2d::describe() const {
  return describe_convolution(weight.size(1) * options_.groups, weight.size(0), weight, bias, options_);
}

std::string ConvTranspose2d::describe() const {
  const std::string text =
      describe_convolution(weight.size(0), weight.size(1) * options_.groups, weight, bias, options_);
  return options_.output_padding == 0 ? text : text + ", output padding " + core::text_of(options_.output_padding);
}

}  // namespace reel::nn
