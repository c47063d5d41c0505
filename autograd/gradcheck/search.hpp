#pragma once

// Looks through a point's Jacobian for a derivative that is wrong.

#include "point.hpp"

namespace reel::detail::check {

/// A derivative on which the tape and finite differences disagree.
struct Fault {
  Sparse direction;
  Sparse weights;
  double claimed;
  Estimate measured;
  bool isolated = false;  ///< Whether the points around are free of it.
};

struct Outcome {
  std::optional<Fault> fault;
  /// Why some derivative could not be checked; empty if all were.
  std::string doubt;
  /// Whether the only doubt is that differences of the whole function are too coarse.
  bool only_coarse = false;
  std::size_t derivatives = 0, directions = 0, bands = 0, kinks = 0;
};

Outcome search(Point& point);

/// The inputs, with those in a range moved a little: towards 0, or up from it, which stays inside most domains.
Values nudged(const Point& point, std::mt19937_64& random, double size, std::size_t first, std::size_t count);

}  // namespace reel::detail::check
