#include "backward.hpp"

#include "../tensor/matmul.hpp"
#include "engine.hpp"
#include "ops/elementwise.hpp"
#include "ops/reductions.hpp"
#include "record.hpp"

namespace reel::tape {
namespace {

/// Undoes broadcasting and dtype promotion.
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
      node_.op->name, entry.source == Saved::kResult ? "result" : "input", entry.array.shape());
}

void Backward::throw_not_saved() const {
  core::fail("{}: its backward reads an array that its forward did not save. See tape::Keep.", node_.op->name);
}

Tensor Backward::reattached(int source, Node* node) const {
  const core::Array* array = find(source);
  if (!array) return {};
  Tensor tensor(*array);
  if (builds_graph_) tensor.state().node = core::Ref<Node>::share(node);
  return tensor;
}

template <class T>
void Backward::give_any(int input, T&& gradient) {
  if (!wants(input)) return;
  Node& target = *node_.edges()[input];
  if (gradient.shape() != target.shape || gradient.dtype() != target.dtype) {
    return give(input, fitted(op(), gradient, target));
  }
  if (given_) given_[input] = given_[input].defined() ? given_[input] + gradient : gradient;
  if (Tensor* total = engine_.pending_grad(target)) return engine_.accumulate(*total, gradient);
  engine_.add_pending(target, Tensor(std::forward<T>(gradient)));
}

void Backward::give(int input, const Tensor& gradient) { give_any(input, gradient); }
void Backward::give(int input, Tensor&& gradient) { give_any(input, std::move(gradient)); }

const core::Array* Backward::accumulator(int input) {
  const Tensor* total = builds_graph_ || given_ ? nullptr : engine_.pending_grad(*node_.edges()[input]);
  const bool usable = total && total->dtype() == node_.dtype && total->is_contiguous() && is_exclusive(*total);
  return usable ? &total->array() : nullptr;
}

void Backward::give_product(int input, const core::Array& a, const core::Array& b, bool transpose_a) {
  if (const core::Array* total = accumulator(input)) {
    return core::matmul_into(*total, a, b, {.transpose_a = transpose_a, .accumulate = true});
  }
  core::Array result(input_shape(input), a.dtype(), a.backend());
  core::matmul_into(result, a, b, {.transpose_a = transpose_a});
  give(input, std::move(result));
}

}  // namespace reel::tape
