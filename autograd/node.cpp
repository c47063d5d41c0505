#include "node.hpp"

#include "thread_state.hpp"

namespace reel::tape {

using core::Ref;

constinit thread_local ThreadState this_thread;
constinit thread_local uint64_t latest_sequence = 0;

Ref<Node> Node::leaf(const core::Array& values) {
  auto* node = new (core::pool::allocate(sizeof(Node))) Node(values);
  node->bytes = sizeof(Node);
  return Ref(node);
}

NodeExtras& Node::need_extras() {
  if (!extras) extras = std::make_unique<NodeExtras>();
  return *extras;
}

void destroy(Node* node) noexcept {
  // Nodes that die with this one, through its edges or its hooks, wait in a list and not on the stack.
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Node* dead = nullptr;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_freeing = false;
  node->next_dead = std::exchange(dead, node);
  if (std::exchange(is_freeing, true)) return;
  while (dead) {
    node = std::exchange(dead, dead->next_dead);
    std::destroy(node->edges().begin(), node->edges().end());
    node->release_saved();
    const std::size_t bytes = node->bytes;
    node->~Node();
    core::pool::release(node, bytes);
  }
  is_freeing = false;
}

}  // namespace reel::tape
