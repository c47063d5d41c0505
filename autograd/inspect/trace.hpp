#pragma once

// What the tape itself does not keep: the values that ops made, and the gradients that passed through them.

#include <unordered_map>
#include <vector>

#include "../tape/observer.hpp"

namespace reel::detail::tape {

/// The nodes that `results` depend on, in recording order, with each leaf just before its first use. A node's index
/// here is its place on the tape. Ops with a sequence number up to `after` are left out.
std::vector<Node*> nodes_in_order(std::span<const Tensor> results, uint64_t after = 0);

/// Whether the op that an observer is shown went on the tape. A write under NoGrad leaves its target an older node.
inline bool was_recorded(const Op& op, const Tensor& result) {
  const Node* node = result.state().node.get();
  return this_thread.grad_enabled && node && node->op == &op;
}

class Trace : public Observer {
 public:
  /// A recorded op. No tensor in a trace has history.
  struct Call {
    core::Ref<Node> node;
    Tensors inputs;
    Tensor result;
    core::Ref<Node> inside;  ///< The node whose backward made the call, if any did.
  };
  /// One node's turn in a backward pass.
  struct Step {
    core::Ref<Node> node;
    Tensor grad;
    Tensors given;
  };

  void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override;
  void on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) override;

  /// The call that made `node`, or null.
  const Call* call_of(const Node* node) const;

  std::vector<Call> calls;
  std::vector<Step> steps;

 private:
  std::unordered_map<const Node*, std::size_t> places_;
  std::size_t placed_inside_ = 0;  ///< How many calls have had their `inside` settled.
};

}  // namespace reel::detail::tape
