#pragma once

#include <optional>
#include <vector>

#include "../tensor/pool.hpp"
#include "backward.hpp"

namespace reel::tape {

/// One backward pass. It visits nodes from the latest to the earliest, so each has its whole gradient by its turn.
/// Gradients stay here until the end, so a pass that throws changes no `grad()`, and passes can nest.
class Engine {
 public:
  Engine(bool builds_graph, bool retains_graph);

  /// Starts from `gradient` at `root`, which the caller keeps alive.
  void add_root(Node& root, Tensor gradient);
  /// Adds to the `grad` of every leaf that is reached.
  void run_into_leaves();
  /// Returns the gradients of `targets`, absent where none arrives, and computes nothing that does not lead to them.
  Tensors run_for(std::span<Node* const> targets);

 private:
  friend class Backward;
  template <class T>
  using Vector = std::vector<T, core::pool::Allocator<T>>;
  /// The gradient that a node has been given so far.
  struct Pending {
    Pending(Node* of, Tensor&& gradient) : node(of), grad(std::move(gradient)) {}
    Node* node;
    Tensor grad;
  };
  /// A node that waits for its backward. Its gradient is at `slot` in `pending_`.
  struct Turn {
    Turn(Node& of, uint32_t at) : sequence(of.sequence), node(&of), slot(at) {}
    uint64_t sequence;
    Node* node;
    uint32_t slot;
    bool operator<(const Turn& other) const {
      return sequence != other.sequence ? sequence < other.sequence : std::less<>()(node, other.node);
    }
  };

  Tensor* pending_grad(const Node& node) {
    const uint32_t slot = node.slot.load(std::memory_order_relaxed);
    return slot < pending_.size() && pending_[slot].node == &node ? &pending_[slot].grad : nullptr;
  }

  void add_pending(Node& node, Tensor&& gradient);
  void accumulate(Tensor& total, const Tensor& addend) const;
  Pending take_latest(Vector<Turn>& heap);
  template <class Arrive>
  void walk(Arrive arrive);
  void run_node(Node& node, Tensor&& grad);
  void mark_paths_to(std::span<Node* const> targets);

  bool builds_graph_, retains_graph_;
  Vector<Pending> pending_;
  Vector<Turn> ops_, leaves_;      ///< Heaps, with the latest on top. The leaves come last.
  std::optional<NodeSet> wanted_;  ///< If only some nodes are.
};

}  // namespace reel::tape
