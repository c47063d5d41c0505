#pragma once

#include "../tensor.hpp"

namespace reel {

/// The product of the last two axes, with the others broadcast. A vector counts as a row on the left and as a column
/// on the right, and the result then lacks that axis.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace reel
