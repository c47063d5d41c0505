#pragma once

// Catches layers that a model has lost: a plain member that was never passed to `add`, or a layer that came after the
// optimizer. Such a layer would never train, or go on dropping out after `eval()`.

#include <memory>
#include <string>
#include <vector>

#include "../autograd/tape/node.hpp"

namespace reel::detail {

class StrayWatch;
using StrayWatches = std::vector<std::weak_ptr<StrayWatch>>;

/// A module's place in its model. It is apart from the module, since that may move.
struct Lineage {
  std::shared_ptr<Lineage> parent;
  std::string prefix;  ///< Its path with a dot after each name, such as "blocks.0.".
  bool training = true;
  bool has_mode = false;              ///< Whether `train` or `eval` has ever reached it.
  bool may_hide_members = false;      ///< Whether it has children, and is no container.
  StrayWatches optimizers;            ///< Those that hold a parameter of it or its descendants.
  StrayWatches optimizers_before_it;  ///< Those that its parent had when it was added.

  const Lineage& root() const { return parent ? parent->root() : *this; }
};

/// Notes that `parameter` is registered in a module, under `name`.
void mark_parameter(const Tensor& parameter, const std::shared_ptr<Lineage>& module, const std::string& name);
/// Notes that `result` came from a layer that acts differently in evaluation, and that no `eval()` would reach.
void mark_modal_result(const Tensor& result, const std::shared_ptr<Lineage>& layer, const char* kind);

/// An optimizer's part in the check. A layer is a stray if a backward pass reached both it and this optimizer's module
/// parameters, while it was in training mode, no optimizer held it, and it was in no model of theirs or came too late.
class StrayWatch : public std::enable_shared_from_this<StrayWatch> {
 public:
  /// Notes that this optimizer holds `parameter`.
  void hold(const Tensor& parameter);
  /// Throws if the passes since the last call have reached a stray.
  void check(const char* optimizer);

 private:
  friend struct LayerMark;
  struct Suspect {
    std::shared_ptr<const tape::Mark> mark;
    bool came_late;
  };
  std::vector<Suspect> suspects_;
};

}  // namespace reel::detail
