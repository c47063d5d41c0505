#pragma once

// From a wrong derivative to the op that made it wrong, and the likely mistake.

#include "gradcheck.hpp"
#include "search.hpp"

namespace reel::check {

/// A failure; or inconclusive, if the fault is at this point alone and every op is right by its own conventions.
GradcheckReport blame(Point& point, const Fault& fault);

/// The likely mistake behind a fault, where the gradient's pattern shows one; else empty.
std::string diagnose(Point& point, const Fault& fault);

}  // namespace reel::check
