#include "linalg.hpp"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "threads.hpp"

namespace reel::detail::cpu {
namespace {

/// Works through one thread's share of the batch, in buffers that serve all its matrices.
template <class T>
class Solver {
 public:
  explicit Solver(const LinalgCall& call) : call_(call), n_(call.rows) {}

  /// False if the matrix is singular, or not positive definite.
  [[gnu::noinline]] bool run(int64_t entry) {
    switch (call_.op) {
      case Linalg::solve: return n_ <= kSmall && call_.columns <= 4 * kSmall ? solve_small(entry) : solve(entry);
      case Linalg::solve_lower: return solve_triangular<Eigen::Lower>(entry);
      case Linalg::solve_upper: return solve_triangular<Eigen::Upper>(entry);
      case Linalg::cholesky: return cholesky(entry);
      case Linalg::determinant: return determinant(entry);
      case Linalg::qr: break;
    }
    return qr(entry);
  }

 private:
  /// Up to this size, plain Gaussian elimination is quicker than Eigen's, which works in blocks.
  static constexpr int64_t kSmall = 48;

  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  Eigen::Map<const RowMajor> input(int64_t entry, int64_t columns) const {
    return {static_cast<const T*>(call_.a) + entry * n_ * columns, n_, columns};
  }
  Eigen::Map<RowMajor> output(int64_t entry, int64_t rows, int64_t columns) const {
    return {static_cast<T*>(call_.out) + entry * rows * columns, rows, columns};
  }

  /// Rounding seldom leaves a singular matrix an exact zero. So a pivot also counts as one if it is no larger than the
  /// rounding error of the sum that gave it, which does not depend on how rows and columns are scaled.
  bool has_zero_pivot(const auto& factors) const {
    for (int64_t k = 0; k < n_; ++k) {
      T terms = 0;
      for (int64_t j = 0; j < k; ++j) terms += std::abs(factors(k, j) * factors(j, k));
      if (std::abs(factors(k, k)) <= 2 * std::numeric_limits<T>::epsilon() * terms && std::isfinite(terms)) return true;
    }
    return false;
  }

  static void subtract_multiple(T* row, T factor, const T* other, int64_t count) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) row[j] -= factor * other[j];
  }

  /// LU with partial pivoting, into `small_`. The same steps are done to `sides`, which has `columns` columns. Returns
  /// the sign of the rows' permutation, or 0 for a singular matrix.
  [[gnu::noinline]] int eliminate(int64_t entry, T* sides, int64_t columns) {
    small_ = input(entry, n_);
    const int64_t n = n_;
    T* const a = small_.data();
    int sign = 1;
    for (int64_t k = 0; k < n; ++k) {
      int64_t best = k;
      for (int64_t i = k + 1; i < n; ++i) best = std::abs(a[i * n + k]) > std::abs(a[best * n + k]) ? i : best;
      if (best != k) {
        std::swap_ranges(a + k * n, a + (k + 1) * n, a + best * n);
        std::swap_ranges(sides + k * columns, sides + (k + 1) * columns, sides + best * columns);
        sign = -sign;
      }
      const T pivot = a[k * n + k];
      for (int64_t i = k + 1; i < n; ++i) {
        const T factor = pivot == 0 ? a[i * n + k] : a[i * n + k] /= pivot;
        subtract_multiple(a + i * n + k + 1, factor, a + k * n + k + 1, n - k - 1);
        subtract_multiple(sides + i * columns, factor, sides + k * columns, columns);
      }
    }
    return has_zero_pivot(small_) ? 0 : sign;
  }

