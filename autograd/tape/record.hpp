#pragma once

// How an op goes on the tape: it computes its result, and hands that to `record`.

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "node.hpp"
#include "observer.hpp"

namespace reel::detail::tape {

/// An op's tensor arguments, in the order that its backward numbers them. An entry may be null or absent.
class Inputs : public std::span<const Tensor* const> {
 public:
  using span::span;
  Inputs(std::initializer_list<const Tensor*> list) : span(list.begin(), list.size()) {}
};

inline bool is_present(const Tensor* input) { return input && input->defined(); }

/// What a node saves for its backward.
struct Keep {
  static constexpr uint64_t kAll = ~uint64_t{0};
  uint64_t inputs = 0;  ///< Bit i saves input i; the top bit stands for all later ones.
  bool result = false;
  std::span<const core::Array> extras = {};
  uint64_t no_derivative = 0;  ///< Bit i says that the op has no derivative by input i, which so gets no edge.
};

/// The bit of `Keep::inputs` for one input, if it is needed.
constexpr uint64_t input_bit(int input, bool needed = true) { return needed ? uint64_t{1} << input : 0; }

/// Plain data, such as an axis, that a node keeps a copy of. The backward reads it with `attributes<T>()`.
struct Attributes {
  Attributes() = default;
  Attributes(const void* bytes, std::size_t count) : data(bytes), size(count) {}
  template <class T>
  Attributes(const T& value) : data(&value), size(sizeof value) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 8);
  }
  const void* data = nullptr;
  std::size_t size = 0;
};

/// Builds the node of every op and of every write.
inline core::Ref<Node> make_node(const Op& op, const core::Array& result, Inputs inputs, const Keep& keep = {},
                                 Attributes attributes = {}) {
  const auto has_bit = [](uint64_t bits, std::size_t i) { return (bits >> std::min<std::size_t>(i, 63) & 1) != 0; };
  const auto saves = [&](std::size_t i) { return has_bit(keep.inputs, i) && is_present(inputs[i]); };
  std::size_t saved_count = keep.extras.size() + (keep.result ? 1 : 0);
  for (std::size_t i = 0; i < inputs.size(); ++i) saved_count += saves(i) ? 1 : 0;
  core::Ref<Node> node = Node::allocate(inputs.size(), saved_count, attributes.size, &op, result);

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (saves(i)) node->save(static_cast<int>(i), inputs[i]->array());
    if (!is_present(inputs[i]) || has_bit(keep.no_derivative, i) || !inputs[i]->requires_grad()) continue;
    const core::Ref<Node>& edge = node->edges()[i] = inputs[i]->state().node;
    // An input from another thread may be ahead of this thread's count.
    this_thread.latest_sequence = std::max(this_thread.latest_sequence, edge->sequence);
  }
  node->sequence = ++this_thread.latest_sequence;

  if (keep.result) node->save(Saved::kResult, result);
  for (int i = 0; const core::Array& extra : keep.extras) node->save(Saved::extra(i++), extra);
  node->releases_saved = saved_count > 0;
  if (attributes.size > 0) std::memcpy(node->attributes(), attributes.data, attributes.size);
  return node;
}

/// Whether the tape would record a gradient for `x`, which may be absent.
inline bool needs_grad(const Tensor& x) { return this_thread.grad_enabled && x.defined() && x.requires_grad(); }

/// Whether an op on these inputs goes on the tape.
bool is_recorded(Inputs inputs);

/// Makes `result` a tensor, with a node if an input needs a gradient.
Tensor record(const Op& op, core::Array&& result, Inputs inputs, const Keep& keep = {}, Attributes attributes = {});

}  // namespace reel::detail::tape
