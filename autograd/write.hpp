#pragma once

#include "record.hpp"

namespace reel::tape {

/// The rules for changing a tensor in place. Constructing one checks them, before anything has changed.
class Write {
 public:
  /// `inputs` are the target and then the sources.
  Write(const char* op, Inputs inputs);

  /// Whether the write goes on the tape.
  bool recorded() const { return recorded_; }
  /// `source`, or a copy if writing the target would change it before it is read.
  core::Array readable(const core::Array& source) const;
  /// Call it once the elements have changed.
  void bump_version() const { ++target_.array.storage().version; }
  /// Makes `node` the target's history, which outdates that of every other view.
  void set_history(core::Ref<Node> node) const;

 private:
  const char* op_;
  State& target_;
  bool recorded_;
};

/// Gives a leaf other elements, of any dtype and device, but keeps its identity, its gradient and its hooks.
void replace_values(const Tensor& leaf, core::Array values);

}  // namespace reel::tape
