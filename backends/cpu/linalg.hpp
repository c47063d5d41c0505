#pragma once

// Factorisations and solves. Only the CPU has them, so they are not in the kernel table.

#include "../calls.hpp"

namespace reel::detail::cpu {

enum class Linalg : uint8_t {
  solve,        ///< `out` holds `columns` right-hand sides, and gets the solutions.
  solve_lower,  ///< The same, reading only one triangle of `a`.
  solve_upper,
  cholesky,     ///< Reads the lower triangle. `out` gets L.
  determinant,  ///< `out` gets its sign, the logarithm of its size, and itself.
  qr,           ///< `a` has `columns` columns, and `out` gets Q above the transpose of R.
};

/// A batch of dense row-major matrices of floats, with no size 0. `a` is square unless `op` says otherwise.
struct LinalgCall {
  Linalg op;
  DType dtype;
  int64_t batches, rows, columns;
  const void* a;
  void* out;
  bool zero_absorbs;  ///< Right-hand sides that are all 0 give 0, even if their matrix is singular or has a NaN.
};

inline constexpr int64_t kAllSucceeded = -1, kLinalgOutOfMemory = -2;

/// Returns the first matrix that is singular or not positive definite, or else one of the constants above.
int64_t linalg(const LinalgCall& call);

}  // namespace reel::detail::cpu
