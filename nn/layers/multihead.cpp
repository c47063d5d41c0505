#include "multihead.hpp"

#include <algorithm>
#include <cmath>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/ops/shape.hpp"
#include "dropout.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::fail;

constexpr const char* kMultihead = "MultiheadAttention";
constexpr const char* kRoles[] = {"query", "key", "value"};

/// A mask or a bias that broadcasts to `scores`, which is (batch, heads, queries, keys).
Tensor per_head(const char* role, const Tensor& x, const Shape& scores) {
  if (!x.defined()) return x;
  const Shape matrix{scores[2], scores[3]}, flat = matrix.inserting(0, scores[0] * scores[1]);
  if (x.shape() == flat) return reshape(x, scores);
  if (x.shape() == matrix || (x.ndim() == 4 && core::broadcasts_to(x.shape(), scores))) return x;
  fail(
      "{}: the {} must have shape {} or {}, or four axes that broadcast to {}, got {}.\n"
      "For one matrix per sequence, use unsqueeze(1). For padding, use key_mask.",
      kMultihead, role, matrix, flat, scores, x.shape());
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t width, int64_t heads, Layout layout,
                                       const MultiheadAttentionOptions& options)
    : widths_{width, options.kdim.value_or(width), options.vdim.value_or(width)},
      heads_(heads),
      layout_(layout),
      dropout_(options.dropout) {
  if (width < 1 || heads < 1 || width % heads != 0) {
    fail("{}: the width must be a positive multiple of the number of heads, got {} and {}", kMultihead, width, heads);
  }
  core::checked_count(kMultihead, {3, width});
  tape::require_probability(kMultihead, dropout_);
  const TensorOptions kind{options.dtype, options.device};
  const auto add_xavier = [&](const std::string& name, int64_t out, int64_t in) {
    const double bound = std::sqrt(6 / (static_cast<double>(in) + static_cast<double>(out)));
    in_weights_.push_back(parameter(name + "_proj_weight", (2 * rand({out, in}, kind) - 1) * bound));
  };
  if (widths_[1] == width && widths_[2] == width) {
    add_xavier("in", 3 * width, width);
  } else {
    for (int i = 0; i < 3; ++i) add_xavier({kRoles[i][0]}, width, widths_[i]);
  }
  if (options.bias) in_bias_ = parameter("in_proj_bias", zeros({3 * width}, kind));
  out_proj_ = &add(
      "out_proj", Linear(default_weights({width, width}, width, kind), options.bias ? zeros({width}, kind) : Tensor()));
}

void MultiheadAttention::check_inputs(const Tensors& inputs) const {
  const Shape& query = inputs[0].shape();
  const int batch_axis = layout_ == Layout::batch_first ? 0 : 1;
  const char* axes = layout_ == Layout::batch_first ? "batch, time" : "time, batch";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape();
    tape::common_float(kMultihead, {&inputs[i], in_weights_.data()});
    if ((shape.rank() != 2 && shape.rank() != 3) || shape.back() != widths_[i]) {
      fail("{0}: the {1} must have shape ({2}, {3}) or (time, {3}), got {4}", kMultihead, kRoles[i], axes, widths_[i],
           shape);
    }
    if (shape.rank() != query.rank() || (shape.rank() == 3 && shape[batch_axis] != query[batch_axis])) {
      fail("{}: as ({}, features), the query {} and the {} {} differ in their batch", kMultihead, axes, query,
           kRoles[i], shape);
    }
    if (i == 2 && shape.with(shape.rank() - 1, widths_[1]) != inputs[1].shape()) {
      fail("{}: the key {} and the value {} differ in length", kMultihead, inputs[1].shape(), shape);
    }
  }
}

Tensors MultiheadAttention::project(const Tensors& inputs) const {
  const int64_t width = widths_[0], count = std::ssize(inputs);
  const bool joined = in_weights_.size() == 1;
  Tensors results;
  // Neighbours that are one tensor, as all three are in self-attention, share one product.
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    while (joined && end < count && inputs[end].is(inputs[first])) ++end;
    const auto rows_of = [&](const Tensor& x) {
      return x.defined() && end - first < 3 ? slice(x, 0, first * width, end * width) : x;
    };
    const Tensor y = linear(inputs[first], joined ? rows_of(in_weights_[0]) : in_weights_[first], rows_of(in_bias_));
    const bool batch_first = layout_ == Layout::batch_first || y.ndim() == 2;
    const Shape shape{y.ndim() == 2 ? 1 : y.size(0), y.size(-2), heads_, width / heads_};
    for (const Tensor& part : end - first == 1 ? Tensors{y} : split(y, width, -1)) {
      results.push_back(permute(reshape(part, shape), batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3}));
    }
  }
  return results;
}

