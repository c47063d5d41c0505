#pragma once

#include <unordered_set>

#include "node.hpp"

namespace reel::tape {

class Engine;
using NodeSet = std::unordered_set<const Node*>;

/// Whether `x` may be overwritten without anyone seeing.
inline bool is_exclusive(const Tensor& x) { return x.state().unshared() && x.array().is_exclusive(); }

/// What an op's backward sees of its node, and how it hands on the gradients of its inputs.
class Backward {
 public:
  const Op& op() const { return *node_.op; }
  int input_count() const { return node_.input_count; }
  /// The gradient of the result, in its shape and dtype, with any strides.
  const Tensor& grad() const { return grad_; }
  /// The same, for its last use, so that its buffer can be reused.
  Tensor&& take_grad() { return std::move(grad_); }
  /// Whether `grad` may be overwritten.
  bool owns_grad() const { return !builds_graph_ && is_exclusive(grad_); }
  /// If so, use only differentiable ops on `input` and `result`: a fused kernel would lose second derivatives.
  bool builds_graph() const { return builds_graph_; }

  bool wants(int input) const {
    const Node* edge = node_.edges()[input].get();
    return edge && (!wanted_ || wanted_->contains(edge));
  }
  /// Only for an input that is wanted.
  const Shape& input_shape(int input) const { return node_.edges()[input]->shape; }
  Device input_device(int input) const { return core::device_of(*node_.edges()[input]->backend); }
  template <class T>
  const T& attributes() const {
    return *static_cast<const T*>(node_.attributes());
  }

  /// What the node saved, or null. Throws if it has been written to since.
  const core::Array* find(int source) const {
    for (const Saved& entry : node_.saved()) {
      if (entry.source != source) continue;
      if (entry.version != entry.array.storage().version) throw_changed(entry);
      return &entry.array;
    }
    return nullptr;
  }
  const core::Array& saved(int source) const {
    const core::Array* array = find(source);
    if (!array) throw_not_saved();
    return *array;
  }
  /// The same as tensors, which have their history again if the graph is wanted.
  Tensor input(int input) const { return reattached(input, node_.edges()[input].get()); }
  Tensor result() const { return reattached(Saved::kResult, &node_); }

  /// Adds to an input's gradient, if it is wanted. The engine undoes broadcasting and dtype promotion.
  void give(int input, const Tensor& gradient);
  void give(int input, Tensor&& gradient);
  void give(int input, core::Array&& gradient) { give(input, Tensor(std::move(gradient))); }
  /// The gradient that a wanted input has so far, if a kernel may add to it directly: contiguous, in the result's
  /// dtype.
  const core::Array* accumulator(int input);
  /// Gives the product of two matrices, which is added in place if it can be.
  void give_product(int input, const core::Array& a, const core::Array& b, bool transpose_a);

 private:
  friend class Engine;
  Backward(Engine& engine, Node& node, Tensor&& grad, bool builds_graph, const NodeSet* wanted)
      : engine_(engine), node_(node), grad_(std::move(grad)), builds_graph_(builds_graph), wanted_(wanted) {}
  [[noreturn]] void throw_changed(const Saved& entry) const;
  [[noreturn]] void throw_not_saved() const;
  Tensor reattached(int source, Node* node) const;
  template <class T>
  void give_any(int input, T&& gradient);

  Engine& engine_;
  Node& node_;
  Tensor grad_;
  bool builds_graph_;
  const NodeSet* wanted_;    ///< Null if every node is.
  Tensor* given_ = nullptr;  ///< Per input, if an observer is watching.
};

}  // namespace reel::tape
