#pragma once

// All that libreel knows of the CUDA library.

#include <atomic>
#include <cstddef>

#include "../backend.hpp"

namespace reel::detail::gpu {

struct OpenRequest {
  std::size_t table_bytes = sizeof(backend::Backend);  ///< Tells a library that was built from other sources.
  int index = 0;
  const std::atomic<bool>* tf32 = nullptr;  ///< Read before each product.
};

inline constexpr const char* kEntryName = "reel_cuda_open_v1";

/// Prepares a GPU, once, and returns its table. Else it returns null, and says in `problem` what is missing.
using Entry = const backend::Backend*(const OpenRequest& request, const char** problem);

}  // namespace reel::detail::gpu
