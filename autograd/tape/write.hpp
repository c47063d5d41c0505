#pragma once

// Changing a tensor in place. On the tape that is an op like any other, whose node then replaces the tensor's old one.
// A write through a view gives the base a new node too: its old value, with one window replaced.

#include "views.hpp"

namespace reel::detail::tape {

/// One write, in three steps, so that nothing has changed if it throws: construct it, `prepare` it if it is recorded,
/// and `run` it.
class Write {
 public:
  /// `inputs` are the target and then the sources. Throws if the write is not allowed.
  Write(const char* op, Inputs inputs);

  /// Whether the write goes on the tape.
  bool recorded() const { return recorded_; }
  /// `source`, or a copy if writing the target would change it before it is read.
  core::Array readable(const core::Array& source) const;
  /// `value` is the node of what the target will hold.
  void prepare(core::Ref<Node> value);

  /// `store()` changes the elements.
  template <class Store>
  void run(Store store) {
    core::note_write(target_.array());
    store();
    commit();
  }
  /// The end of `run`, for a caller that changes only some of the elements, and notes which.
  void commit();

 private:
  const Tensor& target_;
  bool recorded_;
  Tensor base_;
  core::Ref<Node> value_, base_value_;
};

/// Gives a leaf other elements, of any dtype and device, but keeps its identity, its gradient and its hooks.
void replace_values(const Tensor& leaf, core::Array values);

}  // namespace reel::detail::tape
