// The op table's rows for resizing, group norm, unit vectors and the dropout of channels.

#include <algorithm>

#include "../../support/op_table.hpp"
#include "helpers.hpp"

namespace test {
namespace {

using In = const Tensors&;

/// The matrix of shape (from, to) that resizes one axis. Bilinear weights are a tent around each new pixel's centre.
Tensor resizer(int64_t from, int64_t to, const nn::InterpolateOptions& options) {
  std::vector<double> weights;
  for (int64_t old = 0; old < from; ++old) {
    for (int64_t i = 0; i < to; ++i) {
      const double centre = options.align_corners ? 1.0 * i * (from - 1) / (to - 1) : (i + 0.5) * from / to - 0.5;
      const double tent = std::max(0.0, 1 - std::abs(std::clamp(centre, 0.0, from - 1.0) - old));
      const bool covers = old * to <= i * from && i * from < (old + 1) * to;
      weights.push_back(options.mode == nn::Interpolation::nearest ? static_cast<double>(covers) : tent);
    }
  }
  return from_data(weights, {from, to}, {DType::f64});
}

Row interpolate_row(const std::string& name, nn::Interpolation mode, bool align_corners) {
  const nn::InterpolateOptions options{.size = {5, 7}, .mode = mode, .align_corners = align_corners};
  return {"interpolate, " + name,
          [](int64_t n) { return Inputs{{{2, 2, 3, n}}}; },
          [=](In x) { return nn::interpolate(x[0], options); },
          [=](In x) { return matmul(resizer(3, 5, options).T(), matmul(x[0], resizer(x[0].size(3), 7, options))); },
          {1, 3, 17}};
}

Tensor grouped(In x) {
  const Tensor groups = x[0].reshape({2, 2, 3 * x[0].size(2)}), centred = groups - groups.mean(2, true);
  const Tensor standard = centred / sqrt(square(centred).mean(2, true) + 0.01);
  return standard.reshape(x[0].shape()) * per_channel(x[1], 3) + per_channel(x[2], 3);
}

Tensor dropped_channels(const Tensor& x) {
  manual_seed(5);
  return nn::dropout2d(x, 0.25, true);
}

Tensor masked_channels(const Tensor& x) {
  manual_seed(5);
  return x * (rand({x.size(0), x.size(1), 1, 1}) >= 0.25) / 0.75;
}

const bool added = add_rows({
    interpolate_row("nearest", nn::Interpolation::nearest, false),
    interpolate_row("bilinear", nn::Interpolation::bilinear, false),
    interpolate_row("aligned corners", nn::Interpolation::bilinear, true),
    {"group_norm",
     [](int64_t n) { return Inputs{{{2, 6, n}}, {{6}}, {{6}}}; },
     [](In x) { return nn::group_norm(x[0], 2, x[1], x[2], 0.01); },
     grouped,
     {0, 1, 3, 17, 64, 91},
     9001},
    {"normalize",
     [](int64_t n) { return Inputs{{{n, 5, 2}}}; },
     [](In x) { return nn::normalize(x[0]); },
     [](In x) { return x[0] / sqrt(square(x[0]).sum(1, true)); },
     {0, 1, 3, 17}},
    {"cosine_similarity",
     [](int64_t n) { return Inputs{{{n, 5}}, {{5}}}; },
     [](In x) { return nn::cosine_similarity(x[0], x[1]); },
     [](In x) { return (x[0] * x[1]).sum(1) / sqrt(square(x[0]).sum(1) * square(x[1]).sum()); },
     {0, 1, 3, 17}},
    {"dropout2d",
     [](int64_t n) { return Inputs{{{3, n, 2, 2}}}; },
     [](In x) { return dropped_channels(x[0]); },
     [](In x) { return masked_channels(x[0]); },
     {0, 1, 3, 17}},
});

TEST_CASE("resizing, group norm and the dropout of channels refuse what does not fit") {
  const Tensor x = ones({1, 4, 2, 2}, here());
  CHECK_ERROR(nn::interpolate(x, {}), "either size or scale_factor");
  CHECK_ERROR(nn::interpolate(x, {.size = 2, .scale_factor = 2}), "either size or scale_factor");
  CHECK_ERROR(nn::interpolate(x, {.scale_factor = 0.1}), "0 by 0 pixels");
  CHECK_ERROR(nn::interpolate(x, {.scale_factor = kNan}), "pixels");
  CHECK_ERROR(nn::interpolate(x[0], {.size = 2}), "(N, C, H, W)");
  CHECK_ERROR(nn::GroupNorm(3, 4), "4 channels do not make 3 equal groups");
  CHECK_ERROR(nn::group_norm(x, 0), "multiple of the 0 groups");
  CHECK_ERROR(nn::group_norm(x, 2, ones({2}, here())), "a weight and a bias of shape (4)");
  CHECK_ERROR(nn::dropout2d(x[0], 0.5, true), "(N, C, H, W)");
  CHECK_ERROR(nn::Dropout2d(2), "from 0 to 1");
}

TEST_CASE("labels are resized as they are, and Dropout2d rests in evaluation") {
  const Tensor labels = nn::interpolate(make({1, 2}).reshape({1, 1, 1, 2}), {.scale_factor = 2});
  CHECK(labels.dtype() == DType::i64);
  CHECK(equal(labels(0, 0), {{1, 1, 2, 2}, {1, 1, 2, 2}}));
  const Tensor x = ones({1, 4, 2, 2}, here());
  nn::Dropout2d layer(1);
  CHECK(equal(layer(x), zeros_like(x)));
  layer.eval();
  CHECK(layer(x).is(x));
}

TEST_CASE("a vector of zeros has no direction, and a finite gradient") {
  const Tensor x = leaf({{0., 0.}, {3., 4.}});
  CHECK(close(nn::normalize(x), {{0., 0.}, {0.6, 0.8}}));
  const Tensor cosines = nn::cosine_similarity(x, make({1., 0.}));
  CHECK(close(cosines, {0., 0.6}));
  cosines.sum().backward();
  CHECK(isfinite(x.grad()).all().item<bool>());
}

TEST_CASE("interpolate resizes narrow images, many or tall, and keeps their order in memory") {
  manual_seed(0);
  // The last has several pieces of 37 images, and then a shorter one.
  for (const Shape& shape : {Shape{2, 19, 5, 3}, Shape{1, 3, 40, 2}, Shape{2, 41, 128, 4}}) {
    const int64_t height = shape[2] * 7 / 4, width = 8;
    const Tensor x = randn(shape, here(DType::f64, true));
    const Tensor weights = randn(shape.with(2, height).with(3, width), here(DType::f64));
    for (const auto mode : {nn::Interpolation::nearest, nn::Interpolation::bilinear}) {
      const nn::InterpolateOptions options{.size = {height, width}, .mode = mode};
      const Tensor y = nn::interpolate(x, options),
                   across = matmul(x.to(Device::cpu()), resizer(shape[3], width, options));
      const Tensor expected = matmul(resizer(shape[2], height, options).T(), across).to(device());
      CHECK(y.is_contiguous());
      CHECK(close(y, expected, 0, 1e-12));
      CHECK(close(grad((y * weights).sum(), x), grad((expected * weights).sum(), x), 0, 1e-12));
    }
  }
}

TEST_CASE("enlarging by a whole factor has the gradient of repeat_interleave, also under vmap") {
  manual_seed(0);
  for (const Shape& shape : {Shape{1, 2, 3, 20}, Shape{2, 19, 5, 3}, Shape{1, 3, 40, 2}}) {
    for (const int factor : {1, 2, 3}) {
      const auto enlarge = [&](const Tensor& x) { return nn::interpolate(x, {.scale_factor = factor}); };
      const auto repeat = [&](const Tensor& x) {
        return repeat_interleave(repeat_interleave(x, factor, 2), factor, 3);
      };
      const Tensor x = randn(shape, here(DType::f64, true)), weights = randn(repeat(x).shape(), here(DType::f64));
      const Tensor expected = grad((repeat(x) * weights).sum(), x);
      const auto slope = [&](const Tensor& w) {
        const Tensor own = x.detach().set_requires_grad(true);
        return grad((enlarge(own) * w).sum(), own);
      };
      CHECK(close(slope(weights), expected, 0, 1e-12));
      CHECK(close(vmap(slope, stack({weights, -weights})), stack({expected, -expected}), 0, 1e-12));
    }
  }
  // Three pixels become six here too, but not two each.
  const Tensor x = ones({1, 1, 1, 3}, here(DType::f64, true));
  CHECK(equal(grad(nn::interpolate(x, {.scale_factor = 2.25}).sum(), x).flatten(), {6, 4, 2}));
}

TEST_CASE("a group norm's weight and bias act on each channel, on both sides of the sizes where its method changes") {
  manual_seed(0);
  for (const Shape& shape : {Shape{2, 10, 15}, Shape{2, 6, 16}, Shape{2, 8, 16}, Shape{2, 8, 49}}) {
    const TensorOptions variable = here(DType::f64, true);
    const Tensors in{randn(shape, variable), randn({shape[1]}, variable), randn({shape[1]}, variable)};
    const Tensor y = nn::group_norm(in[0], 2, in[1], in[2]);
    const Tensor expected = nn::group_norm(in[0], 2, {}, {}) * in[1].unsqueeze(1) + in[2].unsqueeze(1);
    CHECK(close(y, expected, 1e-12, 1e-12));
    const Tensors slopes = grad(sin(y).sum(), in), expected_slopes = grad(sin(expected).sum(), in);
    for (int i = 0; i < 3; ++i) CHECK(close(slopes[i], expected_slopes[i], 1e-11, 1e-11));
  }
}

TEST_CASE("a group norm too large for the cache gives what its samples do alone" * doctest::skip(emulated())) {
  manual_seed(0);
  const Tensor x = randn({2, 4, 400'003}, here(DType::f32, true)), upstream = randn(x.shape(), here());
  const Tensor weight = randn({4}, here()), bias = randn({4}, here());
  const Tensor y = nn::group_norm(x, 2, weight, bias);
  const Tensor alone =
      cat({nn::group_norm(x.slice(0, 0, 1), 2, weight, bias), nn::group_norm(x.slice(0, 1, 2), 2, weight, bias)});
  CHECK((abs(y - alone) < 1e-5).all().item<bool>());
  y.backward(upstream);
  alone.backward(-upstream);
  CHECK((abs(x.grad()) < 1e-5).all().item<bool>());
}

TEST_CASE("interpolate resizes a large batch as it does each image, in either order of memory") {
  manual_seed(0);
  const Tensor x = randn({5, 3, 40, 50}, here(DType::f64, true)), weights = randn({5, 3, 90, 110}, here(DType::f64));
  for (const auto mode : {nn::Interpolation::nearest, nn::Interpolation::bilinear}) {
    const nn::InterpolateOptions options{.size = {90, 110}, .mode = mode};
    const Tensor on_cpu = x.to(Device::cpu());
    const Tensor expected = matmul(resizer(40, 90, options).T(), matmul(on_cpu, resizer(50, 110, options)));
    const Tensor expected_gradient = grad((expected.to(device()) * weights).sum(), x);
    for (const Tensor& input : {x, x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2})}) {
      const Tensor y = nn::interpolate(input, options);
      CHECK(close(y, expected, 0, 1e-12));
      CHECK(close(grad((y * weights).sum(), x), expected_gradient, 0, 1e-12));
    }
  }
}

}  // namespace
}  // namespace test
