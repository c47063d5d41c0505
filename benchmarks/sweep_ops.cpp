// The sweep's tensor ops, activations and losses.

#include <cmath>

#include "sweep.hpp"

namespace bench {
namespace {

#ifndef BENCH_TORCH
using namespace reel;
#endif

void one(Draw& d) { d.any_layout(d.shape()); }
void positive(Draw& d) { d.any_layout(d.shape(), 0.2, 3); }
void near_one(Draw& d) { d.any_layout(d.shape(), 0.9999, 1.0001); }
void matrix(Draw& d) { d.any_layout(d.shape(2)); }
void whole(Draw& d) { d.integers(d.shape(), 100); }
void flags(Draw& d) { d.mask(d.shape()); }

void drawn(Draw& d) {
  d.constant(d.shape());
  d.random = true;
}

void weights(Draw& d) {
  d.constant(d.shape(2));
  d.random = true;
}

void pair(Draw& d) {
  const Sizes shape = d.shape();
  d.any_layout(shape, 0.1, 0.9);
  d.any_layout(shape, 0.1, 0.9);
}

void with_target(Draw& d) {
  const Sizes shape = d.shape();
  d.any_layout(shape, 0.1, 0.9);
  d.constant(shape);
}

/// The second input lacks one axis, and a mask follows.
void broadcast(Draw& d) {
  Sizes shape = d.shape();
  d.any_layout(shape, 0.2, 3);
  const Sizes full = shape;
  shape[d.axis] = 1;
  d.any_layout(shape, 0.2, 3);
  d.mask(full);
}

void selected(Draw& d) {
  const Sizes shape = d.shape();
  d.any_layout(shape);
  d.integers({shape[d.axis]}, shape[d.axis]);
}

void gathered(Draw& d) {
  const Sizes shape = d.shape();
  d.any_layout(shape);
  d.integers(shape, shape[d.axis]);
  d.variable(shape);
}

/// Scores with classes on axis 1, labels, class weights and a dense target.
void classified(Draw& d) {
  Sizes shape = d.shape(static_cast<int>(d.size(2, 3)));
  d.any_layout(shape, 0.1, 0.9);
  const Sizes full = shape;
  shape.erase(shape.begin() + 1);
  d.integers(shape, full[1]);
  d.constant({full[1]});
  d.constant(full);
}

/// Sizes (m, k, n) whose product is about 50 times the case's count.
Sizes product_sizes(Draw& d) {
  Draw wider(d.size(1, 1e9), d.elements * (d.elements > 100 ? 50 : 1));
  return wider.shape(3);
}

void product(Draw& d) {
  const Sizes s = product_sizes(d);
  d.any_layout({s[0], s[1]});
  d.any_layout({s[1], s[2]});
}

void dense_layer(Draw& d) {
  const Sizes s = product_sizes(d);
  d.variable({s[0], s[1]});
  d.variable({s[2], s[1]});
  d.variable({s[2]});
}

void matrix_and_vector(Draw& d) {
  const Sizes s = d.shape(2);
  d.any_layout(s);
  d.variable({s[1]});
}

void batched(Draw& d) {
  const Sizes s = d.shape(3);
  d.any_layout(s);
  d.any_layout({s[0], s[2], d.size(2, 2 * static_cast<double>(std::min(s[1], s[2])))});
}

void unit_range(Draw& d) { d.any_layout(d.shape(), -0.9, 0.9); }

void triples(Draw& d) {
  const Sizes shape{static_cast<int64_t>(d.elements / 3), 3};
  d.variable(shape);
  d.variable(shape);
}

void vectors(Draw& d) {
  const Sizes shape = d.shape(1);
  d.any_layout(shape);
  d.any_layout(shape);
}

void two_lengths(Draw& d) {
  for (const int64_t length : d.shape(2)) d.any_layout({length});
}

void images(Draw& d) {
  const Sizes s = d.shape(3);
  const int64_t channels = (s[0] + 3) / 4 * 4;
  d.variable({2, channels, s[1], s[2]});
  d.variable({channels});
  d.variable({channels});
}

/// A batch of small matrices from 3x3 to 50x50, and right-hand sides for them.
void systems(Draw& d) {
  const int64_t n = d.size(3, 50), batch = std::max<int64_t>(1, static_cast<int64_t>(d.elements) / (4 * n * n));
  d.variable({batch, n, n}, -0.5 / static_cast<double>(n), 0.5 / static_cast<double>(n));
  d.variable({batch, n, 2});
}

/// The same with more equations than unknowns.
void tall_systems(Draw& d) {
  const int64_t n = d.size(3, 50), rows = n * d.size(2, 8);
  const int64_t batch = std::max<int64_t>(1, static_cast<int64_t>(d.elements) / (4 * rows * n));
  d.variable({batch, rows, n});
  d.variable({batch, rows, 2});
}

/// Symmetric, and far from singular.
Tensor regular(const Tensor& x) { return x + x.transpose(-1, -2) + SIDES(eye(x.size(-1)), at::eye(x.size(-1))) * 1.25; }

const bool added_elementwise = add_to_sweep({
    {"add", pair, SAME_OP(x[0] + x[1])},
    {"add_broadcast", broadcast, SAME_OP(x[0] + x[1])},
    {"sub", broadcast, SAME_OP(x[0] - x[1])},
    {"mul", pair, SAME_OP(x[0] * x[1])},
    {"mul_broadcast", broadcast, SAME_OP(x[0] * x[1])},
    {"mul_number", one, SAME_OP(x[0] * 1.5)},
    {"div", broadcast, SAME_OP(x[0] / x[1])},
    {"pow", pair, SAME_OP(pow(x[0], x[1]))},
    {"pow_3", one, SAME_OP(pow(x[0], 3))},
    {"pow_1.7", positive, SAME_OP(pow(x[0], 1.7))},
    {"neg", one, SAME_OP(-x[0])},
    {"abs", one, SAME_OP(abs(x[0]))},
    {"square", one, SAME_OP(square(x[0]))},
    {"floor", one, SAME_OP(floor(x[0]))},
    {"exp", one, SAME_OP(exp(x[0]))},
    {"expm1", one, SAME_OP(expm1(x[0]))},
    {"log", positive, SAME_OP(log(x[0]))},
    {"log1p", positive, SAME_OP(log1p(x[0]))},
    {"sqrt", positive, SAME_OP(sqrt(x[0]))},
    {"rsqrt", positive, SAME_OP(rsqrt(x[0]))},
    {"sin", one, SAME_OP(sin(x[0]))},
    {"cos", one, SAME_OP(cos(x[0]))},
    {"tanh", one, SAME_OP(tanh(x[0]))},
    {"erf", one, SAME_OP(erf(x[0]))},
    {"tan", unit_range, SAME_OP(tan(x[0]))},
    {"asin", unit_range, SAME_OP(asin(x[0]))},
    {"acos", unit_range, SAME_OP(acos(x[0]))},
    {"atan", one, SAME_OP(atan(x[0]))},
    {"sinh", one, SAME_OP(sinh(x[0]))},
    {"cosh", one, SAME_OP(cosh(x[0]))},
    {"log2", positive, SAME_OP(log2(x[0]))},
    {"log10", positive, SAME_OP(log10(x[0]))},
    {"lgamma", positive, SAME_OP(lgamma(x[0]))},
    {"sign", one, SAME_OP(sign(x[0]))},
    {"round", one, SAME_OP(round(x[0]))},
    {"ceil", one, SAME_OP(ceil(x[0]))},
    {"isinf", one, SAME_OP(isinf(x[0]))},
    {"nan_to_num", one, SAME_OP(nan_to_num(x[0]))},
    {"atan2", pair, SAME_OP(atan2(x[0], x[1]))},
    {"remainder", pair, SAME_OP(remainder(x[0], x[1]))},
    {"logaddexp", pair, SAME_OP(logaddexp(x[0], x[1]))},
    {"lerp", pair, SAME_OP(lerp(x[0], x[1], 0.3))},
    {"maximum", pair, SAME_OP(maximum(x[0], x[1]))},
    {"minimum", broadcast, SAME_OP(minimum(x[0], x[1]))},
    {"clamp", one, SAME_OP(clamp(x[0], -1, 1))},
    {"where", broadcast, SAME_OP(where(x[2], x[0], x[1]))},
    {"masked_fill", broadcast, SAME_OP(masked_fill(x[0], x[2], 3))},
    {"less", pair, SAME_OP(x[0] < x[1])},
    {"equal", whole, SAME_OP(x[0] == 7)},
    {"isnan", one, SAME_OP(isnan(x[0]))},
    {"logic", flags, SAME_OP(x[0] & ~x[0])},
    {"integer_arithmetic", whole, SAME_OP(x[0] * x[0] + 3)},
    {"cast", whole, SAME_OP(as_f64(x[0]))},
    {"relu", one, OP(nn::relu(x[0]), at::relu(x[0]))},
    {"sigmoid", one, OP(nn::sigmoid(x[0]), at::sigmoid(x[0]))},
    {"gelu", one, OP(nn::gelu(x[0]), at::gelu(x[0]))},
    {"gelu_tanh", one, OP(nn::gelu(x[0], {.approximate = true}), at::gelu(x[0], "tanh"))},
    {"silu", one, OP(nn::silu(x[0]), at::silu(x[0]))},
    {"softplus", one, OP(nn::softplus(x[0]), at::softplus(x[0]))},
    {"leaky_relu", one, OP(nn::leaky_relu(x[0]), at::leaky_relu(x[0]))},
    {"elu", one, OP(nn::elu(x[0]), at::elu(x[0]))},
});

const bool added_reductions = add_to_sweep({
    {"sum", one, SAME_OP(sum(x[0], axis))},
    {"sum_all", positive, SAME_OP(sum(x[0]))},
    {"sum_integers", whole, SAME_OP(sum(x[0], axis))},
    {"mean", positive, SAME_OP(mean(x[0], axis))},
    {"prod", near_one, SAME_OP(prod(x[0], axis))},
    {"max", one, OP(max(x[0], axis), amax(x[0], axis))},
    {"min", one, SAME_OP(min(x[0]))},
    {"argmax", one, SAME_OP(argmax(x[0], axis))},
    {"argmin", whole, SAME_OP(argmin(x[0], axis))},
    {"var", one, OP(var(x[0], axis), var(x[0], at::IntArrayRef(axis)))},
    {"stddev", one, OP(stddev(x[0], axis), at::std(x[0], at::IntArrayRef(axis)))},
    {"norm", one, OP(norm(x[0], axis), linalg_vector_norm(x[0], 2, axis))},
    {"logsumexp", one, SAME_OP(logsumexp(x[0], axis))},
    {"any", flags, SAME_OP(any(x[0], axis))},
    {"cumsum", one, SAME_OP(cumsum(x[0], axis))},
    {"cumprod", near_one, SAME_OP(cumprod(x[0], axis))},
    {"sort", one, OP(sort(x[0], axis).values, std::get<0>(sort(x[0], std::optional(true), axis)))},
    {"searchsorted", with_target, SAME_OP(searchsorted(cumsum(x[1], -1), x[1] * 20))},
    {"nonzero", flags, SAME_OP(nonzero(x[0]))},
    {"softmax", one, SAME_OP(softmax(x[0], axis))},
    {"log_softmax", one, SAME_OP(log_softmax(x[0], axis))},
    {"topk", one,
     OP(topk(x[0], std::min<int64_t>(5, x[0].size(axis)), axis).values,
        std::get<0>(topk(x[0], std::min<int64_t>(5, x[0].size(axis)), axis)))},
});

// Where a gradient would pass through untouched, a product follows. Otherwise LibTorch makes the caller's own upstream
// tensor the leaf's gradient, which reel copies; that never happens inside a model.
const bool added_layouts = add_to_sweep({
    {"reshape", one, SAME_OP(x[0].reshape({-1}) * 2)},
    {"transposed_copy", one, SAME_OP(x[0].transpose(axis, -1).contiguous() * 2)},
    {"expand", matrix, SAME_OP(x[0].unsqueeze(0).expand({3, -1, -1}))},
    {"slice", one, SAME_OP(x[0].slice(axis, 1, x[0].size(axis), 2))},
    {"cat", pair, SAME_OP(cat(x, axis) * 2)},
    {"stack", pair, SAME_OP(stack(x, axis) * 2)},
    {"pad", one, SAME_OP(pad(x[0], {1, 2}) * 2)},
    {"tril", matrix, SAME_OP(tril(x[0]))},
    {"flip", one, SAME_OP(flip(x[0], axis))},
    {"roll", one, SAME_OP(roll(x[0], 1, axis))},
    {"tile", matrix, SAME_OP(tile(x[0], {2, 2}))},
    {"repeat_interleave", one, SAME_OP(repeat_interleave(x[0], 2, axis))},
    {"trace", matrix, SAME_OP(trace(x[0]))},
    {"diff", one, SAME_OP(diff(x[0], 1, axis))},
    {"masked_read", broadcast, OP(x[0](x[2]), x[0].index({x[2]}))},
    {"scatter", gathered, SAME_OP(scatter(x[0], axis, x[1], 2))},
    {"cross", triples, SAME_OP(cross(x[0], x[1], 1))},
    {"dot", vectors, SAME_OP(dot(x[0], x[1]))},
    {"outer", two_lengths, SAME_OP(outer(x[0], x[1]))},
    {"diag", [](Draw& d) { d.any_layout({d.size(std::sqrt(d.elements), 1.2 * std::sqrt(d.elements))}); },
     SAME_OP(diag(x[0]))},
    {"diag_of_matrix", matrix, SAME_OP(diag(x[0]))},
    {"einsum", batched, SAME_OP(einsum("bij,bjk->bki", x))},
    {"group_norm", images, OP(nn::group_norm(x[0], 4, x[1], x[2]), at::group_norm(x[0], 4, x[1], x[2]))},
    {"upsample_nearest", images,
     OP(nn::interpolate(x[0], {.scale_factor = 2}),
        at::upsample_nearest2d(x[0], {2 * x[0].size(2), 2 * x[0].size(3)}))},
    {"upsample_bilinear", images,
     OP(nn::interpolate(x[0], {.scale_factor = 2, .mode = nn::Interpolation::bilinear}),
        at::upsample_bilinear2d(x[0], {2 * x[0].size(2), 2 * x[0].size(3)}, false))},
    {"solve", systems, OP(linalg::solve(regular(x[0]), x[1]), at::linalg_solve(regular(x[0]), x[1]))},
    {"solve_triangular", systems,
     OP(linalg::solve_triangular(regular(x[0]), x[1]), at::linalg_solve_triangular(regular(x[0]), x[1], false))},
    {"cholesky", systems, OP(linalg::cholesky(regular(x[0])), at::linalg_cholesky(regular(x[0])))},
    {"inverse", systems, OP(linalg::inverse(regular(x[0])), at::linalg_inv(regular(x[0])))},
    {"slogdet", systems, OP(linalg::slogdet(regular(x[0])).log_abs, std::get<1>(at::linalg_slogdet(regular(x[0]))))},
    {"det", systems, OP(linalg::det(regular(x[0])), at::linalg_det(regular(x[0])))},
    {"lstsq", tall_systems,
     OP(linalg::lstsq(x[0], x[1]), std::get<0>(at::linalg_lstsq(x[0], x[1], std::nullopt, "gels")))},
    {"qr", systems, OP(linalg::qr(regular(x[0])).r, std::get<1>(at::linalg_qr(regular(x[0]))))},
    {"index_select", selected, SAME_OP(index_select(x[0], axis, x[1]))},
    {"gather", gathered, SAME_OP(gather(x[0], axis, x[1]))},
    {"scatter_add", gathered, SAME_OP(scatter_add(x[0], axis, x[1], x[2]))},
    {"one_hot", [](Draw& d) { d.integers({static_cast<int64_t>(d.elements / 10)}, 10); }, SAME_OP(one_hot(x[0], 10))},
    {"matmul", product, SAME_OP(matmul(x[0], x[1]))},
    {"matmul_vector", matrix_and_vector, SAME_OP(matmul(x[0], x[1]))},
    {"matmul_batched", batched, SAME_OP(matmul(x[0], x[1]))},
    {"linear", dense_layer, OP(nn::linear(x[0], x[1], x[2]), at::linear(x[0], x[1], x[2]))},
    {"rand", drawn, SAME_OP(rand_like(x[0]))},
    {"randn", drawn, SAME_OP(randn_like(x[0]))},
    {"randint", drawn, SAME_OP(randint_like(x[0], 1000))},
    {"randperm", drawn, OP(randperm(x[0].numel()), at::randperm(x[0].numel()))},
    {"multinomial", weights, SAME_OP(multinomial(x[0], 1))},
    {"multinomial_replacing", weights, SAME_OP(multinomial(x[0], 8, true))},
    {"arange", drawn, OP(arange(x[0].numel()), at::arange(x[0].numel()))},
    {"linspace", drawn, OP(linspace(0, 1, x[0].numel()), at::linspace(0, 1, x[0].numel()))},
});

const bool added_losses = add_to_sweep({
    {"cross_entropy", classified, OP(nn::cross_entropy(x[0], x[1], {.axis = 1}), at::cross_entropy_loss(x[0], x[1]))},
    {"cross_entropy_smoothed", classified,
     OP(nn::cross_entropy(x[0], x[1], {.weight = x[2], .axis = 1, .label_smoothing = 0.1}),
        at::cross_entropy_loss(x[0], x[1], x[2], at::Reduction::Mean, -100, 0.1))},
    {"cross_entropy_dense", classified,
     OP(nn::cross_entropy(x[0], x[3], {.axis = 1}), at::cross_entropy_loss(x[0], x[3]))},
    {"cross_entropy_from_probs", classified,
     OP(nn::cross_entropy_from_probs(x[0], x[3], {.axis = 1}), -(x[3] * log(x[0])).sum(1).mean())},
    {"nll_loss", classified, OP(nn::nll_loss(x[0], x[1], {.axis = 1}), at::nll_loss_nd(x[0], x[1]))},
    {"binary_logits", with_target,
     OP(nn::binary_cross_entropy_with_logits(x[0], x[1]), at::binary_cross_entropy_with_logits(x[0], x[1]))},
    {"binary", with_target, OP(nn::binary_cross_entropy(x[0], x[1]), at::binary_cross_entropy(x[0], x[1]))},
    {"mse_loss", with_target, OP(nn::mse_loss(x[0], x[1]), at::mse_loss(x[0], x[1]))},
    {"l1_loss", with_target, OP(nn::l1_loss(x[0], x[1]), at::l1_loss(x[0], x[1]))},
    {"huber_loss", with_target, OP(nn::huber_loss(x[0], x[1]), at::huber_loss(x[0], x[1]))},
    {"kl_div", with_target, OP(nn::kl_div(x[0], x[1]), at::kl_div(x[0], x[1]))},
});

}  // namespace
}  // namespace bench
