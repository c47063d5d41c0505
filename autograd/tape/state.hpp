#pragma once

// What a Tensor is a handle to: an array, and its node on the tape.

#include <atomic>

#include "../../tensor/array.hpp"

namespace reel::detail::tape {

struct Node;
struct State;
void destroy(Node* node) noexcept;
void destroy(State* state) noexcept;

/// How tensors that share elements keep their nodes in step. After `row = y[0]; y *= 2;`, row has new elements, and its
/// node would give the gradient of the old ones. So a view knows its base, a recorded write gives the base a new node,
/// and each view takes up that history when it is next used. views.cpp has the rest.
class ViewHistory {
 public:
  /// The tensor that all views of these elements come from; null for that tensor itself.
  State* base() const { return base_.get(); }
  /// Whether the base has had a recorded write that this view's node does not include.
  bool is_stale() const;

  void join(State& base);
  void leave() { base_ = {}; }
  /// On a base: makes its views stale.
  void count_write() { writes_.store(writes() + 1, std::memory_order_release); }
  void mark_current();

  /// It was taken under NoGrad from a tensor with a node, which a recorded write through it could not reach.
  bool is_cut_off = false;

 private:
  uint32_t writes() const { return writes_.load(std::memory_order_acquire); }

  std::atomic<uint32_t> writes_ = 0;  ///< Of a base, all recorded writes. Of a view, those that its node includes.
  core::Ref<State> base_;
};

struct State : core::Counted {
  explicit State(core::Array&& values);
  ~State();
  /// A stale view gets its new node here.
  Node* current_node() {
    if (history.is_stale()) [[unlikely]]
      catch_up();
    return node.get();
  }
  /// The node that holds the tensor's gradient, hooks and name.
  Node* own_node() { return current_node() ? node.get() : frozen_node.get(); }
  /// Gives it the node of its new value. Its name, and the wish to keep its gradient, go along.
  void continue_with(core::Ref<Node> next);

  bool from_custom_forward = false;  ///< Whether it depends on a custom op's inputs in a way that the tape cannot see.
  core::Array array;
  core::Ref<Node> node;         ///< Null unless it requires a gradient.
  core::Ref<Node> frozen_node;  ///< Where a frozen leaf's node waits, or one that only holds the name of data.
  ViewHistory history;

 private:
  void catch_up();
};

inline bool ViewHistory::is_stale() const { return base_ && writes() != base_->history.writes(); }
inline void ViewHistory::mark_current() { writes_.store(base_->history.writes(), std::memory_order_release); }
inline void ViewHistory::join(State& base) {
  base_ = core::Ref<State>::share(&base);
  mark_current();
}

}  // namespace reel::detail::tape
