#include "write.hpp"

#include "../../tensor/fail.hpp"
#include "../ops/creation.hpp"

namespace reel {

using namespace detail;

namespace detail::tape {
namespace {

/// Input 0 is the base before the write, and input 1 what was written. The window's gradient belongs to the second, and
/// the rest to the first.
void write_window_backward(Backward& pass) {
  const Window window = pass.attributes<StoredWindows>().window();
  Tensor whole = writable(pass.take_grad(), window.whole_strides);
  if (pass.wants(1)) pass.give(1, slice_view(whole, window).clone());
  if (!pass.wants(0)) return;
  slice_view(whole, window).zero_();
  pass.give(0, std::move(whole));
}

constexpr Op kWriteWindow{"write_view", write_window_backward};

}  // namespace

Write::Write(const char* op, Inputs inputs)
    : target_(*inputs[0]), recorded_(is_float(target_.dtype()) && is_recorded(inputs)) {
  core::require_writable(op, target_.array());
  if (recorded_) base_ = base_of(target_);
  if (target_.array().is_expanded() || (recorded_ && base_.array().is_expanded())) {
    core::fail("{}: cannot write to an expanded tensor, whose elements share memory. Write to a clone().", op);
  }
  if (!recorded_) return;
  if (base_.is_leaf() && (base_.requires_grad() || target_.requires_grad())) {
    core::fail("{}: cannot change a leaf that requires a gradient, or a view of one, in place. Do it under NoGrad.",
               op);
  }
  if (base_.state().history.is_cut_off) {
    core::fail("{}: this view was taken under NoGrad, so its base would not get the gradient. Take it again here.", op);
  }
}

core::Array Write::readable(const core::Array& source) const {
  const core::Array& target = target_.array();
  const bool same = source.position() == target.position() && source.shape() == target.shape() &&
                    source.strides() == target.strides() && source.dtype() == target.dtype();
  return source.may_overlap(target) && !same ? core::clone(source) : source;
}

void Write::prepare(core::Ref<Node> value) {
  value_ = std::move(value);
  if (base_.is(target_)) return;
  const Tensor written(target_.array());
  written.state().node = value_;
  const StoredWindows window(Window::locate(target_.array(), base_.array()));
  base_value_ = make_node(kWriteWindow, base_.array(), {&base_, &written}, {}, window.attributes());
}

void Write::commit() {
  if (!value_) return;
  target_.state().continue_with(std::move(value_));
  if (base_value_) base_.state().continue_with(std::move(base_value_));
  base_.state().history.count_write();
}

// Hooks stay with the value that they were set on.
void State::continue_with(core::Ref<Node> next) {
  if (NodeExtras* old = node ? node->extras.get() : nullptr; old && (old->retains_grad || !old->name.empty())) {
    next->need_extras().retains_grad = std::exchange(old->retains_grad, false);
    next->extras->name = old->name;
  }
  if (!node && frozen_node && frozen_node->extras) next->need_extras().name = frozen_node->extras->name;
  node = std::move(next);
}

void replace_values(const Tensor& leaf, core::Array values) {
  State& state = leaf.state();
  if (!leaf.is_leaf()) state.node = {};  // A buffer that was given an op's result.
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
  state.history.leave();
}

}  // namespace detail::tape

namespace {

/// The old value gets a gradient of zeros, so that the leaves behind it still get one.
constexpr tape::Op kOverwrite{"overwrite", [](tape::Backward& pass) {
                                if (pass.wants(0)) pass.give(0, zeros_like(pass.grad()));
                                pass.give(1, pass.take_grad());
                              }};

template <class Store>
void overwrite(const char* op, const Tensor& target, const Tensor* source, Store store) {
  const Tensor* inputs[] = {&target, source};
  tape::Write write(op, inputs);
  if (write.recorded()) {
    // The node of a view's base sees to those zeros.
    const uint64_t constants = tape::input_bit(0, !tape::base_of(target).is(target));
    write.prepare(tape::make_node(kOverwrite, target.array(), inputs, {.no_derivative = constants}));
  }
  const core::Array from = source ? write.readable(source->array()) : core::Array();
  write.run([&] { store(from); });
  if (tape::Observer* observer = tape::this_thread.observer) observer->on_forward(kOverwrite, inputs, target);
}

}  // namespace

Tensor Tensor::fill_(core::Number value) const {
  value.require_fit("fill_", dtype());
  overwrite("fill_", *this, nullptr, [&](const core::Array& /*source*/) { core::fill(array(), value); });
  return *this;
}

Tensor Tensor::copy_(const Tensor& source) const {
  if (!core::broadcasts_to(source.shape(), shape())) {
    core::fail("copy_: a source of shape {} does not broadcast to shape {}", source.shape(), shape());
  }
  const Tensor local = source.to(device());
  overwrite("copy_", *this, &local, [&](const core::Array& from) { core::copy_into(array(), from); });
  return *this;
}

}  // namespace reel
