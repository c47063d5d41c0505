#pragma once

#include "pending.hpp"
#include "targets.hpp"

namespace reel::detail::tape {

/// One backward pass. Give it the gradient of its root, and then run it.
struct Engine {
  bool builds_graph = false;   ///< Whether the backward's own ops are recorded, for higher derivatives.
  bool retains_graph = false;  ///< Whether nodes keep what they saved, for another pass.
  Targets* targets = nullptr;  ///< Null in `backward()`, which wants the gradient of every leaf.
  Pending pending = {};

  /// Adds to the gradient that `node` has so far. The caller keeps a root alive.
  void give(Node& node, Tensor&& gradient);
  /// For `backward()`: adds to the `grad` of every leaf that is reached.
  void run_into_leaves();
  /// For `grad()`: fills in `targets`.
  void run_to_targets();
};

}  // namespace reel::detail::tape
