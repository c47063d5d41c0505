#pragma once

// For speed only: a node and its lists of varying length share one block of memory, so an op allocates once.

#include <cstdint>
#include <memory>
#include <new>
#include <span>

#include "../../tensor/pool.hpp"
#include "../../tensor/ref.hpp"

namespace reel::detail::tape {

/// The base of `Node`. The block holds the node, its edges, what it saved and its attributes, in that order.
template <class Node, class Saved>
class Packed {
 public:
  using Edge = core::Ref<Node>;

  std::span<Edge> edges() { return {reinterpret_cast<Edge*>(std::launder(static_cast<Node*>(this)) + 1), edge_count_}; }
  std::span<Saved> saved() { return {reinterpret_cast<Saved*>(edges().data() + edge_count_), saved_count_}; }
  void* attributes() { return reinterpret_cast<Saved*>(edges().data() + edge_count_) + saved_capacity_; }

  template <class... Args>
  void save(Args&&... args) {
    new (saved().data() + saved_count_) Saved(std::forward<Args>(args)...);
    ++saved_count_;
  }
  void release_saved() {
    for (Saved& entry : saved()) entry.~Saved();
    saved_count_ = 0;
  }

  /// A node with null edges, and room for the rest.
  template <class... Args>
  static Edge allocate(std::size_t edge_count, std::size_t saved_count, std::size_t attribute_bytes, Args&&... args) {
    const std::size_t bytes = sizeof(Node) + edge_count * sizeof(Edge) + saved_count * sizeof(Saved) + attribute_bytes;
    auto* node = new (core::pool::allocate_compact(bytes)) Node(std::forward<Args>(args)...);
    node->edge_count_ = static_cast<uint32_t>(edge_count);
    node->saved_capacity_ = static_cast<uint32_t>(saved_count);
    node->bytes_ = static_cast<uint32_t>(bytes);
    for (Edge& edge : node->edges()) new (&edge) Edge;
    return Edge(node);
  }
  static void free(Node* node) {
    std::destroy(node->edges().begin(), node->edges().end());
    node->release_saved();
    const std::size_t bytes = node->bytes_;
    node->~Node();
    core::pool::release_compact(node, bytes);
  }

 private:
  friend Node;
  Packed() = default;

  uint32_t edge_count_ = 0, saved_count_ = 0, saved_capacity_ = 0, bytes_ = 0;
};

}  // namespace reel::detail::tape
