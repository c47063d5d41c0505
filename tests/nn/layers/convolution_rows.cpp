// The op table's rows for convolution and pooling, and sweeps over their geometry. The references are made of slices,
// products and reductions.

#include <random>

#include "../../support/op_table.hpp"
#include "helpers.hpp"

namespace test {
namespace {

using In = const Tensors&;
using nn::Size2d;

/// For each tap in row-major order, what all windows see through it.
Tensors taps_of(const Tensor& padded, Size2d size, Size2d stride, Size2d dilation) {
  Tensors taps;
  for (int64_t y = 0; y < size.height; ++y) {
    const Tensor rows =
        padded.slice(2, y * dilation.height, padded.size(2) - (size.height - 1 - y) * dilation.height, stride.height);
    for (int64_t x = 0; x < size.width; ++x) {
      taps.push_back(
          rows.slice(3, x * dilation.width, padded.size(3) - (size.width - 1 - x) * dilation.width, stride.width));
    }
  }
  return taps;
}

Tensor padded(const Tensor& x, Size2d by, double value = 0) {
  return x.pad({by.width, by.width, by.height, by.height}, value);
}

Tensor plain_conv2d(const Tensor& x, const Tensor& weight, const nn::Conv2dOptions& options) {
  const Size2d kernel{weight.size(2), weight.size(3)};
  const Tensor windows = stack(taps_of(padded(x, options.padding), kernel, options.stride, options.dilation), 2);
  const int64_t height = windows.size(3), width = windows.size(4), depth = weight.shape().product(1, 4);
  const Tensor product = matmul(weight.reshape({options.groups, weight.size(0) / options.groups, depth}),
                                windows.reshape({x.size(0), options.groups, depth, height * width}));
  return product.reshape({x.size(0), weight.size(0), height, width});
}

/// Images of `shape`, from a convolution that gives `x`.
Tensor plain_transposed(const Tensor& x, const Tensor& weight, const Shape& shape, const nn::Conv2dOptions& options) {
  const Tensor images = zeros(shape, {x.dtype(), x.device(), true});
  return grad(plain_conv2d(images, weight, options), {images}, {.grad_outputs = {x}})[0];
}

Tensor plain_max_pool(const Tensor& x, Size2d size, const nn::MaxPool2dOptions& options) {
  return stack(taps_of(padded(x, options.padding, -kInf), size, options.stride, options.dilation)).max(0);
}

Tensor plain_avg_pool(const Tensor& x, Size2d size, const nn::AvgPool2dOptions& options) {
  const auto means = [&](const Tensor& images) {
    return stack(taps_of(padded(images, options.padding), size, options.stride, 1)).mean(0);
  };
  return options.count_include_pad ? means(x) : means(x) / means(ones_like(x));
}

Tensor adaptive_means(const Tensor& x, int axis, int64_t count) {
  Tensors means;
  const int64_t length = x.size(axis);
  for (int64_t i = 0; i < count; ++i) {
    means.push_back(x.slice(axis, i * length / count, ((i + 1) * length + count - 1) / count).mean(axis));
  }
  return stack(means, axis);
}

Row conv_row(const std::string& name, std::function<Inputs(int64_t)> inputs, nn::Conv2dOptions options, int64_t large) {
  const auto with_groups = [=](In x) {
    nn::Conv2dOptions all = options;
    if (all.groups == 0) all.groups = x[0].size(1);
    return all;
  };
  return {"conv2d, " + name,
          std::move(inputs),
          [=](In x) { return nn::conv2d(x[0], x[1], x[2], with_groups(x)); },
          [=](In x) { return plain_conv2d(x[0], x[1], with_groups(x)) + per_channel(x[2]); },
          options.groups == 0 ? std::vector<int64_t>{1, 2, 3, 16, 17, 67} : Row().sizes,
          large};
}

constexpr nn::MaxPool2dOptions kOverlapping{.stride = {2, 1}, .padding = 1, .dilation = {1, 2}};
constexpr nn::AvgPool2dOptions kUncounted{.stride = {1, 2}, .padding = {1, 0}, .count_include_pad = false};

Inputs pooled_images(int64_t n) { return {{{2, n, 5, 6}}}; }

const bool added = add_rows({
    conv_row(
        "batch", [](int64_t n) { return Inputs{{{n, 2, 4, 5}}, {{3, 2, 3, 3}}, {{3}}}; }, {.padding = 1}, 700),
    conv_row(
        "input channels", [](int64_t n) { return Inputs{{{2, n, 5, 4}}, {{3, n, 3, 2}}, {{3}}}; }, {.stride = 2}, 900),
    conv_row(
        "output channels", [](int64_t n) { return Inputs{{{2, 4, 6, 4}}, {{2 * n, 2, 2, 3}}, {{2 * n}}}; },
        {.stride = {1, 2}, .padding = {0, 2}, .dilation = {3, 1}, .groups = 2}, 2000),
    conv_row(
        "depthwise", [](int64_t n) { return Inputs{{{2, n, 5, 4}}, {{n, 1, 3, 3}}, {{n}}}; },
        {.padding = 1, .groups = 0}, 900),
    {"conv1d", [](int64_t n) { return Inputs{{{2, 4, n + 3}}, {{6, 2, 3}}}; },
     [](In x) { return nn::conv1d(x[0], x[1], {}, {2, 1, 2, 2}); },
     [](In x) { return plain_conv2d(x[0].unsqueeze(2), x[1].unsqueeze(2), {{1, 2}, {0, 1}, {1, 2}, 2}).squeeze(2); },
     Row().sizes, 30000},
    {"conv_transpose2d", [](int64_t n) { return Inputs{{{2, 4, 3, 2}}, {{4, n, 3, 2}}, {{2 * n}}}; },
     [](In x) {
       return nn::conv_transpose2d(x[0], x[1], x[2],
                                   {.stride = {2, 3}, .padding = {1, 0}, .output_padding = 1, .groups = 2});
     },
     [](In x) {
       return plain_transposed(x[0], x[1], {2, x[2].numel(), 6, 6}, {{2, 3}, {1, 0}, 1, 2}) + per_channel(x[2]);
     },
     Row().sizes, 3000},
    {"conv_transpose2d, into two channels", [](int64_t n) { return Inputs{{{1, n, 2, 3}}, {{n, 2, 4, 4}}, {{2}}}; },
     [](In x) { return nn::conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1}); },
     [](In x) { return plain_transposed(x[0], x[1], {1, 2, 4, 6}, {2, 1}) + per_channel(x[2]); }, Row().sizes, 9000},
    {"max_pool2d", pooled_images, [](In x) { return nn::max_pool2d(x[0], 2); },
     [](In x) { return plain_max_pool(x[0], 2, {2}); }, Row().sizes, 3000},
    {"max_pool2d, overlapping", pooled_images, [](In x) { return nn::max_pool2d(x[0], {3, 2}, kOverlapping); },
     [](In x) { return plain_max_pool(x[0], {3, 2}, kOverlapping); }},
    // The square makes the second derivative go back through the adjoint.
    {"max_pool2d, squared", pooled_images, [](In x) { return pow(nn::max_pool2d(x[0], 3, {1}), 2); },
     [](In x) { return pow(plain_max_pool(x[0], 3, {1}), 2); }},
    {"avg_pool2d", pooled_images, [](In x) { return nn::avg_pool2d(x[0], 3, {.padding = 1}); },
     [](In x) { return plain_avg_pool(x[0], 3, {3, 1}); }, Row().sizes, 3000},
    {"avg_pool2d, padding not counted, squared", pooled_images,
     [](In x) { return pow(nn::avg_pool2d(x[0], {2, 3}, kUncounted), 2); },
     [](In x) { return pow(plain_avg_pool(x[0], {2, 3}, kUncounted), 2); }},
    {"adaptive_avg_pool2d", pooled_images, [](In x) { return nn::adaptive_avg_pool2d(x[0], {3, 8}); },
     [](In x) { return adaptive_means(adaptive_means(x[0], 2, 3), 3, 8); }},
});

