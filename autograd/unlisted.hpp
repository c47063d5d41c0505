#pragma once

// Catches a layer that was never passed to Module::add. Its parameters get gradients, but no parameters() call has
// listed them, so no optimizer can be training them.

#include <string>

#include "node.hpp"

namespace reel::tape {

/// For a leaf that has just become a module's parameter.
void mark_unlisted(Node& leaf, std::string description);
void mark_listed(const Tensor& parameter);
/// For a leaf that has got a gradient.
void note_if_unlisted(const Node& leaf);
/// The description of an unlisted parameter that this thread's backward passes have reached since the last call, or
/// else empty.
std::string take_unlisted_parameter();

}  // namespace reel::tape
