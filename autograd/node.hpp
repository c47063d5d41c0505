#pragma once

// One entry of the tape.

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "../tensor/map.hpp"
#include "../tensor/pool.hpp"
#include "tensor.hpp"

namespace reel::tape {

class Backward;

/// What all calls of one op share. Each is a constant beside the op's forward.
struct Op {
  const char* name;
  void (*backward)(Backward& pass);
};

/// An array that a backward needs. It carries no history, so a node that saves its own result forms no cycle.
struct Saved {
  static constexpr int kResult = -1;
  static constexpr int extra(int i) { return -2 - i; }

  core::Array array;
  uint64_t version;
  int source;  ///< The number of an input, kResult or extra(i).
};

/// What few nodes have.
struct NodeExtras {
  bool retains_grad = false;
  std::vector<std::shared_ptr<Hook>> hooks;
  std::string name;
  std::shared_ptr<const void> owned;  ///< What an op made at run time needs to stay alive, such as its descriptor.
  /// See unlisted.hpp.
  std::shared_ptr<const std::string> unlisted;
};

/// One call of an op, or a leaf. Its edges, saved arrays and attributes follow it in the same block of memory.
struct Node : core::Counted {
  /// Where a running backward pass keeps this node's gradient. Only a hint, since passes may run at the same time.
  std::atomic<uint32_t> slot{0};
  union {
    const Op* op = nullptr;  ///< Null for a leaf.
    Node* next_dead;         ///< Once nothing refers to it.
  };
  uint64_t sequence = 0;  ///< Above that of every input.
  int32_t input_count = 0, saved_count = 0, saved_capacity = 0, bytes = 0;
  bool releases_saved = false;  ///< Whether it saved an operand, so that it is good for one backward pass only.
  bool saved_is_gone = false;
  bool replaced = false;   ///< A leaf whose tensor has since been converted to another dtype or device.
  bool is_frozen = false;  ///< A leaf that takes no gradient for now, even from graphs that already reach it.
  // Of the op's result, and so of the gradient.
  DType dtype;
  const core::Backend* backend;
  Shape shape;
  Tensor grad;  ///< Of a leaf, or if retained.
  std::unique_ptr<NodeExtras> extras;

  /// A node with null edges, and room for what it will save.
  static core::Ref<Node> make(const Op& op, const core::Array& result, int inputs, int saved, std::size_t attributes);
  static core::Ref<Node> leaf(const core::Array& values);

  bool is_leaf() const { return op == nullptr; }
  /// Per input its node, or null if it needs no gradient.
  std::span<core::Ref<Node>> edges() {
    return {reinterpret_cast<core::Ref<Node>*>(this + 1), static_cast<std::size_t>(input_count)};
  }
  std::span<Saved> saved() {
    return {reinterpret_cast<Saved*>(edges().data() + input_count), static_cast<std::size_t>(saved_count)};
  }
  void* attributes() { return saved().data() + saved_capacity; }
  NodeExtras& need_extras();

  /// Once per input at most.
  void link(int input, core::Ref<Node> node);
  void save(int source, core::Array&& array);
  void release_saved();

 private:
  explicit Node(const core::Array& result) : dtype(result.dtype()), backend(&result.backend()), shape(result.shape()) {}
};

/// The highest sequence number that this thread has given out.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local uint64_t latest_sequence;

inline core::Ref<Node> Node::make(const Op& op, const core::Array& result, int inputs, int saved,
                                  std::size_t attributes) {
  const std::size_t bytes = sizeof(Node) + inputs * sizeof(core::Ref<Node>) + saved * sizeof(Saved) + attributes;
  auto* node = new (core::pool::allocate(bytes)) Node(result);
  node->op = &op;
  node->sequence = ++latest_sequence;
  node->input_count = inputs;
  node->saved_capacity = saved;
  node->bytes = static_cast<int32_t>(bytes);
  node->releases_saved = saved > 0;
  for (core::Ref<Node>& edge : node->edges()) new (&edge) core::Ref<Node>;
  return core::Ref(node);
}

inline void Node::link(int input, core::Ref<Node> node) {
  // An input from another thread may be ahead of this thread's count.
  if (node && node->sequence >= sequence) sequence = latest_sequence = node->sequence + 1;
  new (&edges()[input]) core::Ref<Node>(std::move(node));
}

inline void Node::save(int source, core::Array&& array) {
  if (array.storage().may_change_unseen()) [[unlikely]]
    array = core::clone(array);
  const uint64_t version = array.storage().version;
  new (saved().data() + saved_count) Saved{std::move(array), version, source};
  ++saved_count;
}

inline void Node::release_saved() {
  for (Saved& entry : saved()) entry.~Saved();
  saved_count = 0;
}

}  // namespace reel::tape
