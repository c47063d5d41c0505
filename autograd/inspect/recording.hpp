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
    /// Per input, the caller's own tensor if it has no edge. The handle gives its name, and tells one constant that
    /// was used twice from two that are alike.
    Tensors constants;
    std::vector<Kept> saved;
  };

  /// That of this thread's innermost RecordTape, or null.
  static const Recording* current();

  void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override;

  /// For a node that has a `call_of`.
  const Details& details_of(const Node* node) const { return details_.at(node); }

 private:
  std::unordered_map<const Node*, Details> details_;
};

}  // namespace reel::detail::tape
