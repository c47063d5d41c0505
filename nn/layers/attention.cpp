#include "attention.hpp"

#include <algorithm>
#include <cmath>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/products.hpp"
#include "../../autograd/ops/reductions.hpp"
#include "../../backends/formulas/attention.hpp"
#include "composite.hpp"
#include "dropout.hpp"

namespace reel {

using namespace detail;

Tensor tape::attention_mask(const char* op, const Tensor& mask) {
  if (!mask.defined() || mask.dtype() == DType::boolean) return mask;
  // Other libraries add such a mask to the scores, so that 0 keeps a key. Here it would hide exactly those.
  if (is_float(mask.dtype())) {
    core::fail(
        "{}: a mask must be booleans or integers, got {}.\n"
        "If it is to be added to the scores, pass it as {{.bias = mask}}. If 1 keeps a key, pass mask != 0.",
        op, mask.dtype());
  }
  return mask != 0;
}

namespace nn {
namespace {

using backend::AttentionCall;
using core::Array;
using core::fail;
using tape::Backward;

constexpr const char* kAttentionName = "scaled_dot_product_attention";

enum AttentionInput : uint8_t { kQ, kK, kV, kKeep, kScoreBias, kAttentionInputs };

backend::HeadMatrices head_matrices(const Array* x) {
  if (!x) return {};
  return {x->address(), x->strides()[0], x->strides()[1], x->strides()[2]};
}

/// A new array, whose first three axes lie in memory as those of `model` do. Heads that were split off by views can
/// then be joined by views, both in the result and in the gradients.
Array laid_out_like(const Array& model, int64_t depth) {
  const Shape shape = model.shape().with(3, depth);
  if (model.is_contiguous() || model.is_expanded()) return {shape, model.dtype(), model.backend()};
  Axes order;
  Shape stored;
  for (const int64_t axis : model.memory_order()) {
    if (axis != 3) order.push_back(axis);
  }
  order.push_back(3);
  for (const int64_t axis : order) stored.push_back(shape[axis]);
  return Array(stored, model.dtype(), model.backend()).permuted(core::inverse_order(order));
}

bool has_adjacent_rows(const Tensor& x) { return x.shape().back() == 1 || x.array().strides().back() == 1; }

// A product would spread a hidden key's NaN to every query. So it is taken out, and returns as a NaN score to those
// that see it.
Tensor finite_part(const Tensor& rows) { return where(isfinite(rows), rows, 0); }
/// Per key, as a row of scores: 0 if all its entries are finite, else NaN.
Tensor nan_if_not_finite(const Tensor& rows) { return (Tensor(rows.array()) * 0).sum(-1).unsqueeze(-2); }

struct AttentionSettings {
  double scale;
  bool causal;
  int64_t query_offset;
  double dropout = 0;
  RandomState random = {};

  /// `in(i)` points to input i, which has the kernel's four axes, or is null.
  template <class Inputs>
  AttentionCall call(Inputs in, const Array& out, const Array& summaries) const {
    const Shape& q = in(kQ)->shape();
    return {.dtype = out.dtype(),
            .batches = q[0],
            .heads = q[1],
            .queries = q[2],
            .keys = in(kK)->shape()[2],
            .depth = q[3],
            .value_depth = out.shape()[3],
            .scale = scale,
            .causal = causal,
            .query_offset = query_offset,
            .dropout = dropout,
            .seed = random.seed,
            .stream = random.stream,
            .q = head_matrices(in(kQ)),
            .k = head_matrices(in(kK)),
            .v = head_matrices(in(kV)),
            .out = head_matrices(&out),
            .mask = head_matrices(in(kKeep)),
            .bias = head_matrices(in(kScoreBias)),
            .summaries = summaries.address()};
  }

  Tensor weights(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, const Tensor& bias) const {
    Tensor scores = matmul(q, transpose(finite_part(k), -1, -2)) * scale + nan_if_not_finite(k);
    if (v.defined()) scores = scores + nan_if_not_finite(v);
    if (bias.defined()) scores = where(bias == -HUGE_VAL, bias, scores + bias);
    if (mask.defined()) scores = where(mask, scores, -HUGE_VAL);
    if (causal)
      scores =
          where(tril(full({q.size(-2), k.size(-2)}, true, {.device = q.device()}), query_offset), scores, -HUGE_VAL);
    const Tensor hidden = scores == -HUGE_VAL;
    return where(hidden, 0, softmax(where(hidden.all(-1, true), 0, scores)));
  }

