#include "../../../autograd/tape/node.hpp"
#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("a query that sees no key gives zeros, and no gradient") {
  const Tensor q = noise({2, 3}, true), k = noise({4, 3}, true), v = noise({4, 2}, true);
  const Tensor kept = make({{0}, {1}});
  for (const nn::AttentionOptions& options : {nn::AttentionOptions{.mask = kept != 0}, {.bias = log(kept)}}) {
    for (const bool create_graph : {false, true}) {
      const Tensor y = scaled_dot_product_attention(q, k, v, options);
      CHECK(equal(y[0], {0., 0.}));
      const Tensors gradients = grad(y.sum(), {q, k, v}, {.create_graph = create_graph});
      CHECK(equal(gradients[0][0], {0., 0., 0.}));
      for (const Tensor& gradient : gradients) CHECK(isfinite(gradient).all().item<bool>());
    }
    CHECK(equal(nn::attention_weights(q, k, options)[0], zeros({4})));
  }
}

TEST_CASE("attention survives huge scores, and passes NaN on") {
  const Tensor k = make({{1e15}, {-1e15}, {1e15}, {kNan}}), v = make({{1.}, {10.}, {3.}, {100.}});
  const Tensor q = make({{1e15}, {-1e15}, {1e30}, {kNan}});
  CHECK(equal(scaled_dot_product_attention(q, k, v, {.mask = make({1, 2, -1, 0})}), {{2.}, {10.}, {2.}, {kNan}}));
}

TEST_CASE("a query that gives one key all its weight has no gradient, however large the keys are") {
  manual_seed(0);
  for (const int64_t keys : {5, 300}) {
    const Tensor q = (1e4 * randn({4, 24}, here())).set_requires_grad();
    const Tensor k = (1e4 * randn({keys, 24}, here())).set_requires_grad(), v = 1e4 * randn({keys, 24}, here());
    const Tensors slopes = grad(nn::scaled_dot_product_attention(q, k, v), {q, k}, {.grad_outputs = {randn_like(q)}});
    CHECK(equal(slopes[0], zeros_like(q)));
    CHECK(equal(slopes[1], zeros_like(k)));
  }
}

TEST_CASE("attention reads heads where they lie, and saves no scores") {
  constexpr int64_t kLength = 70;
  const Tensor packed = noise({2, kLength, 3, 2, 4}, true);
  const Tensor heads = packed.permute({2, 0, 3, 1, 4});
  const Tensor y = scaled_dot_product_attention(
      heads[0], heads[1], heads[2],
      {.mask = ones({2, 1, 1, kLength}, here(DType::boolean)), .causal = true, .dropout = 0.1, .training = true});
  CHECK(y.transpose(1, 2).is_contiguous());
  for (const tape::Saved& saved : y.state().node->saved()) {
    const bool is_input = saved.source >= 0 && saved.source < 3;
    CHECK((&saved.array.storage() == &packed.array().storage()) == is_input);
    if (!is_input) CHECK(saved.array.storage().bytes <= 8 * y.numel());
  }
}

TEST_CASE("second derivatives are right when inputs depend on each other") {
  const Tensor x = noise({3, 2}, true);
  const auto cell = placed(nn::GRUCell(2, 2));
  const Tensor loss = square(cell(x, cell(scaled_dot_product_attention(x, x, x * x), x))).sum();
  Tensors leaves = cell.parameters();
  leaves.push_back(x);
  const Tensors recorded = grad(loss, leaves, {.create_graph = true}), fused = grad(loss, leaves);
  for (std::size_t i = 0; i < leaves.size(); ++i) CHECK(close(recorded[i], fused[i], 1e-10, 1e-13));
}

