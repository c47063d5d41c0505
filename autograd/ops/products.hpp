#pragma once

#include <string_view>

#include "../tensor.hpp"

namespace reel {

/// The product of the last two axes, with the others broadcast. A vector counts as a row on the left and as a column
/// on the right, and the result then lacks that axis.
Tensor matmul(const Tensor& a, const Tensor& b);
/// The sum of the products of two vectors of one length.
Tensor dot(const Tensor& a, const Tensor& b);
/// The matrix of all products of an entry of one vector with an entry of another.
Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product along an axis of size 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b, Axis axis = -1);
/// A sum of products in Einstein's notation, as in NumPy: `einsum("bij,bjk->bik", {a, b})`. Of three operands or more,
/// it multiplies first the two that give the smallest result.
Tensor einsum(std::string_view equation, const Tensors& operands);

}  // namespace reel
