#pragma once

// `grad` wants the gradients of a few nodes only, and skips the parts of the graph that lead to none of them.

#include <unordered_map>
#include <unordered_set>

#include "pending.hpp"

namespace reel::detail::tape {

class Targets {
 public:
  Targets(std::span<const core::Ref<Node>> targets, std::span<const core::Ref<Node>> roots);

  /// Whether `node` is a target, or has one among its inputs or theirs.
  bool lie_behind(const Node& node) const {
    return node.sequence <= earliest_ ? gradients_.contains(&node) : dead_ends_.empty() || !dead_ends_.contains(&node);
  }
  /// Where a target's gradient goes; null for any other node.
  Tensor* gradient_of(const Node& node) {
    if (node.sequence > latest_) return nullptr;
    const auto found = gradients_.find(&node);
    return found == gradients_.end() ? nullptr : &found->second;
  }

 private:
  template <class T>
  using Allocator = core::pool::Allocator<T>;
  using Key = const Node*;

  uint64_t earliest_ = UINT64_MAX, latest_ = 0;  ///< The range of the targets' sequence numbers.
  std::unordered_map<Key, Tensor, std::hash<Key>, std::equal_to<>, Allocator<std::pair<const Key, Tensor>>> gradients_;
  std::unordered_set<Key, std::hash<Key>, std::equal_to<>, Allocator<Key>> dead_ends_;
};

}  // namespace reel::detail::tape
