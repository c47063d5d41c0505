#include "record.hpp"

#include <algorithm>

namespace reel::tape {
namespace {

bool present(const Tensor* input) { return input && input->defined(); }

}  // namespace

void throw_outdated(const char* op, const State& state) {
  core::fail(
      "{0}: this tensor shares its elements with another that {1} has since changed in place, so its gradient would be "
      "wrong.\nTake the view after the write, or build the result without writing: with where, cat or stack.",
      op, state.array.storage().last_rewriter);
}

bool is_recorded(const char* op, Inputs inputs) {
  if (!this_thread.grad_enabled) return false;
  bool recorded = false;
  for (const Tensor* input : inputs) {
    if (!present(input)) continue;
    require_current(op, input->state());
    recorded = recorded || input->requires_grad();
  }
  return recorded;
}

void require_one_device(const char* op, Inputs inputs) {
  const core::Backend& first = inputs[0]->array().backend();
  for (const Tensor* input : inputs.subspan(1)) {
    if (present(input) && &input->array().backend() != &first) {
      core::throw_mixed_devices(op, first, input->array().backend());
    }
  }
}

DType common_float(const char* op, Inputs inputs) {
  require_one_device(op, inputs);
  DType dtype = inputs[0]->dtype();
  if (!is_float(dtype)) core::fail("{}: expected f32 or f64, got {}. Convert it with to(DType::f32).", op, dtype);
  for (const Tensor* input : inputs.subspan(1)) {
    if (present(input)) dtype = core::promote(dtype, input->dtype());
  }
  return dtype;
}

Tensor record_bytes(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep, const void* attributes,
                    std::size_t size) {
  Tensor output(std::move(result));
  if (is_float(output.dtype()) && is_recorded(op.name, inputs)) {
    const int count = static_cast<int>(inputs.size()), extras = static_cast<int>(keep.extras.size());
    const auto keeps = [&](int i) { return (keep.inputs >> std::min(i, 63) & 1) != 0 && present(inputs[i]); };
    int saved = extras + (keep.result ? 1 : 0);
    for (int i = 0; i < count; ++i) saved += keeps(i) ? 1 : 0;

    core::Ref<Node> node = Node::make(op, output.array(), count, saved, size);
    for (int i = 0; i < count; ++i) {
      if (present(inputs[i])) node->link(i, inputs[i]->state().node);
      if (keeps(i)) node->save(i, core::Array(inputs[i]->array()));
    }
    if (keep.result) node->save(Saved::kResult, core::Array(output.array()));
    for (int i = 0; i < extras; ++i) node->save(Saved::extra(i), core::Array(keep.extras[i]));
    if (size > 0) std::memcpy(node->attributes(), attributes, size);
    output.state().node = std::move(node);
  }
  if (this_thread.observer) this_thread.observer->on_forward(op, inputs, output);
  return output;
}

Tensor as_view_of(const Tensor& base, Tensor view) {
  const State& from = base.state();
  State& state = view.state();
  if (&state.array.storage() != &from.array.storage()) return view;
  state.detached = from.detached || (from.node && !state.node);
  state.views_leaf = state.node && (from.views_leaf || from.node->is_leaf());
  state.rewrites_seen = state.detached == from.detached ? from.rewrites_seen : state.rewrites();
  return view;
}

}  // namespace reel::tape