/// Compares two functions, and their gradients, at random f64 inputs and at the same in f32.
void check_against(const std::vector<Shape>& shapes, const Function& call, const Function& reference) {
  const auto evaluate = [&](const Function& function, DType dtype, Device on) {
    manual_seed(1);
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(randn(shape).to(dtype).to(on).set_requires_grad(true));
    const Tensor result = function(inputs);
    Tensors all = grad(result, inputs, {.grad_outputs = {randn(result.shape()).to(dtype).to(on)}});
    all.push_back(result.detach());
    return all;
  };
  const Tensors expected = evaluate(reference, DType::f64, Device::cpu());
  for (const DType dtype : {DType::f64, DType::f32}) {
    const Tensors actual = evaluate(call, dtype, device());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO(dtype, ", gradient or last the result: ", i);
      REQUIRE(actual[i].shape() == expected[i].shape());
      const double scale = 1 + where(isfinite(expected[i]), abs(expected[i]), 0).max().item();
      CHECK(allclose(actual[i].to(Device::cpu()), expected[i], 0, (dtype == DType::f32 ? 5e-6 : 1e-13) * scale));
    }
  }
}

void check_convolution(const Shape& images, const Shape& weight, const nn::Conv2dOptions& options) {
  INFO(images, " with ", weight, ", stride ", options.stride.height, "x", options.stride.width, ", padding ",
       options.padding.height, "x", options.padding.width, ", dilation ", options.dilation.height, "x",
       options.dilation.width);
  check_against(
      {images, weight, weight[0]}, [&](In x) { return nn::conv2d(x[0], x[1], x[2], options); },
      [&](In x) { return plain_conv2d(x[0], x[1], options) + per_channel(x[2]); });
}