TEST_CASE("attention refuses what does not fit") {
  const Tensor q = noise({2, 3, 4}), k = noise({2, 5, 4});
  CHECK_ERROR(scaled_dot_product_attention(q, k, q), "got (2, 3, 4), (2, 5, 4) and (2, 3, 4)");
  CHECK_ERROR(scaled_dot_product_attention(q, noise({2, 5, 3}), k), "expected q (..., queries, depth)");
  CHECK_ERROR(scaled_dot_product_attention(q[0][0], k, k), "expected q");
  CHECK_ERROR(scaled_dot_product_attention(q, noise({3, 5, 4}), k), "broadcast");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.mask = ones({2, 5}, here(DType::boolean))}),
              "scores' shape (2, 3, 5), got (2, 5)");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.mask = make({0., 0., 0., 0., 1.})}), "{.bias = mask}");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.bias = make({true})}), "use the mask");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.scale = kInf}), "must be finite");
  CHECK_ERROR(scaled_dot_product_attention(q, k, k, {.dropout = 0.1}), "is_training()");

  CHECK_ERROR(nn::MultiheadAttention(6, 4, Layout::batch_first), "multiple of the number of heads, got 6 and 4");
  const auto layer = placed(nn::MultiheadAttention(4, 2, Layout::batch_first));
  CHECK_ERROR(layer(q, k, noise({2, 5, 3})), "the value must have shape (batch, time, 4)");
  CHECK_ERROR(layer(q, k.slice(0, 0, 1), k), "differ in their batch");
  CHECK_ERROR(layer(q, k, q), "differ in length");
  // With as many sequences as heads, broadcasting would give each head the mask of one sequence.
  CHECK_ERROR(layer(q, k, k, {.mask = ones({2, 3, 5}, here(DType::boolean))}), "unsqueeze(1)");
  CHECK_ERROR(layer(q, k, k, {.key_mask = ones({5, 2}, here(DType::boolean))}), "here (2, 5), got (5, 2)");
}

TEST_CASE("a hidden key does not count, whatever it holds") {
  manual_seed(8);
  const Tensor q = randn({2, 5, 4}, here(DType::f64, true)), clean = randn({2, 70, 4}, here(DType::f64));
  const Tensor real = arange(70, here()) < 5, bias = where(real, 0., -kInf);
  const Tensor spoilt = where(real.unsqueeze(1), clean, make({kNan, kInf, -kInf, kNan}));
  for (const nn::AttentionOptions& options :
       {nn::AttentionOptions{.mask = real}, {.causal = true, .query_offset = 0}, {.bias = bias}}) {
    for (const bool create_graph : {false, true}) {
      const auto outcome = [&](const Tensor& values) {
        const Tensor kv = values.clone().set_requires_grad(), y = nn::scaled_dot_product_attention(q, kv, kv, options);
        const Tensors g = grad(square(y).sum(), {q, kv}, {.create_graph = create_graph});
        return cat({y.flatten(), g[0].flatten(), g[1].flatten()});
      };
      CHECK(close(outcome(spoilt), outcome(clean), 1e-12, 1e-14));
    }
  }
  CHECK(all(~isfinite(nn::scaled_dot_product_attention(q, clean, spoilt, {.mask = ~real}))).item<bool>());
}

TEST_CASE("NaN in a hidden key does not reach the gradients of the projections") {
  for (const Layout layout : {Layout::batch_first, Layout::time_first}) {
    const auto attention = placed(nn::MultiheadAttention(4, 2, layout));
    const auto laid = [&](const Tensor& x) { return layout == Layout::batch_first ? x : x.transpose(0, 1); };
    const Tensor clean = noise({2, 3, 4}), keep = make({{true, true, false}, {true, true, false}});
    const Tensor padded = where(keep.unsqueeze(-1), clean, kNan), query = laid(noise({2, 2, 4}));
    const auto gradients = [&](const Tensor& memory, const nn::MultiheadMasks& masks, bool self) {
      const Tensor keys = laid(memory), out = laid(attention(self ? keys : query, keys, keys, masks));
      return grad(out.slice(1, 0, 2).sum(), attention.parameters())[0];
    };
    for (const nn::MultiheadMasks& masks : {nn::MultiheadMasks{.key_mask = keep},
                                            {.mask = keep},
                                            {.causal = true, .query_offset = 0},
                                            {.bias = where(keep, 0., -kInf)}}) {
      CHECK(close(gradients(padded, masks, false), gradients(clean, masks, false), 1e-5, 1e-6));
    }
    CHECK(close(gradients(padded, {.key_mask = keep}, true), gradients(clean, {.key_mask = keep}, true), 1e-5, 1e-6));
  }
}

TEST_CASE("a cached decoder gives the rows of the whole causal attention, and must say where it stands") {
  const auto attention = placed(nn::MultiheadAttention(4, 2, Layout::batch_first));
  const Tensor x = noise({2, 5, 4}), last = x.slice(1, 3, 5);
  CHECK(close(attention(last, x, x, {.causal = true, .query_offset = 3}),
              attention(x, x, x, {.causal = true}).slice(1, 3, 5), 1e-5, 1e-6));
  CHECK_ERROR(attention(last, x, x, {.causal = true}), "query_offset");
  CHECK_ERROR(attention(last, x, x, {.query_offset = 3}), "needs causal");
}

}  // namespace
}  // namespace test
