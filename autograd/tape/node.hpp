#pragma once

// The tape is a graph of nodes. Each stands for one call of an op, and points to the nodes of that call's inputs.

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "../../tensor/map.hpp"
#include "../../tensor/versions.hpp"
#include "../tensor.hpp"
#include "packed.hpp"

namespace reel::detail::tape {

class Backward;

/// A kind of op, such as "matmul". Each is a constant that stands beside the op's forward.
struct Op {
  const char* name;
  /// Turns the gradient of the op's result into gradients of its inputs.
  void (*backward)(Backward& pass);
  /// Whether the result is only another way to look at the elements of the one input.
  bool is_view = false;
};

/// An array that a backward needs. An array has no node, so a node that saves its own result forms no cycle.
struct Saved {
  static constexpr int kResult = -1;
  static constexpr int extra(int i) { return -2 - i; }

  /// Memory that the user can write to through a pointer is copied, since no version would show that write.
  Saved(int from, const core::Array& values)
      : array(values.storage().may_change_unseen() ? core::clone(values) : core::Array(values)),
        version(core::watch(array)),
        source(from) {}

  core::Array array;
  uint64_t version;  ///< Tells the backward whether the elements have been overwritten since.
  int source;        ///< The number of an input, or kResult, or extra(i).
};

/// A tag on a node, by which nn/lineage.hpp learns which layers one `backward()` has reached.
struct Mark {
  virtual ~Mark() = default;
  /// After a pass, one of the tags that it reached is given the list of them all.
  virtual void after_backward(std::span<Mark* const> reached) = 0;
};

/// What few nodes have.
struct NodeExtras {
  std::string name;
  bool retains_grad = false;
  std::vector<std::shared_ptr<Hook>> hooks;
  std::shared_ptr<Mark> mark;
  std::shared_ptr<const void>
      owned;  ///< Keeps alive an `Op` that was made at run time, or what its attributes point to.
};

/// One call of an op, or a leaf: a tensor that no op made, and that collects a gradient. `Packed` gives it three lists:
///   edges()       per input, that input's node, or null if it needs no gradient
///   saved()       the arrays that the backward needs
///   attributes()  the call's plain arguments, such as an axis
/// Tensors and edges count their references to a node, so a graph that nobody holds is freed.
struct Node : core::Counted, Packed<Node, Saved> {
  Node(const Op* kind, const core::Array& result)
      : op(kind), dtype(result.dtype()), backend(&result.backend()), shape(result.shape()) {}
  static core::Ref<Node> leaf(const core::Array& values) { return allocate(0, 0, 0, nullptr, values); }

  bool is_leaf() const { return op == nullptr; }
  NodeExtras& need_extras();

  std::atomic<uint32_t> pending_hint{0};  ///< For speed only: see pending.hpp.
  union {
    const Op* op;     ///< Null for a leaf.
    Node* next_dead;  ///< Used only while the node is being freed.
  };
  uint64_t sequence = 0;  ///< Its place in time: higher than that of every input. A leaf has 0.

  bool releases_saved = false;  ///< Whether a backward pass frees what it saved, so that no second one can follow.
  bool saved_is_gone = false;   ///< Whether that has happened.
  bool replaced = false;        ///< A leaf whose tensor has since been converted to another dtype or device.
  bool is_frozen = false;       ///< A leaf that takes no gradient for now, even from graphs that already reach it.

  // Of the op's result, and so of its gradient.
  DType dtype;
  const core::Backend* backend;
  Shape shape;

  Tensor grad;  ///< What `Tensor::grad` returns.
  std::unique_ptr<NodeExtras> extras;
};

/// Whether `x` required a gradient until it was frozen. Data with a name has a `frozen_node` too, but was never frozen.
inline bool was_frozen(const Tensor& x) { return x.state().frozen_node && x.state().frozen_node->is_frozen; }

}  // namespace reel::detail::tape
