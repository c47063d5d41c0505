#pragma once

#include <string>

#include "dataset.hpp"

namespace reel::data {

/// Reads a folder with MNIST's four IDX files, each plain or gzipped. `x` is f32 of shape (N, 1, H, W) in [0, 1], and
/// `y` is i64. A file may hold up to 4 GiB once unpacked.
Splits load_mnist(const std::string& folder);

}  // namespace reel::data
