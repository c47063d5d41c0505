#pragma once

// Loads the CUDA library on first use. Linking it would cost every program the start-up of cuBLAS.

#include <string>
#include <vector>

#include "device.hpp"

namespace reel::detail::core {

/// The table of a GPU, or null and what is missing.
const Backend* open_gpu(int index, std::string& problem);

/// The GPUs that have been used.
std::vector<const Backend*> opened_gpus();

/// What `set_tf32` has set.
bool allows_tf32();

}  // namespace reel::detail::core
