#pragma once

// Kernels that follow indices, for contiguous arrays. Only the values of the indices are checked.

#include "array.hpp"

namespace reel::detail::core {

/// How a table and the entries that are picked from it belong together.
struct Picking {
  const char* op;  ///< Named when an index is out of range.
  int axis;
  bool per_element;  ///< Whether there is an index for each picked element, or one for each picked entry of `axis`.
};

void gather(const Picking& how, const Array& table, const Array& index, const Array& picked);
/// The gather of all entries of an axis, from the last to the first.
void reverse(int axis, const Array& table, const Array& picked);
/// Adds `picked` to the table, or overwrites it. Of several entries for one place, the last then wins.
void scatter(const Picking& how, const Array& table, const Array& index, const Array& picked, bool overwrites = false);

/// The places of a mask's true elements in row-major order, as a vector of i64. The mask may have any strides.
Array true_places(const Array& mask);

}  // namespace reel::detail::core
