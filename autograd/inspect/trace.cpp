#include "trace.hpp"

#include <algorithm>
#include <unordered_set>

#include "../../tensor/map.hpp"

namespace reel::detail::tape {

std::vector<Node*> nodes_in_order(std::span<const Tensor> results, uint64_t after) {
  std::unordered_set<const Node*> seen;
  std::vector<Node*> ops, ordered;
  const auto node_of = [](const Tensor& x) { return x.defined() ? x.state().current_node() : nullptr; };
  const auto reach_op = [&](Node* node) {
    if (node && !node->is_leaf() && node->sequence > after && seen.insert(node).second) ops.push_back(node);
  };
  const auto place_leaf = [&](Node* node) {
    if (node && node->is_leaf() && seen.insert(node).second) ordered.push_back(node);
  };
  for (const Tensor& result : results) reach_op(node_of(result));
  for (std::size_t next = 0; next < ops.size();) {
    for (const auto& edge : ops[next++]->edges()) reach_op(edge.get());
  }
  std::sort(ops.begin(), ops.end(), [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  for (Node* node : ops) {
    for (const auto& edge : node->edges()) place_leaf(edge.get());
    ordered.push_back(node);
  }
  for (const Tensor& result : results) place_leaf(node_of(result));
  return ordered;
}

const Trace::Call* Trace::call_of(const Node* node) const {
  const auto found = places_.find(node);
  return found == places_.end() ? nullptr : &calls[found->second];
}

void Trace::on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) {
  if (!was_recorded(op, result)) return;
  const core::Ref<Node>& node = result.state().node;
  Call call{node, Tensors(node->edges().size()), Tensor(core::clone(result.array())), {}};
  for (std::size_t i = 0; i < node->edges().size(); ++i) {
    const Node* edge = node->edges()[i].get();
    if (const Call* maker = call_of(edge)) {
      call.inputs[i] = maker->result;
    } else if (inputs[i] && inputs[i]->defined() && !inputs[i]->is(result)) {
      // An optimizer will change a leaf. A constant may be a whole data set, so it is not copied.
      call.inputs[i] = Tensor(edge ? core::clone(inputs[i]->array()) : inputs[i]->array());
    }
  }
  places_.emplace(node.get(), calls.size());
  calls.push_back(std::move(call));
}

void Trace::on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) {
  Step& step = steps.emplace_back(Step{core::Ref<Node>::share(&node), Tensor(grad.array()), {}});
  for (const Tensor& gradient : given) step.given.push_back(gradient.defined() ? Tensor(gradient.array()) : Tensor());
  for (; placed_inside_ < calls.size(); ++placed_inside_) {
    Call& call = calls[placed_inside_];
    if (call.node->sequence > node.sequence) call.inside = step.node;
  }
}

}  // namespace reel::detail::tape