struct Dice {
  std::minstd_rand engine;
  int64_t operator()(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine() % (high - low + 1)); }
  Size2d pair(int64_t low, int64_t high) { return {(*this)(low, high), (*this)(low, high)}; }
  /// Images that hold at least one window.
  Shape images(int64_t channels, Size2d size, Size2d padding, Size2d dilation) {
    const auto length = [&](int64_t Size2d::* axis) {
      return std::max<int64_t>(1, (size.*axis - 1) * dilation.*axis + 1 - 2 * padding.*axis) + (*this)(0, 7);
    };
    return {(*this)(1, 3), channels, length(&Size2d::height), length(&Size2d::width)};
  }
};

TEST_CASE("conv2d is right for every mix of kernel, stride, padding, dilation and groups") {
  Dice dice;
  for (int i = 0; i < 150; ++i) {
    const bool depthwise = i % 4 == 0;
    const nn::Conv2dOptions options{dice.pair(1, 4), dice.pair(0, 4), dice.pair(1, 4), dice(1, depthwise ? 20 : 3)};
    const Size2d kernel = dice.pair(1, 4);
    const int64_t in = depthwise ? 1 : dice(1, 5), out = depthwise ? 1 : dice(1, 20);
    check_convolution(dice.images(in * options.groups, kernel, options.padding, options.dilation),
                      {out * options.groups, in, kernel.height, kernel.width}, options);
  }
}

TEST_CASE("conv2d is right when its weight or its images are cut into pieces") {
  const int threads = get_num_threads();
  for (const int count : {1, 5}) {
    set_num_threads(count);
    check_convolution({1, 83, 3, 3}, {150, 83, 3, 3}, {.padding = 1});                  // Channels and lanes.
    check_convolution({1, 83, 4, 3}, {83, 83, 3, 3}, {.stride = 2, .padding = 1});      // The same in each phase.
    check_convolution({1, 1400, 2, 2}, {6, 700, 1, 1}, {.groups = 2});                  // Channels within groups.
    check_convolution({2, 128, 3, 3}, {5, 128, 1, 1}, {});                              // Pixels 512 bytes apart.
    check_convolution({2, 210, 4, 4}, {140, 3, 2, 2}, {.groups = 70});                  // Groups.
    check_convolution({2, 170, 9, 13}, {170, 1, 3, 3}, {.padding = 1, .groups = 170});  // Depthwise.
    check_convolution({2, 166, 5, 4}, {4, 83, 3, 2}, {.dilation = 2, .groups = 2});     // Few outputs.
    check_convolution({2, 3, 41, 30}, {64, 3, 5, 4}, {{2, 1}, {3, 1}, {2, 3}});         // Few inputs.
    check_convolution({3, 2, 9, 9}, {80, 1, 3, 3}, {.stride = 4, .groups = 2});
    check_convolution({1, 40, 3, 4}, {3, 40, 1, 1}, {.padding = 1});
    check_convolution({7, 2, 15, 14}, {3, 2, 3, 3}, {.padding = 1});           // Images.
    check_convolution({2, 2, 45, 40}, {3, 2, 3, 2}, {.padding = 1});           // Rows.
    check_convolution({1, 2, 3, 2500}, {3, 2, 2, 3}, {.dilation = {1, 600}});  // Columns.
    check_convolution({1, 2, 1, 720}, {2, 2, 1, 700}, {});                     // More taps than a block has rows.
  }
  set_num_threads(threads);
}

TEST_CASE("pooling is right for every mix of size, stride, padding and dilation") {
  Dice dice;
  for (int i = 0; i < 60; ++i) {
    const Size2d size = dice.pair(1, 4), stride = dice.pair(1, 4), dilation = dice.pair(1, 3), output = dice.pair(1, 9);
    const Size2d padding{dice(0, size.height / 2), dice(0, size.width / 2)};
    const Shape images = dice.images(dice(1, i % 8 == 0 ? 120 : 9), size, 0, dilation);
    INFO("case ", i, ", images ", images);
    const nn::MaxPool2dOptions max{stride, padding, dilation};
    const nn::AvgPool2dOptions average{stride, padding, false, i % 2 == 0};
    check_against(
        {images}, [&](In x) { return nn::max_pool2d(x[0], size, max); },
        [&](In x) { return plain_max_pool(x[0], size, max); });
    check_against(
        {images}, [&](In x) { return nn::avg_pool2d(x[0], size, average); },
        [&](In x) { return plain_avg_pool(x[0], size, average); });
    check_against(
        {images}, [&](In x) { return nn::adaptive_avg_pool2d(x[0], output); },
        [&](In x) { return adaptive_means(adaptive_means(x[0], 2, output.height), 3, output.width); });
  }
}

}  // namespace
}  // namespace test
