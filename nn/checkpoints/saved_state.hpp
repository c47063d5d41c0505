#pragma once

// What a module, an optimizer or a schedule loads from. Loading has two phases: all that can fail comes first, for
// every part, and only then is anything changed.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "../../autograd/tensor.hpp"

namespace reel::detail::core {

/// The second phase: changes that have been checked, and have their memory.
class Changes {
 public:
  void add(std::function<void()> change);
  void commit() const;

 private:
  std::vector<std::function<void()>> changes_;
};

/// One tensor, in memory or still in a file.
struct SavedTensor {
  Shape shape;
  DType dtype;
  std::function<Array()> read;
  /// If set, fills a contiguous array of this shape and dtype without a second copy in memory.
  std::function<void(const Array& target)> stream_into = {};

  /// Adds the change that gives `target` these values.
  void stage(const Array& target, Changes& changes) const;
};

using SavedState = std::map<std::string, SavedTensor>;

/// Absent tensors are left out.
SavedState as_saved(const StateDict& state);
StateDict cloned(StateDict state);

}  // namespace reel::detail::core
