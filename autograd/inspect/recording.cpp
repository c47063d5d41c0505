#include "recording.hpp"

#include "inspect.hpp"
#include "watch.hpp"

namespace reel {

using namespace detail;

namespace {

thread_local const tape::Recording* innermost_recording = nullptr;

}  // namespace

namespace detail::tape {

const Recording* Recording::current() { return innermost_recording; }

void Recording::on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) {
  Trace::on_forward(op, inputs, result);
  if (!was_recorded(op, result)) return;
  const Call& call = calls.back();
  Details& details = details_[call.node.get()];
  details.constants.resize(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.node->edges()[i] && inputs[i]) details.constants[i] = *inputs[i];
  }
  for (const Saved& saved : call.node->saved()) {
    // The trace's own copies outlast an optimizer's step.
    Tensor copy;
    if (saved.source == Saved::kResult) copy = call.result;
    if (saved.source >= 0) copy = call.inputs[saved.source];
    details.saved.push_back({saved.source, copy.defined() ? copy : Tensor(core::Array(saved.array))});
  }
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