AttentionOptions MultiheadAttention::options_for(const Tensors& inputs, const MultiheadMasks& masks) const {
  if (in_weights_.empty()) fail("{}: this one has been moved from. Use the reference that add() returned.", kMultihead);
  check_inputs(inputs);
  const int64_t batch = inputs[0].ndim() == 2 ? 1 : inputs[0].size(layout_ == Layout::batch_first ? 0 : 1);
  const Shape scores{batch, heads_, length_of(inputs[0]), length_of(inputs[1])};
  Tensor mask = per_head("mask", tape::attention_mask(kMultihead, masks.mask), scores);
  if (masks.key_mask.defined()) {
    const Shape& given = masks.key_mask.shape();
    const Shape wanted{scores[0], scores[3]};
    if (given != wanted && given.inserting(0, 1) != wanted) {
      fail("{}: the key_mask must have shape (batch, keys), here {}, got {}", kMultihead, wanted, given);
    }
    const Tensor keys = reshape(tape::attention_mask(kMultihead, masks.key_mask), {scores[0], 1, 1, scores[3]});
    mask = mask.defined() ? mask & keys : keys;
  }
  return {.mask = mask,
          .causal = masks.causal,
          .bias = per_head("bias", masks.bias, scores),
          .dropout = dropout_,
          .training = is_training(),
          .query_offset = masks.query_offset};
}

/// A key that no query sees gets a gradient of 0, but the projection's weight gets that times the key, which for NaN
/// padding is NaN. So such entries become zeros first.
Tensors MultiheadAttention::without_hidden_nans(Tensors inputs, const AttentionOptions& options) const {
  const int64_t queries = length_of(inputs[0]), keys = length_of(inputs[1]);
  const int64_t reach = std::min(options.query_offset.value_or(0), keys) + queries;
  const bool hides_future = options.causal && reach < keys;
  if (!is_grad_enabled() || !(options.mask.defined() || options.bias.defined() || hides_future)) return inputs;
  Tensor sees = full({1, 1, 1, keys}, true, {.device = inputs[0].device()});
  if (options.mask.defined()) sees = sees & options.mask;
  if (options.bias.defined()) sees = sees & (options.bias != -HUGE_VAL);
  if (options.causal && sees.size(2) > 1) sees = tril(sees, reach - queries);
  Tensor seen = sees.any({1, 2});
  if (hides_future) seen = seen & (arange(keys, {.device = seen.device()}) < reach);
  seen =
      unsqueeze(inputs[0].ndim() == 2 ? seen[0] : (layout_ == Layout::batch_first ? seen : transpose(seen, 0, 1)), -1);
  // One tensor that is given in several places stays one, so that its projections share a product.
  const Tensors given = inputs;
  for (std::size_t i = 1; i < given.size(); ++i) {
    if (!inputs[i].is(given[i])) continue;
    const Tensor cleaned = where(seen | isfinite(given[i]), given[i], 0);
    std::ranges::replace_if(inputs, [&](const Tensor& x) { return x.is(given[i]); }, cleaned);
  }
  return inputs;
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const MultiheadMasks& masks) const {
  const AttentionOptions options = options_for({query, key, value}, masks);
  const Tensors in = project(without_hidden_nans({query, key, value}, options));
  const Tensor mixed = scaled_dot_product_attention(in[0], in[1], in[2], options);
  const Axes order = layout_ == Layout::batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3};
  return out_proj_->forward(reshape(permute(mixed, order), query.shape()));
}

Tensor MultiheadAttention::weights(const Tensor& query, const Tensor& key, const MultiheadMasks& masks) const {
  const AttentionOptions options = options_for({query, key}, masks);
  const Tensors in = project(without_hidden_nans({query, key}, options));
  const Tensor result = attention_weights(in[0], in[1], options);
  return query.ndim() == 2 ? result[0] : result;
}

std::string MultiheadAttention::describe() const {
  return core::text("{}, {} heads, {}", widths_[0], heads_, to_string(layout_));
}

}  // namespace reel::nn
