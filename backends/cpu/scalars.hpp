#pragma once

// Arithmetic on single elements, as a list of operations. Each is a function made from the element formulas, and gives
// the same bits as their vector kernels.

#include "../dtype.hpp"

namespace reel::detail::cpu {

struct ScalarOp {
  void (*function)();
  const void* in[3];
  void* out;
};

/// `kernel` is that of a MapCall. If there is a `product`, its result is input `position` of `kernel`, an addition or
/// a subtraction. The inputs are then those of the product, and the other term.
struct ScalarForm {
  int kernel;
  int product = -1, position = 0;
  /// The input that is the result of the operation before, and so is still in a register; or -1.
  int latest = -1;
};

/// Null if there is no such operation.
decltype(ScalarOp::function) scalar_function(DType dtype, ScalarForm form);

void run_scalars(DType dtype, const ScalarOp* ops, int64_t count);

}  // namespace reel::detail::cpu
