#pragma once

#include <vector>

#include "../backend.hpp"

namespace reel::detail::cpu {

/// The kernel tables that this processor can run, fastest first.
std::vector<const backend::Backend*> supported_tiers();

}  // namespace reel::detail::cpu
