#include "node.hpp"

namespace reel::detail::tape {

NodeExtras& Node::need_extras() {
  if (!extras) extras = std::make_unique<NodeExtras>();
  return *extras;
}

// Freeing a node may free its inputs, and so on. They wait in a list, since recursion would overflow the stack.
void destroy(Node* node) noexcept {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Node* dead = nullptr;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_freeing = false;
  node->next_dead = std::exchange(dead, node);
  if (std::exchange(is_freeing, true)) return;
  while (dead) Node::free(std::exchange(dead, dead->next_dead));
  is_freeing = false;
}

}  // namespace reel::detail::tape
