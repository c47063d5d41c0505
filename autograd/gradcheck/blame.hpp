#pragma once

// From a wrong derivative to the op that made it wrong, and the likely mistake.

#include "gradcheck.hpp"
#include "search.hpp"

namespace reel::detail::check {

/// A failure; or inconclusive, if a kink at this very point, or rounding in a backward, explains the fault.
GradcheckReport blame(Point& point, const Fault& fault);

/// A custom op by itself, on the inputs that it had in `call`; empty for any other op.
std::optional<Problem> op_alone(const Point& point, const tape::Trace::Call& call);

// Two mistakes that rounding cannot mimic.
inline constexpr const char* kWrongSign = "the sign is wrong";
inline constexpr const char* kWrongFactor = "a constant factor";

/// The likely mistake behind a fault, where the gradient's pattern shows one; else empty.
std::string diagnose(Point& point, const Fault& fault);

}  // namespace reel::detail::check
