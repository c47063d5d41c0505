#pragma once

// A chain of elementwise arithmetic, which a compiled function runs as one call on the CPU. A few vectors at a time go
// through all its links, in an accumulator that stays in registers.

#include "../calls.hpp"

namespace reel::detail::backend {

/// What a link does to the accumulator.
enum class LinkForm : uint8_t {
  with_itself,   ///< f(accumulator), or f(accumulator, accumulator).
  with_vector,   ///< f(accumulator, operand), where the operand's elements are adjacent.
  with_number,   ///< The same with one element for the whole row.
  after_vector,  ///< f(operand, accumulator). For a copy, it loads the operand.
  after_number,
  store,
};
inline constexpr int kLinkForms = 6;

/// How many values a chain may set aside at once, without writing them to an array.
inline constexpr int kChainCells = 16;

struct Link {
  int code;    ///< kLinkForms times the place of its kernel in formula::kExactKernels, plus its form.
  int cell;    ///< For a vector without data.
  void* data;  ///< Null for a cell or a constant.
  int64_t row_stride;
  alignas(8) unsigned char constant[8];
};

struct ChainCall {
  DType dtype;            ///< A float.
  int64_t rows, columns;  ///< A row has at least 16, which fill a vector of any tier.
  const Link* links;
  int64_t count;
};

}  // namespace reel::detail::backend