  [[gnu::noinline]] bool solve_small(int64_t entry) {
    const int64_t columns = call_.columns;
    T* const x = output(entry, n_, columns).data();
    if (eliminate(entry, x, columns) == 0) return false;
    for (int64_t k = n_ - 1; k >= 0; --k) {
      const T pivot = small_(k, k);
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) x[k * columns + j] /= pivot;
      for (int64_t i = 0; i < k; ++i) subtract_multiple(x + i * columns, small_(i, k), x + k * columns, columns);
    }
    return true;
  }

  template <int kMode>
  [[gnu::noinline]] void substitute(const Matrix& triangle) {
    if (sides_.cols() == 1) return triangle.template triangularView<kMode>().solveInPlace(sides_.col(0));
    triangle.template triangularView<kMode>().solveInPlace(sides_);
  }

  [[gnu::noinline]] bool solve(int64_t entry) {
    lu_.compute(input(entry, n_));
    if (has_zero_pivot(lu_.matrixLU())) return false;
    auto out = output(entry, n_, call_.columns);
    sides_ = lu_.permutationP() * out;
    substitute<Eigen::UnitLower>(lu_.matrixLU());
    substitute<Eigen::Upper>(lu_.matrixLU());
    out = sides_;
    return true;
  }

  template <int kMode>
  [[gnu::noinline]] bool solve_triangular(int64_t entry) {
    matrix_ = input(entry, n_);
    if ((matrix_.diagonal().array() == 0).any()) return false;
    auto out = output(entry, n_, call_.columns);
    sides_ = out;
    substitute<kMode>(matrix_);
    out = sides_;
    return true;
  }

  [[gnu::noinline]] bool cholesky(int64_t entry) {
    llt_.compute(input(entry, n_));
    output(entry, n_, n_) = llt_.matrixL();
    return llt_.info() == Eigen::Success && !llt_.matrixLLT().diagonal().hasNaN();
  }

  [[gnu::noinline]] bool determinant(int64_t entry) {
    const bool is_small = n_ <= kSmall;
    if (!is_small) lu_.compute(input(entry, n_));
    // As a fraction and a power of two, since a partial product may overflow.
    auto fraction = static_cast<double>(is_small                         ? eliminate(entry, nullptr, 0)
                                        : has_zero_pivot(lu_.matrixLU()) ? 0
                                                                         : lu_.permutationP().determinant());
    int exponent = 0;
    for (int64_t k = 0; k < n_; ++k) {
      int more = 0;
      fraction = std::frexp(fraction * (is_small ? small_(k, k) : lu_.matrixLU()(k, k)), &more);
      exponent += more;
    }
    T* out = output(entry, 1, 3).data();
    out[0] = static_cast<T>(fraction > 0 ? 1 : fraction < 0 ? -1 : fraction);
    out[1] = static_cast<T>(std::log(2 * std::abs(fraction)) + (exponent - 1) * std::log(2.0));
    out[2] = static_cast<T>(std::ldexp(fraction, exponent));
    return true;
  }

  [[gnu::noinline]] bool qr(int64_t entry) {
    const int64_t columns = call_.columns, k = std::min(n_, columns);
    // Eigen squares the entries, so they are first brought near 1 by a power of two.
    const T largest = input(entry, columns).cwiseAbs().maxCoeff();
    const T unit = std::isnormal(largest) ? std::ldexp(T{1}, std::ilogb(largest)) : T{1};
    qr_.compute(input(entry, columns) / unit);
    matrix_.setIdentity(n_, k);
    qr_.householderQ().applyThisOnTheLeft(matrix_);
    auto out = output(entry, n_ + columns, k);
    out.topRows(n_) = matrix_;
    matrix_ = qr_.matrixQR().topRows(k).template triangularView<Eigen::Upper>();
    out.bottomRows(columns) = matrix_.transpose() * unit;
    return true;
  }

  const LinalgCall& call_;
  int64_t n_;
  Matrix matrix_, sides_;
  RowMajor small_;
  Eigen::PartialPivLU<Matrix> lu_;
  Eigen::LLT<Matrix> llt_;
  Eigen::HouseholderQR<Matrix> qr_;
};

}  // namespace

int64_t linalg(const LinalgCall& call) {
  std::atomic<int64_t> first_failure = INT64_MAX;
  const auto report = [&](int64_t entry) {
    for (int64_t known = first_failure; entry < known && !first_failure.compare_exchange_weak(known, entry);) {
    }
  };
  const int64_t work = call.batches * (2000 + call.rows * call.rows * (call.rows + call.columns));
  parallel_for(call.batches, parts_for(work, call.batches), [&](int64_t begin, int64_t end, int /*part*/) {
    try {
      backend::with_float(call.dtype, [&]<class T>(T) {
        Solver<T> solver(call);
        while (begin < end && solver.run(begin)) ++begin;
      });
      if (begin < end) report(begin);
    } catch (const std::bad_alloc&) {
      report(kLinalgOutOfMemory);
    }
  });
  return first_failure == INT64_MAX ? kAllSucceeded : first_failure.load();
}

}  // namespace reel::detail::cpu
