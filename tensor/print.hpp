#pragma once

#include <iosfwd>

#include "array.hpp"

namespace reel::detail::core {

/// The values in nested braces and aligned columns. Above 1000 elements, only the three at each end of each axis.
void print_values(std::ostream& out, const Array& x);

}  // namespace reel::detail::core
