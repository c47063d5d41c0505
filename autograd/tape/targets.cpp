#include "targets.hpp"

namespace reel::detail::tape {

Targets::Targets(std::span<const core::Ref<Node>> targets, std::span<const core::Ref<Node>> roots) {
  gradients_.reserve(targets.size());
  for (const auto& target : targets) {
    gradients_.try_emplace(target.get());
    earliest_ = std::min(earliest_, target->sequence);
    latest_ = std::max(latest_, target->sequence);
  }
  // The ops behind the roots, latest first. A heap gives the repeats of a node in a row, so no set is needed.
  using Entry = std::pair<uint64_t, Node*>;
  PooledVector<Entry> heap;
  PooledVector<Node*> ops;
  bool has_dead_ends = false;
  const auto reach = [&](std::span<const core::Ref<Node>> nodes) {
    bool goes_on = false;
    for (const auto& node : nodes) {
      if (!node || node->sequence <= earliest_) continue;
      goes_on = true;
      heap.emplace_back(node->sequence, node.get());
      if (heap.size() > 1) std::ranges::push_heap(heap);
    }
    return goes_on;
  };
  // An op without inputs stands for a history that has been dropped, and may have led anywhere.
  const auto leads_on = [&](Node* node) {
    return node->edges().empty() ||
           std::ranges::any_of(node->edges(), [&](const auto& edge) { return edge && lie_behind(*edge); });
  };
  for (reach(roots); !heap.empty();) {
    Node* node = heap.front().second;
    std::ranges::pop_heap(heap);
    heap.pop_back();
    if (!ops.empty() && ops.back() == node) continue;
    ops.push_back(node);
    if (!reach(node->edges())) has_dead_ends = has_dead_ends || !leads_on(node);
  }
  for (auto node = ops.rbegin(); has_dead_ends && node != ops.rend(); ++node) {
    if (!leads_on(*node) && !gradient_of(**node)) dead_ends_.insert(*node);
  }
}

}  // namespace reel::detail::tape
