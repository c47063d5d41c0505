#pragma once

#include <vector>

#include "../backend.hpp"

namespace reel::cpu {

/// The kernel tables that this processor can run, fastest first.
std::vector<const backend::Backend*> supported_tiers();

}  // namespace reel::cpu
