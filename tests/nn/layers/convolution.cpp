// The edge cases and errors of convolution and pooling.

#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("a convolution gives each gradient when the others are frozen") {
  const Tensors inputs{randn({2, 2, 4, 4}, here({}, true)), randn({3, 2, 3, 3}, here({}, true)),
                       randn({3}, here({}, true))};
  const auto loss = [](const Tensors& in) { return sum(pow(nn::conv2d(in[0], in[1], in[2]), 2)); };
  const Tensors together = grad(loss(inputs), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensors one{inputs[0].detach(), inputs[1].detach(), inputs[2].detach()};
    one[i] = inputs[i];
    CHECK(close(grad(loss(one), {one[i]})[0], together[i], 1e-5, 1e-4));
  }
}

TEST_CASE("a NaN reaches only the windows and groups that hold it") {
  const Tensor x = ones({1, 2, 1, 4}, here());
  x[0][1][0][3].fill_(kNan);
  CHECK(equal(nn::conv2d(x, ones({2, 1, 1, 2}, here()), {}, {.groups = 2}).flatten(), {2., 2., 2., 2., 2., kNan}));
  CHECK(equal(nn::conv2d(x, ones({4, 1, 1, 3}, here()), {}, {.groups = 2}).flatten(),
              {3., 3., 3., 3., 3., kNan, 3., kNan}));
  CHECK(equal(nn::avg_pool2d(x, {1, 2}).flatten(), {1., 1., 1., kNan}));
}

TEST_CASE("max_pool2d lets NaN win, pads with nothing, and sends no gradient to the losers") {
  const Tensor x = leaf({{{-kInf, -3., kNan, 7., -kInf}}});
  const Tensor pooled = nn::max_pool2d(x, {1, 2}, {.padding = {0, 1}});
  CHECK(equal(pooled, {{{-kInf, kNan, 7.}}}));
  pooled.backward(make({{{1., 2., kInf}}}));
  CHECK(equal(x.grad(), {{{1., 0., 2., kInf, 0.}}}));
}

TEST_CASE("a huge stride, padding or dilation costs no memory") {
  constexpr int64_t kHuge = 2'000'000'000;
  const Tensor x = leaf({{{3., 4.}}}), weight = leaf({{{{2.}}}});
  const Tensor y = nn::conv2d(x, weight, {}, {.stride = kHuge, .padding = kHuge, .dilation = kHuge});
  CHECK(equal(y, {{{0., 0., 0.}, {0., 6., 0.}, {0., 0., 0.}}}));
  y.sum().backward();
  CHECK(equal(x.grad(), {{{2., 0.}}}));
  CHECK(equal(weight.grad(), {{{{3.}}}}));
}

TEST_CASE("convolutions say what is wrong") {
  const Tensor x = zeros({2, 4, 5, 5}, here()), weight = zeros({6, 4, 3, 3}, here());
  CHECK_ERROR(nn::conv2d(x, weight[0]), "must have shape (out, in / groups, KH, KW), got (4, 3, 3)");
  CHECK_ERROR(nn::conv2d(x[0][0], weight), "needs an input of shape (N, 4, H, W) or (4, H, W), got (5, 5)");
  CHECK_ERROR(nn::conv2d(x.permute({0, 2, 3, 1}), weight), "move them with permute");
  CHECK_ERROR(nn::conv2d(x[0], weight.slice(1, 0, 1)), "unsqueeze(1)");
  CHECK_ERROR(nn::conv2d(x, weight, zeros({4}, here())), "needs a bias of shape (6), got (4)");
  CHECK_ERROR(nn::conv2d(x.to(DType::u8), weight), "conv2d: expected f32 or f64");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.stride = {1, 0}}), "stride must be from 1 to 2147483647, got (1, 0)");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.padding = -1}), "padding must be from 0");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.dilation = INT64_MAX}), "dilation must be from 1");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.dilation = {1, 3}}), "the kernel spans 3x7, but the input is only 5x5");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.groups = 0}), "groups must be positive");
  CHECK_ERROR(nn::conv2d(x, weight, {}, {.groups = 2}), "groups = 2 needs an input of shape (N, 8, H, W)");
  CHECK_ERROR(nn::conv2d(x, weight.slice(2, 0, 0)), "the kernel size must be from 1");
  CHECK_ERROR(nn::conv1d(x, weight.sum(3)),
              "conv1d: a weight of shape (6, 4, 3) with groups = 1 needs an input of shape (N, 4, L)");
  const Tensor transposed = weight.transpose(0, 1);
  CHECK_ERROR(nn::conv_transpose2d(x, weight), "needs an input of shape (N, 6, H, W)");
  CHECK_ERROR(nn::conv_transpose2d(x, transposed, {}, {.output_padding = 1}), "less than the stride or the dilation");
  CHECK_ERROR(nn::conv_transpose2d(x, transposed, {}, {.padding = 4}), "crops away the whole result");
  CHECK_ERROR(nn::Conv2d(4, 6, 3, {.groups = 4}), "Conv2d: groups must be positive and divide both");
  CHECK_ERROR(nn::Conv1d(-1, 6, 3), "Conv1d: the numbers of channels must be from 0");
  CHECK_ERROR(nn::ConvTranspose2d(4, 6, 0), "ConvTranspose2d: the kernel size");
}

}  // namespace
}  // namespace test
