#pragma once

// What a RecordTape keeps: a trace, and the parts of each call that only the views need.

#include "trace.hpp"

namespace reel::detail::tape {

class Recording : public Trace {
 public:
  /// Something that a node saved for its backward. `source` is as in `Saved`.
  struct Kept {
    int source;
    Tensor value;
  };
  struct Details {
    /// Per input, the caller's own tensor if it has no edge. It gives the name; the call has a copy of the values.
    Tensors constants;
    std::vector<Kept> saved;
  };

  /// That of this thread's innermost RecordTape, or null.
  static const Recording* current();

  void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override;
  void on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) override;

  /// For a node that has a `call_of`.
  const Details& details_of(const Node* node) const { return details_.at(node); }

 private:
  /// A copy that later writes leave alone. It is the same tensor for as long as `source` has the same values.
  Tensor snapshot(const void* source, const Tensor& value);

  std::unordered_map<const Node*, Details> details_;
  std::unordered_map<const void*, Tensor> snapshots_;
};

}  // namespace reel::detail::tape
