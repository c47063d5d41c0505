#pragma once

// NumPy's format for one array, as numpy.lib.format describes it.

#include "../array.hpp"
#include "file.hpp"

namespace reel::detail::core {

/// Versions 1 to 3. The result is contiguous.
Array read_npy(const Source& source);
/// Version 1.
void write_npy(const char* op, const std::string& path, const Array& values);

}  // namespace reel::detail::core
