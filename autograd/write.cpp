#include "write.hpp"

#include "ops/creation.hpp"

namespace reel {
namespace tape {

Write::Write(const char* op, Inputs inputs)
    : op_(op), target_(inputs[0]->state()), recorded_(is_float(target_.array.dtype()) && is_recorded(op, inputs)) {
  if (target_.array.is_expanded()) {
    core::fail("{}: cannot write to an expanded tensor, whose elements share memory. Write to a clone().", op);
  }
  if (recorded_ && target_.node && (target_.node->is_leaf() || target_.views_leaf)) {
    core::fail("{}: cannot change a leaf that requires a gradient, or a view of one, in place. Do it under NoGrad.",
               op);
  }
}

core::Array Write::readable(const core::Array& source) const {
  const core::Array& target = target_.array;
  const bool same = source.data() == target.data() && source.shape() == target.shape() &&
                    source.strides() == target.strides() && source.dtype() == target.dtype();
  return source.may_overlap(target) && !same ? core::clone(source) : source;
}

void Write::set_history(core::Ref<Node> node) const {
  ++target_.rewrites();
  target_.mark_current();
  target_.array.storage().last_rewriter = op_;
  // The tensor's name, and the wish to keep its gradient, follow it. Hooks stay with the value that they were set on.
  if (NodeExtras* old = target_.node ? target_.node->extras.get() : nullptr) {
    node->need_extras().retains_grad = std::exchange(old->retains_grad, false);
    node->extras->name = old->name;
  }
  target_.node = std::move(node);
}

void replace_values(const Tensor& leaf, core::Array values) {
  State& state = leaf.state();
  // Graphs that already reach the old node expect the old dtype and device, so they keep it, and fail.
  if (core::Ref<Node>& node = state.node ? state.node : state.frozen_node) {
    core::Ref<Node> fresh = Node::leaf(values);
    if (node->grad.defined()) fresh->grad = node->grad.to(core::device_of(values.backend())).to(values.dtype());
    fresh->extras = std::move(node->extras);
    fresh->is_frozen = node->is_frozen;
    node->replaced = true;
    node = std::move(fresh);
  }
  state.array = std::move(values);
  state.detached = false;
  state.mark_current();
}

}  // namespace tape

namespace {

constexpr tape::Op kOverwrite{"overwrite", [](tape::Backward& pass) {
                                if (pass.wants(0)) pass.give(0, zeros_like(pass.grad()));
                                if (pass.wants(1)) pass.give(1, pass.grad());
                              }};

template <class Store>
void overwrite(const char* op, const Tensor& target, const Tensor* source, Store store) {
  const Tensor* inputs[] = {&target, source};
  const tape::Write write(op, inputs);
  core::Ref<tape::Node> node;
  if (write.recorded()) {
    node = tape::Node::make(kOverwrite, target.array(), 2, 0, 0);
    node->link(0, target.state().node);
    if (source) node->link(1, source->state().node);
  }
  store(write);
  write.bump_version();
  if (node) write.set_history(std::move(node));
  if (tape::Observer* observer = tape::this_thread.observer) observer->on_forward(kOverwrite, inputs, target);
}

}  // namespace

Tensor Tensor::fill_(core::Number value) const {
  value.require_fit("fill_", dtype());
  overwrite("fill_", *this, nullptr, [&](const tape::Write&) { core::fill(array(), value); });
  return *this;
}

Tensor Tensor::copy_(const Tensor& source) const {
  if (!core::broadcasts_to(source.shape(), shape())) {
    core::fail("copy_: a source of shape {} does not broadcast to shape {}", source.shape(), shape());
  }
  const Tensor local = source.to(device());
  overwrite("copy_", *this, &local,
            [&](const tape::Write& write) { core::copy_into(array(), write.readable(local.array())); });
  return *this;
}

}  // namespace reel