  Tensor composite(const Tensors& in) const {
    Tensor p = weights(in[kQ], in[kK], in[kV], in[kKeep], in[kScoreBias]);
    if (dropout > 0 && p.numel() > 0) {
      const int64_t keys = p.size(-1);
      const Array draws(p.shape().with(3, (keys + 3) / 4 * 4), DType::f32, p.array().backend());
      core::launch(draws.backend(), &core::Backend::random,
                   backend::RandomCall{backend::Distribution::uniform, DType::f32, random.seed, random.stream, 0,
                                       draws.count(), draws.address()});
      p = where(Tensor(draws.sliced(3, 0, keys)) >= dropout, p, 0) * backend::dropout_gain(dropout);
    }
    return matmul(p, finite_part(in[kV]));
  }
};

void attention_backward(Backward& pass) {
  const auto& how = pass.attributes<AttentionSettings>();
  if (pass.builds_graph()) return tape::give_through(pass, [&](const Tensors& in) { return how.composite(in); });
  const Array grad = has_adjacent_rows(pass.grad()) ? pass.grad().array() : core::clone(pass.grad().array());
  AttentionCall call = how.call([&](int input) { return pass.find(input); }, pass.saved(tape::Saved::kResult),
                                pass.saved(tape::Saved::extra(0)));
  Array results[3];
  for (const int input : {kQ, kK, kV}) results[input] = laid_out_like(pass.saved(input), pass.saved(input).shape()[3]);
  call.grad = head_matrices(&grad);
  call.q_grad = head_matrices(&results[kQ]);
  call.k_grad = head_matrices(&results[kK]);
  call.v_grad = head_matrices(&results[kV]);
  core::launch(grad.backend(), grad.backend().attention_backward, call);
  for (const int input : {kQ, kK, kV}) {
    if (pass.wants(input)) pass.give(input, std::move(results[input]));
  }
}

constexpr tape::Op kAttention{kAttentionName, attention_backward};

Tensor attend(const Tensors& in, const AttentionSettings& how) {
  const bool empty = in[kQ].numel() == 0 || in[kK].numel() == 0 || in[kV].numel() == 0;
  if (empty || tape::needs_grad(in[kScoreBias])) return how.composite(in);
  const Array& q = in[kQ].array();
  const Array summaries(q.shape().with(3, 2), q.dtype(), q.backend());
  Array result = laid_out_like(q, in[kV].shape()[3]);
  core::launch(q.backend(), q.backend().attention,
               how.call([&](int input) { return tape::array_or_null(in[input]); }, result, summaries));
  return tape::record(kAttention, std::move(result), {&in[kQ], &in[kK], &in[kV], &in[kKeep], &in[kScoreBias]},
                      {.inputs = tape::Keep::kAll, .result = true, .extras = {&summaries, 1}}, how);
}

Shape leading_axes(const Shape& shape) { return shape.without(shape.rank() - 1).without(shape.rank() - 2); }

/// Checks the arguments, and gives the shape of the scores. `v` may be `k`.
Shape score_shape(const char* op, const Shape& q, const Shape& k, const Shape& v, const AttentionOptions& options) {
  if (q.rank() < 2 || k.rank() < 2 || v.rank() < 2 || q.back() != k.back() || k[k.rank() - 2] != v[v.rank() - 2]) {
    fail("{}: expected q (..., queries, depth), k (..., keys, depth) and v (..., keys, any), got {}, {} and {}", op, q,
         k, v);
  }
  Shape scores = core::broadcast(op, core::broadcast(op, leading_axes(q), leading_axes(k)), leading_axes(v));
  scores.push_back(q[q.rank() - 2]);
  scores.push_back(k[k.rank() - 2]);
  for (const Tensor* given : {&options.mask, &options.bias}) {
    if (given->defined() && !core::broadcasts_to(given->shape(), scores)) {
      fail(
          "{}: the {} must broadcast to the scores' shape {}, got {}.\nFor one row per sequence, use (batch, 1, 1, "
          "keys).",
          op, given == &options.mask ? "mask" : "bias", scores, given->shape());
    }
  }
  if (options.bias.defined() && !is_float(options.bias.dtype())) {
    fail("{}: the bias must be floats, got {}. To keep or hide keys, use the mask.", op, options.bias.dtype());
  }
  if (options.scale && !std::isfinite(*options.scale)) fail("{}: the scale must be finite, got {}", op, *options.scale);
  const int64_t queries = q[q.rank() - 2], keys = scores.back();
  if (options.causal && !options.query_offset && queries != keys) {
    fail(
        "{}: causal attention of {} queries to {} keys needs to know where the queries stand.\n"
        "Pass .query_offset: the count of earlier keys in a cache, or 0 if both start together.",
        op, queries, keys);
  }
  if (options.query_offset && !(options.causal && *options.query_offset >= 0 && *options.query_offset <= keys)) {
    fail("{}: query_offset needs causal, and must be from 0 to the {} keys, got {}", op, keys, *options.query_offset);
  }
  return scores;
}

AttentionSettings settings_of(const Tensor& q, const AttentionOptions& options) {
  const auto depth = static_cast<double>(std::max<int64_t>(q.shape().back(), 1));
  return {options.scale.value_or(1 / std::sqrt(depth)), options.causal, options.query_offset.value_or(0)};
}

/// `x` broadcast to `shape`, with four axes and adjacent rows. It copies neither along a broadcast axis nor, with up to
/// four axes, a view whose rows are adjacent.
Tensor for_kernel(Tensor x, const Shape& shape) {
  if (x.ndim() == 0) x = reshape(x, {1});
  if (x.shape().back() != shape.back()) x = expand(x, x.shape().with(x.ndim() - 1, shape.back()));
  if (!has_adjacent_rows(x)) x = x.clone();
  if (x.shape() != shape) x = expand(x, shape);
  const int rank = shape.rank();
  if (rank == 4) return x;
  return reshape(x, {shape.product(0, rank - 3), rank > 2 ? shape[rank - 3] : 1, shape[rank - 2], shape[rank - 1]});
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const AttentionOptions& options) {
  tape::require_one_device(kAttentionName, {&q, &options.mask});
  const DType dtype = tape::common_float(kAttentionName, {&q, &k, &v, &options.bias});
  const Shape scores = score_shape(kAttentionName, q.shape(), k.shape(), v.shape(), options);
  tape::require_probability(kAttentionName, options.dropout);
  if (options.dropout > 0 && !options.training) {
    fail("{}: dropout needs to know whether this is training. In a module, pass {{.training = is_training()}}.",
         kAttentionName);
  }
  const int last = scores.rank() - 1;
  Tensors in{q, k, v, tape::attention_mask(kAttentionName, options.mask), options.bias};
  for (int input = 0; input < kAttentionInputs; ++input) {
    const Tensor& x = in[input];
    if (!x.defined()) continue;
    const Shape shape = input > kV ? scores : scores.with(last - 1, x.size(-2)).with(last, x.size(-1));
    in[input] = for_kernel(input == kKeep ? x : x.to(dtype), shape);
  }
  AttentionSettings how = settings_of(q, options);
  if (options.dropout > 0 && options.training.value_or(false)) {
    how.dropout = options.dropout;
    how.random = core::draw_stream();
  }
  const Tensor result = attend(in, how);
  return scores.rank() == 4 ? result : reshape(result, scores.with(last, v.shape().back()));
}

Tensor attention_weights(const Tensor& q, const Tensor& k, const AttentionOptions& options) {
  constexpr const char* kName = "attention_weights";
  tape::require_one_device(kName, {&q, &options.mask});
  tape::common_float(kName, {&q, &k, &options.bias});
  score_shape(kName, q.shape(), k.shape(), k.shape(), options);
  return settings_of(q, options).weights(q, k, {}, tape::attention_mask(kName, options.mask), options.bias);
}

}  // namespace nn
}  // namespace reel
