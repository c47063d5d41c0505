#include "record.hpp"

namespace reel::detail::tape {

constinit thread_local ThreadState this_thread;

bool is_recorded(Inputs inputs) {
  return std::ranges::any_of(inputs, [](const Tensor* input) { return input && needs_grad(*input); });
}

Tensor record(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep, Attributes attributes) {
  Tensor output(std::move(result));
  if (is_float(output.dtype()) && is_recorded(inputs)) {
    output.state().node = make_node(op, output.array(), inputs, keep, attributes);
  }
  if (this_thread.observer) this_thread.observer->on_forward(op, inputs, output);
  return output;
}

}  // namespace reel::detail::tape
