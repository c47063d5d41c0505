#include "backward.hpp"

#include "../../tensor/fail.hpp"
#include "../ops/reductions.hpp"

namespace reel::detail::tape {
namespace {

/// An input that was broadcast was used once per copy, so its gradient is the sum over those axes.
[[gnu::noinline]] Tensor fitted(const Op& op, Tensor gradient, const Node& input) {
  if (!core::broadcasts_to(input.shape, gradient.shape())) {
    core::fail("{}: its backward gave a gradient of shape {} for an input of shape {}", op.name, gradient.shape(),
               input.shape);
  }
  const int added = gradient.ndim() - input.shape.rank();
  Axes axes;
  for (int axis = 0; axis < gradient.ndim(); ++axis) {
    if (axis < added || gradient.shape()[axis] != input.shape[axis - added]) axes.push_back(axis);
  }
  if (!axes.empty()) gradient = sum(gradient, axes, added == 0);
  return (gradient.shape() == input.shape ? gradient : gradient.reshape(input.shape)).to(input.dtype);
}

}  // namespace

void Backward::throw_changed(const Saved& entry) const {
  core::fail(
      "{0}: its backward needs its {1} of shape {2}, which has been changed in place since.\n"
      "Write to a clone(), or only after the backward pass. An optimizer's step() is such a write.",
      node.op->name, entry.source == Saved::kResult ? "result" : "input", entry.array.shape());
}

void Backward::throw_not_saved() const {
  core::fail("{}: its backward reads an array that its forward did not save. See tape::Keep.", node.op->name);
}

Tensor Backward::reattached(int source, Node* history) const {
  const core::Array* array = find(source);
  if (!array) return {};
  Tensor tensor(*array);
  if (builds_graph()) tensor.state().node = core::Ref<Node>::share(history);
  return tensor;
}

void Backward::give(int input, Tensor&& gradient) {
  if (!wants(input)) return;
  Node& to = *node.edges()[input];
  if (gradient.shape() != to.shape || gradient.dtype() != to.dtype) gradient = fitted(op(), std::move(gradient), to);
  if (given) given[input] = given[input].defined() ? given[input] + gradient : gradient;
  engine.give(to, std::move(gradient));
}

}  // namespace reel::detail::tape
