// Once a maximum's places are chosen, pooling is linear. So its backward is its adjoint, whose backward is pooling.

#include "pooling.hpp"

#include "windows.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using backend::Pooling;
using core::Array;
using core::Sliding;

struct PoolSettings {
  Pooling rule;
  bool counts_padding;
  backend::Windows windows;
  const tape::Op *op, *adjoint;
  bool unpools = false;
};

/// `choice` is null for an average, and for a maximum that has yet to choose.
Tensor record_pooling(const PoolSettings& settings, const Tensor& given, const Array* choice = nullptr) {
  const Tensor images = core::channels_last(given);
  const Array& source = images.array();
  const int64_t channels = source.shape()[1];
  Array result = core::new_images(settings.windows, settings.unpools, channels, source);
  const Array chosen =
      settings.rule == Pooling::max ? Array::like(result, result.dtype()) : (choice ? *choice : Array());
  if (const core::Backend& on = source.backend(); source.count() > 0) {
    core::launch(on, settings.unpools ? on.unpool : on.pool,
                 backend::PoolCall{source.dtype(), settings.rule, settings.counts_padding, settings.windows, channels,
                                   (settings.unpools ? result : source).address(),
                                   (settings.unpools ? source : result).address(), chosen.address()});
  }
  return tape::record(*settings.op, std::move(result), {&images}, {.extras = {&chosen, chosen.defined() ? 1U : 0U}},
                      settings);
}

void pooling_backward(tape::Backward& pass) {
  PoolSettings settings = pass.attributes<PoolSettings>();
  std::swap(settings.op, settings.adjoint);
  settings.unpools = !settings.unpools;
  if (settings.rule == Pooling::max) settings.rule = Pooling::chosen;
  pass.give(0, record_pooling(settings, pass.grad(), pass.find(tape::Saved::extra(0))));
}

constexpr tape::Op kMaxPool{"max_pool2d", pooling_backward};
constexpr tape::Op kAvgPool{"avg_pool2d", pooling_backward};
constexpr tape::Op kAdaptivePool{"adaptive_avg_pool2d", pooling_backward};
constexpr tape::Op kUnpool{"unpool2d", pooling_backward};

Sliding sliding_of(Size2d size, const MaxPool2dOptions& options) {
  return {size, options.stride == 0 ? size : options.stride, options.padding, options.dilation, options.ceil_mode};
}

Sliding sliding_of(Size2d size, const AvgPool2dOptions& options) {
  return sliding_of(size, MaxPool2dOptions{options.stride, options.padding, 1, options.ceil_mode});
}

Tensor pool_windows(const tape::Op& op, Pooling rule, const Tensor& x, const Sliding& sliding, bool counts_padding) {
  tape::common_float(op.name, {&x});
  const Tensor images = core::as_images(op.name, x);
  sliding.check(op.name);
  if (2 * sliding.padding.height > sliding.size.height || 2 * sliding.padding.width > sliding.size.width) {
    core::fail("{}: padding must be at most half the kernel size {}, got {}", op.name, core::text_of(sliding.size),
               core::text_of(sliding.padding));
  }
  const backend::Windows windows = sliding.over(op.name, images.shape());
  if (rule == Pooling::max && windows.rows.extent() > backend::kLargestWindow / windows.columns.extent()) {
    core::fail("{}: a window may span at most {} pixels, got {}x{}", op.name, backend::kLargestWindow,
               windows.rows.extent(), windows.columns.extent());
  }
  return core::batched_like(x, record_pooling({rule, counts_padding, windows, &op, &kUnpool}, images));
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d size, const MaxPool2dOptions& options) {
  return pool_windows(kMaxPool, Pooling::max, x, sliding_of(size, options), false);
}

Tensor avg_pool2d(const Tensor& x, Size2d size, const AvgPool2dOptions& options) {
  return pool_windows(kAvgPool, Pooling::average, x, sliding_of(size, options), options.count_include_pad);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  const char* op = kAdaptivePool.name;
  tape::common_float(op, {&x});
  const Tensor images = core::as_images(op, x);
  core::require_range(op, "the output size", output_size, 1);
  if (output_size == 1) return x.mean({-2, -1}, true);  // A reduction reads any layout where it lies.
  const Shape& shape = images.shape();
  const backend::Windows windows{shape[0], {shape[2], output_size.height}, {shape[3], output_size.width}};
  return core::batched_like(x, record_pooling({Pooling::average, false, windows, &kAdaptivePool, &kUnpool}, images));
}

std::string MaxPool2d::describe() const { return sliding_of(size_, options_).describe(size_); }

std::string AvgPool2d::describe() const {
  return sliding_of(size_, options_).describe(size_) + (options_.count_include_pad ? "" : ", padding not counted");
}

std::string AdaptiveAvgPool2d::describe() const { return core::text_of(output_size_); }

}  // namespace reel::nn
