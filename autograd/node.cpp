#include "node.hpp"

#include <algorithm>

#include "../tensor/map.hpp"
#include "../tensor/pool.hpp"
#include "thread_state.hpp"

namespace reel::tape {

using core::Ref;

constinit thread_local ThreadState this_thread;

Ref<Node> Node::make(const Op& op, const core::Array& result, int inputs, int saved, std::size_t attributes) {
  const std::size_t bytes = sizeof(Node) + inputs * sizeof(Ref<Node>) + saved * sizeof(Saved) + attributes;
  auto* node = new (core::pool::allocate(bytes)) Node(result);
  node->op = &op;
  node->sequence = ++this_thread.sequence;
  node->input_count = inputs;
  node->saved_capacity = saved;
  node->bytes = static_cast<int32_t>(bytes);
  node->single_use = saved > 0;
  for (Ref<Node>& edge : node->edges()) new (&edge) Ref<Node>;
  return Ref(node);
}

Ref<Node> Node::leaf(const core::Array& values) {
  auto* node = new (core::pool::allocate(sizeof(Node))) Node(values);
  node->bytes = sizeof(Node);
  return Ref(node);
}

NodeExtras& Node::need_extras() {
  if (!extras) extras = std::make_unique<NodeExtras>();
  return *extras;
}

void Node::link(int input, Ref<Node> node) {
  // An input from another thread may be ahead of this thread's count.
  if (node && node->sequence >= sequence) sequence = this_thread.sequence = node->sequence + 1;
  edges()[input] = std::move(node);
}

void Node::save(int source, core::Array&& array) {
  // The user may change a borrowed buffer, and no version would tell.
  if (array.storage().borrowed) array = core::clone(array);
  const uint64_t version = array.storage().version;
  new (saved().data() + saved_count) Saved{std::move(array), version, source};
  ++saved_count;
}

void Node::release_saved() {
  for (Saved& entry : saved()) entry.~Saved();
  saved_count = 0;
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
