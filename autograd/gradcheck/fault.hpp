#pragma once

// Tells whether a disagreement with finite differences is a wrong gradient, or a false alarm.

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

/// The one element of a faulty direction that disagrees most.
struct Narrowed {
  std::optional<Fault> fault = {};  ///< If the element is wrong by itself.
  double share = 0;                 ///< Its share of the disagreement.
};

/// Halves the direction down to one element, keeping the half that disagrees more.
Narrowed narrow(Point& point, const Fault& fault, const Row& row);

/// Why finite differences may be wrong here, and the gradient right; or null.
const char* excuse(Point& point, const Fault& fault, const Row& row);

/// Whether the disagreement exceeds the tolerance. Along a direction, many errors within the tolerance can add up to
/// more than that of one element, so it is measured against all terms.
bool is_significant(const Point& point, const Fault& fault, const Row& row);

/// Whether the fault is also there at two points nearby. A wrong backward is about as wrong there. A tie, or a freak of
/// rounding, is not.
bool persists(const Point& point, std::mt19937_64& random, const Fault& fault);

/// Whether the slopes along random directions add up. The median of equal values is smooth along each axis, but seldom
/// passes this test.
bool is_differentiable(Point& point, std::mt19937_64& random, const Row& row);

/// The inputs, with those in a range moved a little: towards 0, or up from it, which stays inside most domains.
Values nudged(const Point& point, std::mt19937_64& random, double size, std::size_t first, std::size_t count);

}  // namespace reel::detail::check
