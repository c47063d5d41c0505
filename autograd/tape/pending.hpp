#pragma once

// The nodes that have a gradient and wait for their turn: a priority queue, tuned for graphs of scalars.

#include <algorithm>
#include <vector>

#include "../ops/elementwise.hpp"
#include "node.hpp"

namespace reel::detail::tape {

template <class T>
using PooledVector = std::vector<T, core::pool::Allocator<T>>;

class Pending {
 public:
  struct Entry {
    Entry(Node* of, Tensor&& gradient) : node(of), grad(std::move(gradient)) {}
    Node* node;
    Tensor grad;
  };

  Pending() {
    entries_.reserve(64);
    ops_.reserve(32);
    leaves_.reserve(32);
  }

  bool empty() const { return ops_.empty() && leaves_.empty(); }

  /// The gradient that `node` has so far, or null. In place of a hash table, each node notes where its entry is. A pass
  /// on another thread may overwrite that hint; the node then gets a second entry, and `take_latest` adds them up.
  Tensor* find(const Node& node) {
    const uint32_t hint = node.pending_hint.load(std::memory_order_relaxed);
    return hint < entries_.size() && entries_[hint].node == &node ? &entries_[hint].grad : nullptr;
  }

  void add(Node& node, Tensor&& gradient) {
    const auto place = static_cast<uint32_t>(entries_.size());
    entries_.emplace_back(&node, std::move(gradient));
    node.pending_hint.store(place, std::memory_order_relaxed);
    // Leaves come last anyway, and would only make the ops' heap deeper.
    PooledVector<uint32_t>& heap = node.is_leaf() ? leaves_ : ops_;
    heap.push_back(place);
    std::push_heap(heap.begin(), heap.end(), IsEarlier{entries_.data()});
  }

  /// Removes the node with the highest sequence number.
  Entry take_latest() {
    PooledVector<uint32_t>& heap = ops_.empty() ? leaves_ : ops_;
    Entry latest(entries_[heap.front()].node, Tensor());
    while (!heap.empty() && entries_[heap.front()].node == latest.node) {
      Tensor& part = entries_[heap.front()].grad;
      latest.grad = latest.grad.defined() ? sum_of(latest.grad, part) : std::move(part);
      std::pop_heap(heap.begin(), heap.end(), IsEarlier{entries_.data()});
      heap.pop_back();
    }
    return latest;
  }

 private:
  struct IsEarlier {
    const Entry* entries;
    bool operator()(uint32_t a, uint32_t b) const {
      const Node *first = entries[a].node, *second = entries[b].node;
      return first->sequence != second->sequence ? first->sequence < second->sequence : std::less<>()(first, second);
    }
  };
  static Tensor sum_of(const Tensor& a, Tensor& b) { return a + std::exchange(b, Tensor()); }

  PooledVector<Entry> entries_;
  PooledVector<uint32_t> ops_, leaves_;  ///< Heaps of places in `entries_`, with the latest on top.
};

}  // namespace reel::detail::tape
