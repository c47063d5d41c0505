#pragma once

// Looks through a point's Jacobian for a derivative that is wrong.

#include "fault.hpp"

namespace reel::detail::check {

struct Outcome {
  std::optional<Fault> fault;
  /// Why some derivative could not be checked; empty if all were.
  std::string doubt;
  /// Whether the only doubt is that differences of the whole function are too coarse.
  bool only_coarse = false;
  std::size_t derivatives = 0, directions = 0, bands = 0, kinks = 0;
};

Outcome search(Point& point);

}  // namespace reel::detail::check
