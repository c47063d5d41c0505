#pragma once

// Linear algebra on the last two axes of f32 or f64 tensors on the CPU. The axes before them are a batch. A matrix that
// is singular to working precision is an error, which names its place in the batch.

#include "../tensor.hpp"

namespace reel::linalg {

/// The x with a x = b. `b` holds right-hand sides as its columns, or is a vector for each matrix. Batches broadcast.
Tensor solve(const Tensor& a, const Tensor& b);

struct TriangularOptions {
  /// Which triangle of `a` is read.
  bool upper = false;
};
/// The same for a triangular matrix, by substitution.
Tensor solve_triangular(const Tensor& a, const Tensor& b, TriangularOptions options = {});

/// The x that makes the norm of a x - b least. If `a` is wide, the shortest x that solves it. `a` needs full rank.
Tensor lstsq(const Tensor& a, const Tensor& b);

/// The lower triangular L with L L^T = a, for a symmetric positive definite matrix. It reads only the lower triangle,
/// so the gradient above the diagonal is 0.
Tensor cholesky(const Tensor& a);
/// The inverse. `solve` is faster and more accurate than a product with it.
Tensor inverse(const Tensor& a);
/// The determinant, which is 0 for a singular matrix.
Tensor det(const Tensor& a);

struct Slogdet {
  Tensor sign;
  Tensor log_abs;
};
/// The determinant as its sign and the logarithm of its size, which do not overflow: 0 and -inf if it is singular.
Slogdet slogdet(const Tensor& a);

struct QR {
  Tensor q;
  Tensor r;
};
/// a = q r, where q has min(rows, columns) orthonormal columns and r is upper triangular. Its gradient needs full rank.
QR qr(const Tensor& a);

}  // namespace reel::linalg
