// The backward pass: take the latest node that has a gradient, and let its op give its inputs theirs. Every user of a
// node is later than that node, so by its turn it has its whole gradient.

#include "engine.hpp"

#include "../../tensor/fail.hpp"
#include "backward.hpp"
#include "observer.hpp"
#include "reuse.hpp"

namespace reel::detail::tape {
namespace {

Tensor run_hooks(const Node& node, Tensor grad) {
  // The list is copied, since a hook may add another.
  for (const auto& hook : std::vector(node.extras->hooks)) {
    if (hook->removed) continue;
    // So is the gradient: it may be another tensor's too, and a hook may keep or change what it is given.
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

/// The same call as in `run_node`, and then a report of it.
void run_observed(Engine& engine, Node& node, const Tensor& grad) {
  Tensors given(node.edges().size());
  {
    // The ops inside a backward count as part of it, unless they are being recorded themselves.
    const Unobserved hidden(!engine.builds_graph);
    Backward pass(engine, node, Tensor(grad), given.data());
    node.op->backward(pass);
  }
  this_thread.observer->on_backward(node, grad, given);
}

void run_node(Engine& engine, Node& node, Tensor&& grad) {
  if (node.saved_is_gone) {
    core::fail(
        "backward: an earlier backward pass has freed what {} saved.\n"
        "Compute the result again, or give the earlier pass {{.retain_graph = true}}.",
        node.op->name);
  }
  if (this_thread.observer) {
    run_observed(engine, node, grad);
  } else {
    Backward pass(engine, node, std::move(grad));
    node.op->backward(pass);
  }
  if (!engine.retains_graph && node.releases_saved) {
    node.release_saved();
    node.saved_is_gone = true;
  }
}

/// `arrive(node, grad)` sees each node's whole gradient, and says whether to go on to its inputs.
template <class Arrive>
void walk(Engine& engine, Arrive arrive) {
  const Override mode(this_thread.grad_enabled, engine.builds_graph);
  while (!engine.pending.empty()) {
    auto [node, grad] = engine.pending.take_latest();
    if (node->extras && !node->extras->hooks.empty()) grad = run_hooks(*node, std::move(grad));
    if (arrive(*node, grad)) run_node(engine, *node, std::move(grad));
  }
}

/// Adds each gradient to its node's `grad`. All that can fail comes first, so that a pass that throws changes nothing.
void store(std::span<Pending::Entry> finished) {
  const Override mode(this_thread.grad_enabled, false);
  const Unobserved hidden;
  for (auto& [node, grad] : finished) {
    // A gradient that shares its memory is copied first, so that adding to it changes no other tensor.
    Tensor& own = node->grad.defined() ? node->grad : grad;
    if (!is_exclusive(own) || !own.is_contiguous() || own.requires_grad()) own = Tensor(core::clone(own.array()));
  }
  for (auto& [node, grad] : finished) {
    if (node->grad.defined()) {
      core::add_into(node->grad.array(), grad.array());
    } else {
      node->grad = std::move(grad);
    }
  }
}

}  // namespace

void Engine::give(Node& node, Tensor&& gradient) {
  Tensor* total = pending.find(node);
  if (!total) return pending.add(node, std::move(gradient));
  if (!builds_graph && is_exclusive(*total)) {
    core::add_into(total->array(), gradient.array());
  } else {
    *total = *total + gradient;
  }
}

void Engine::run_into_leaves() {
  PooledVector<Pending::Entry> finished;
  PooledVector<Mark*> marks;
  finished.reserve(32);
  marks.reserve(32);
  walk(*this, [&](Node& node, Tensor& grad) {
    if (node.replaced) {
      core::fail(
          "backward: the graph uses a parameter of shape {} as it was before its module's to(). Make views and "
          "results after that call.",
          node.shape);
    }
    if (node.is_frozen) return false;
    if (node.extras && node.extras->mark) marks.push_back(node.extras->mark.get());
    if (node.is_leaf() || (node.extras && node.extras->retains_grad)) finished.emplace_back(&node, Tensor(grad));
    return !node.is_leaf();
  });
  if (!marks.empty()) marks[0]->after_backward(marks);
  store(finished);
}

void Engine::run_to_targets() {
  walk(*this, [&](Node& node, const Tensor& grad) {
    Tensor* result = targets->gradient_of(node);
    if (!result) return targets->lie_behind(node);
    *result = grad;
    return std::ranges::any_of(node.edges(), [&](const auto& edge) { return edge && targets->lie_behind(*edge); });
  });
}

}  // namespace reel::detail::tape
