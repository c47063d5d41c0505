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
  // Nodes that die with this one wait in a list, not on the stack. A dead node's `op` is free to be the link.
  node->op = nullptr;
  while (node) {
    auto* next = reinterpret_cast<Node*>(const_cast<Op*>(node->op));
    for (Ref<Node>& edge : node->edges()) {
      if (Node* input = edge.release(); input && input->drop_reference()) {
        input->op = reinterpret_cast<const Op*>(std::exchange(next, input));
      }
    }
    node->release_saved();
    const std::size_t bytes = node->bytes;
    node->~Node();
    core::pool::release(std::exchange(node, next), bytes);
  }
}

}  // namespace reel::tape
