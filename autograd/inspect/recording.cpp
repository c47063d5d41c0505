#include "recording.hpp"

#include <algorithm>
#include <bit>

#include "../../tensor/map.hpp"
#include "inspect.hpp"
#include "watch.hpp"

namespace reel {

using namespace detail;

namespace {

thread_local const tape::Recording* innermost_recording = nullptr;

/// Bit by bit, so that NaN equals NaN.
bool shows_the_same(const Tensor& a, const Tensor& b) {
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::ranges::equal(a.to_vector<double>(), b.to_vector<double>(), {}, bits, bits);
}

Tensor copy_of(const core::Array& array) { return array.defined() ? Tensor(core::clone(array)) : Tensor(); }

}  // namespace

namespace detail::tape {

const Recording* Recording::current() { return innermost_recording; }

void Recording::on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) {
  Trace::on_forward(op, inputs, result);
  if (!was_recorded(op, result)) return;
  Call& call = calls.back();
  Details& details = details_[call.node.get()];
  details.constants.resize(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.node->edges()[i] || !inputs[i]) continue;
    details.constants[i] = *inputs[i];
    Tensor& value = call.inputs[i];
    if (!value.defined()) continue;
    // If the op has written to the constant's memory, what it read may be gone.
    const bool is_overwritten = &value.array().storage() == &result.array().storage();
    value = is_overwritten ? Tensor() : snapshot(&inputs[i]->state(), value);
  }
  for (const Saved& saved : call.node->saved()) {
    // The trace's own copies outlast an optimizer's step.
    Tensor copy;
    if (saved.source == Saved::kResult) copy = call.result;
    if (saved.source >= 0) copy = call.inputs[saved.source];
    details.saved.push_back({saved.source, copy.defined() ? copy : copy_of(saved.array)});
  }
}

void Recording::on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) {
  Trace::on_backward(node, grad, given);
  // The first gradient is the caller's own, and clipping writes to those of the leaves.
  Step& step = steps.back();
  step.grad = snapshot(step.grad.array().position(), step.grad);
  for (Tensor& gradient : step.given) {
    if (gradient.defined()) gradient = snapshot(gradient.array().position(), gradient);
  }
}

Tensor Recording::snapshot(const void* source, const Tensor& value) {
  Tensor& copy = snapshots_[source];
  if (!copy.defined() || !shows_the_same(copy, value)) copy = copy_of(value.array());
  return copy;
}

}  // namespace detail::tape

struct RecordTape::State {
  tape::Recording recording;
  tape::Watch watch{recording};
  tape::Override<const tape::Recording*> current{innermost_recording, &recording};
};

RecordTape::RecordTape() : state_(std::make_unique<State>()) {}
RecordTape::~RecordTape() = default;

}  // namespace reel
