// The edge cases and errors of the norm layers.

#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("batch_norm keeps its precision far from zero, after an outlier and on a constant channel") {
  for (const Shape& shape : {Shape{4000, 3}, Shape{40, 3, 100}}) {
    const Tensor x = randn(shape, here());
    x.slice(1, 0, 1) += 1e4;
    x.flatten().slice(0, shape.product(2, shape.rank()), shape.product(2, shape.rank()) + 1).fill_(1e5);
    x.slice(1, 2, 3).fill_(1234.567);
    const Tensor result = nn::batch_norm(x, {}, {}, {}, {}, {.training = true});
    CHECK(close(result, nn::batch_norm(x.to(DType::f64), {}, {}, {}, {}, {.training = true}), 1e-5, 1e-3));
    CHECK(abs(result.slice(1, 2, 3)).max().item() == 0);
  }
}

TEST_CASE("running statistics move once per training batch, and only then") {
  nn::BatchNorm1d norm(1, {.momentum = 0.5, .device = device()});
  const auto check_state = [&](double mean, double variance, int batches) {
    CHECK(close(norm.running_mean, {mean}));
    CHECK(close(norm.running_var, {variance}));
    CHECK(norm.num_batches_tracked.item() == batches);
  };
  const Tensor x = leaf({{2.}, {6.}}, DType::f64);
  recompute([&](const Tensor& in) { return norm(in); }, x).sum().backward();
  check_state(2, 4.5, 1);
  CHECK(norm.running_mean.dtype() == DType::f32);
  CHECK_ERROR(norm(make({{1.}})), "more than one value per channel");
  CHECK(norm(zeros({0, 1}, here())).numel() == 0);
  check_state(2, 4.5, 1);

  norm.eval();
  const Tensor evaluated = norm(x);
  check_state(2, 4.5, 1);
  norm.train();
  norm(x);
  check_state(3, 6.25, 2);
  CHECK(close(grad(evaluated.sum(), {x})[0], full_like(x, 1 / std::sqrt(4.5 + 1e-5))));
}

TEST_CASE("pooling and batch normalisation say what is wrong") {
  const Tensor x = zeros({2, 4, 5, 5}, here()), four = ones({4}, here());
  CHECK_ERROR(nn::max_pool2d(x[0][0], 2), "max_pool2d: expected images of shape (N, C, H, W) or (C, H, W), got (5, 5)");
  CHECK_ERROR(nn::max_pool2d(x.to(DType::i64), 2), "expected f32 or f64");
  CHECK_ERROR(nn::max_pool2d(x, 0), "the kernel size must be from 1");
  CHECK_ERROR(nn::max_pool2d(x, 6), "the kernel spans 6x6");
  CHECK_ERROR(nn::max_pool2d(x, 5000, {.padding = 2500}), "may span at most 16777216 pixels");
  CHECK_ERROR(nn::avg_pool2d(x, 3, {.padding = 2}), "avg_pool2d: padding must be at most half");
  CHECK_ERROR(nn::avg_pool2d(x.slice(2, 0, 0), 1), "the input's size must be from 1");
  CHECK_ERROR(nn::adaptive_avg_pool2d(x, {2, 0}), "the output size must be from 1");

  CHECK_ERROR(nn::batch_norm(four, four, four), "expected an input of shape (N, C, ...), got (4)");
  CHECK_ERROR(nn::batch_norm(x, four, four, ones({5}, here())), "needs a weight of shape (4), got (5)");
  CHECK_ERROR(nn::batch_norm(x, {}, {}), "{.training = true}");
  CHECK_ERROR(nn::batch_norm(x, four, {}, {}, {}, {.training = true}), "pass both");
  CHECK_ERROR(nn::batch_norm(x, ones({4}, here({}, true)), four), "They come before the weight and bias");
  CHECK_ERROR(nn::batch_norm(x, four, four[0].expand({4}), {}, {}, {.training = true}), "expanded");
  CHECK_ERROR(nn::batch_norm(x, four, four, {}, {}, {.eps = -1}), "eps must be finite and not negative");
  CHECK(equal(four, {1., 1., 1., 1.}));
  CHECK_ERROR(nn::BatchNorm2d(4, {.momentum = kNan}), "momentum must be from 0 to 1");
  CHECK_ERROR(nn::BatchNorm2d(3)(x), "BatchNorm2d: expected an input of shape (N, 3, H, W), got (2, 4, 5, 5)");
  CHECK_ERROR(nn::BatchNorm1d(4)(x), "(N, 4) or (N, 4, L)");
}

TEST_CASE("layer_norm keeps its digits beside a large offset") {
  for (const int64_t length : {7, 777}) {
    CHECK(equal(nn::layer_norm(full({3, length}, 1234567.1, here())), zeros({3, length})));
    const Tensor x = (randn({3, length}, here()) + 1000);
    CHECK(close(nn::layer_norm(x), nn::layer_norm(x.to(DType::f64)), 0, 2e-4));
  }
}

TEST_CASE("the gradient of layer_norm's bias keeps its digits over many rows") {
  const Tensor bias = zeros({3}, here({}, true)), x = ones({emulated() ? 3000 : 300000, 3}, here());
  nn::layer_norm(x, {}, bias).backward(full_like(x, 0.1));
  CHECK(close(bias.grad(), full({3}, 0.1 * static_cast<double>(x.size(0))), 5e-6));
}

TEST_CASE("norms refuse what does not fit") {
  const Tensor x = noise({2, 3});
  CHECK_ERROR(nn::layer_norm(x, noise({2})), "last axes must be (2), got shape (2, 3)");
  CHECK_ERROR(nn::layer_norm(x, noise({3}), noise({1})), "the bias must have shape (3), got (1)");
  CHECK_ERROR(nn::rms_norm(x, noise({3}), {.shape = {2, 3}}), "the weight must have shape (2, 3)");
  CHECK_ERROR(nn::layer_norm(noise({})), "needs an axis");
  CHECK_ERROR(nn::rms_norm(x.to(DType::i64)), "expected f32 or f64");
  CHECK_ERROR(nn::layer_norm(x, {}, {}, {.eps = kNan}), "eps must not be negative");
  CHECK_ERROR(nn::LayerNorm(4, {.elementwise_affine = false})(x), "last axes must be (4)");
  CHECK_ERROR(nn::RMSNorm(Shape()), "needs an axis");
}

TEST_CASE("rows whose squares overflow are normalised all the same") {
  for (const int64_t length : {4, 100}) {
    const Tensor x = randn({3, length}, here()), weights = rand_like(x), scale = make({{1.}, {1e25}, {1e36}});
    for (const bool create_graph : {false, true}) {
      const auto outcome = [&](const Tensor& factor) {
        const Tensor rows = x.clone().set_requires_grad();
        const Tensor y =
            nn::layer_norm(rows * factor, {}, {}, {.eps = 0}) + nn::rms_norm(rows * factor, {}, {.eps = 0});
        return stack({y, grad((y * weights).sum(), rows, {.create_graph = create_graph})});
      };
      CHECK(close(outcome(scale), outcome(make(1.)), 1e-4, 1e-4));
    }
  }
}

}  // namespace
}  // namespace test
