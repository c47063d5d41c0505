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
  struct Pending {
    Pending(Node* of, Tensor&& gradient) : node(of), grad(std::move(gradient)) {}
    Node* node;
    Tensor grad;
  };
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
  template <class Arrive>
  void walk(Arrive arrive);
  void run_node(Node& node, Tensor&& grad);
  void mark_paths_to(std::span<Node* const> targets);

  bool builds_graph_, retains_graph_;
  Vector<Pending> pending_;
  Vector<Turn> queue_;             ///< A heap of the ops that wait.
  Vector<Turn> leaves_;            ///< They come last.
  std::optional<NodeSet> wanted_;  ///< If only some nodes are.
};

/// The name of a module's parameter that this thread's backward passes have reached since the last call, and that
/// nothing has listed; else empty. No optimizer can be training such a parameter.
std::string take_unlisted_parameter();

}  // namespace reel::tape
