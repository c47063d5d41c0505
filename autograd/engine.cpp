#include "engine.hpp"

#include <algorithm>

#include "ops/elementwise.hpp"
#include "record.hpp"
#include "unlisted.hpp"

namespace reel::tape {
namespace {

Tensor run_hooks(const Node& node, Tensor grad) {
  // A hook may add another, or convert the parameter, which takes them all away.
  for (std::size_t i = 0; node.extras && i < node.extras->hooks.size(); ++i) {
    const auto hook = node.extras->hooks[i];
    if (hook->removed) continue;
    // A copy, since the gradient may be another tensor's too, and a hook may keep or change what it is given.
    grad = grad.clone();
    Tensor replaced = hook->call(grad);
    if (!replaced.defined()) continue;
    if (replaced.shape() != node.shape || replaced.dtype() != node.dtype || replaced.device() != grad.device()) {
      core::fail("backward: a hook was given {} {} on {}, and returned {} {} on {}", node.dtype, node.shape,
                 grad.device(), replaced.dtype(), replaced.shape(), replaced.device());
    }
    grad = std::move(replaced);
  }
  return grad;
}

}  // namespace

Engine::Engine(bool builds_graph, bool retains_graph) : builds_graph_(builds_graph), retains_graph_(retains_graph) {
  pending_.reserve(64);
  ops_.reserve(32);
  leaves_.reserve(32);
}

void Engine::add_root(Node& root, Tensor gradient) {
  const Override mode(this_thread.grad_enabled, builds_graph_);
  if (Tensor* total = pending_grad(root)) return accumulate(*total, gradient);
  add_pending(root, std::move(gradient));
}

void Engine::add_pending(Node& node, Tensor&& gradient) {
  const auto slot = static_cast<uint32_t>(pending_.size());
  pending_.emplace_back(&node, std::move(gradient));
  node.slot.store(slot, std::memory_order_relaxed);
  Vector<Turn>& heap = node.is_leaf() ? leaves_ : ops_;
  heap.emplace_back(node, slot);
  if (heap.size() > 1) std::push_heap(heap.begin(), heap.end());
}

void Engine::accumulate(Tensor& total, const Tensor& addend) const {
  if (!builds_graph_ && is_exclusive(total)) return core::add_into(total.array(), addend.array());
  total = total + addend;
}

Engine::Pending Engine::take_latest(Vector<Turn>& heap) {
  Pending latest(heap.front().node, Tensor());
  // A node has several turns only if a pass on another thread, or a nested one, overwrote its slot.
  while (!heap.empty() && heap.front().node == latest.node) {
    Tensor& part = pending_[heap.front().slot].grad;
    if (latest.grad.defined()) part = std::move(latest.grad) + part;
    latest.grad = std::move(part);
    std::pop_heap(heap.begin(), heap.end());
    heap.pop_back();
  }
  return latest;
}

/// The backward pass. `arrive(node, grad)` sees each node's whole gradient, and says whether to go on to its inputs.
template <class Arrive>
void Engine::walk(Arrive arrive) {
  const Override mode(this_thread.grad_enabled, builds_graph_);
  while (!ops_.empty() || !leaves_.empty()) {
    auto [node, grad] = take_latest(ops_.empty() ? leaves_ : ops_);
    if (node->extras) grad = run_hooks(*node, std::move(grad));
    if (arrive(*node, grad)) run_node(*node, std::move(grad));
  }
}

void Engine::run_node(Node& node, Tensor&& grad) {
  if (node.saved_is_gone) {
    core::fail(
        "backward: an earlier backward pass has freed what {} saved.\n"
        "Compute the result again, or give the earlier pass {{.retain_graph = true}}.",
        node.op->name);
  }
  const NodeSet* wanted = wanted_ ? &*wanted_ : nullptr;
  if (Observer* observer = this_thread.observer) {
    Tensors given(node.input_count);
    Backward pass(*this, node, Tensor(grad), builds_graph_, wanted);
    pass.given_ = given.data();
    {
      // The ops inside a backward count as part of it, unless they are being recorded themselves.
      const Override hidden(this_thread.observer, builds_graph_ ? observer : nullptr);
      node.op->backward(pass);
    }
    observer->on_backward(node, grad, given);
  } else {
    Backward pass(*this, node, std::move(grad), builds_graph_, wanted);
    node.op->backward(pass);
  }
  if (!retains_graph_ && node.releases_saved) {
    node.release_saved();
    node.saved_is_gone = true;
  }
}

void Engine::run_into_leaves() {
  Vector<Pending> finished;
  finished.reserve(32);
  walk([&](Node& node, Tensor& grad) {
    if (node.replaced) {
      core::fail(
          "backward: the graph uses a parameter of shape {} as it was before its module's to(). Make views and "
          "results after that call.",
          node.shape);
    } else if (node.is_leaf()) {
      if (!node.is_frozen) finished.emplace_back(&node, std::move(grad));
    } else if (node.extras && node.extras->retains_grad) {
      finished.emplace_back(&node, Tensor(grad));
    }
    return !node.is_leaf();
  });
  const Override mode(this_thread.grad_enabled, false);
  const Override hidden(this_thread.observer, nullptr);
  for (auto& [node, grad] : finished) {
    note_if_unlisted(*node);
    if (node->grad.defined()) {
      accumulate(node->grad, grad);
    } else {
      // Users and optimizers write to it, so it must be the leaf's alone.
      const bool fits = is_exclusive(grad) && grad.is_contiguous() && !grad.requires_grad();
      node->grad = fits ? std::move(grad) : Tensor(core::clone(grad.array()));
    }
  }
}

Tensors Engine::run_for(std::span<Node* const> targets) {
  mark_paths_to(targets);
  Tensors results(targets.size());
  walk([&](Node& node, const Tensor& grad) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] == &node) results[i] = grad;
    }
    return std::ranges::any_of(node.edges(), [&](const auto& edge) { return wanted_->contains(edge.get()); });
  });
  return results;
}

void Engine::mark_paths_to(std::span<Node* const> targets) {
  uint64_t earliest = UINT64_MAX;
  for (const Node* target : targets) earliest = std::min(earliest, target->sequence);
  NodeSet seen;
  std::vector<Node*> reached;
  const auto reach = [&](Node* node) {
    if (node && node->sequence > earliest && seen.insert(node).second) reached.push_back(node);
  };
  for (const Turn& root : ops_) reach(root.node);
  for (std::size_t next = 0; next < reached.size();) {
    for (const auto& edge : reached[next++]->edges()) reach(edge.get());
  }
  std::ranges::sort(reached, {}, &Node::sequence);
  auto& wanted = wanted_.emplace(targets.begin(), targets.end());
  for (Node* node : reached) {
    if (std::ranges::any_of(node->edges(), [&](const auto& edge) { return wanted.contains(edge.get()); })) {
      wanted.insert(node);
    }
  }
}

}  // namespace reel::tape
