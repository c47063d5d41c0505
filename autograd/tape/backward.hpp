#pragma once

#include "engine.hpp"

namespace reel::detail::tape {

/// What an op's backward sees of its node, and how it hands on the gradients of its inputs.
class Backward {
 public:
  Backward(Engine& running, Node& at, Tensor&& grad, Tensor* report = nullptr)
      : engine(running), node(at), given(report), grad_(std::move(grad)) {}

  const Op& op() const { return *node.op; }
  int input_count() const { return static_cast<int>(node.edges().size()); }
  /// The gradient of the result, in its shape and dtype, with any strides.
  const Tensor& grad() const { return grad_; }
  /// The same, for its last use, so that its buffer can be reused.
  Tensor&& take_grad() { return std::move(grad_); }
  /// If so, use only differentiable ops on `input` and `result`: a fused kernel would lose second derivatives.
  bool builds_graph() const { return engine.builds_graph; }

  /// Whether this input needs a gradient. In `grad()`, only if it leads to one of the tensors that were asked for.
  bool wants(int input) const {
    const Node* edge = node.edges()[input].get();
    return edge && (!engine.targets || engine.targets->lie_behind(*edge));
  }
  // These two are only for an input that is wanted.
  const Shape& input_shape(int input) const { return node.edges()[input]->shape; }
  Device input_device(int input) const { return core::device_of(*node.edges()[input]->backend); }
  template <class T>
  const T& attributes() const {
    return *static_cast<const T*>(node.attributes());
  }

  /// What the node saved, or null. Throws if its elements have been overwritten since.
  const core::Array* find(int source) const {
    for (const Saved& entry : node.saved()) {
      if (entry.source != source) continue;
      if (core::changed_since(entry.array, entry.version)) throw_changed(entry);
      return &entry.array;
    }
    return nullptr;
  }
  const core::Array& saved(int source) const {
    const core::Array* array = find(source);
    if (!array) throw_not_saved();
    return *array;
  }
  /// The same as tensors, which have their nodes again if the graph is wanted.
  Tensor input(int input) const { return reattached(input, node.edges()[input].get()); }
  Tensor result() const { return reattached(Saved::kResult, &node); }

  /// Adds to an input's gradient, if it is wanted. Broadcasting and dtype promotion are undone here, for all ops.
  void give(int input, Tensor&& gradient);
  void give(int input, const Tensor& gradient) { give(input, Tensor(gradient)); }
  void give(int input, core::Array&& gradient) { give(input, Tensor(std::move(gradient))); }

  Engine& engine;
  Node& node;
  Tensor* const given;  ///< If an observer is watching, what each input has been given.

 private:
  [[noreturn]] void throw_changed(const Saved& entry) const;
  [[noreturn]] void throw_not_saved() const;
  Tensor reattached(int source, Node* history) const;

  Tensor grad_;
};

}  // namespace reel::detail::tape
