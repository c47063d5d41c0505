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
      case Linalg::solve: return solve(entry);
      case Linalg::solve_lower: return solve_triangular<Eigen::Lower>(entry);
      case Linalg::solve_upper: return solve_triangular<Eigen::Upper>(entry);
      case Linalg::cholesky: return cholesky(entry);
      case Linalg::determinant: return determinant(entry);
      case Linalg::qr: break;
    }
    return qr(entry);
  }

 private:
  /// Up to this size, a plain substitution is done before Eigen's has set up its blocks.
  static constexpr int64_t kTiny = 8;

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
  bool has_zero_pivot() const {
    const Matrix& factors = lu_.matrixLU();
    for (int64_t k = 0; k < n_; ++k) {
      T terms = 0;
      for (int64_t j = 0; j < k; ++j) terms += std::abs(factors(k, j) * factors(j, k));
      if (std::abs(factors(k, k)) <= 2 * std::numeric_limits<T>::epsilon() * terms && std::isfinite(terms)) return true;
    }
    return false;
  }

  template <int kMode>
  [[gnu::noinline]] void substitute(const Matrix& triangle) {
    if (sides_.cols() == 1) return triangle.template triangularView<kMode>().solveInPlace(sides_.col(0));
    if (n_ > kTiny) return triangle.template triangularView<kMode>().solveInPlace(sides_);
    constexpr bool kIsUpper = (kMode & Eigen::Upper) != 0;
    for (int64_t step = 0; step < n_; ++step) {
      const int64_t i = kIsUpper ? n_ - 1 - step : step, first = kIsUpper ? i + 1 : 0;
      for (int64_t column = 0; column < sides_.cols(); ++column) {
        T rest = sides_(i, column);
        for (int64_t j = first; j < first + step; ++j) rest -= triangle(i, j) * sides_(j, column);
        sides_(i, column) = (kMode & Eigen::UnitDiag) != 0 ? rest : rest / triangle(i, i);
      }
    }
  }

  [[gnu::noinline]] bool solve(int64_t entry) {
    lu_.compute(input(entry, n_));
    if (has_zero_pivot()) return false;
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

  /// By counting the pairs that are out of order, since Eigen's way allocates.
  int permutation_sign() const {
    const auto& order = lu_.permutationP().indices();
    int odd = 0;
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < i; ++j) odd ^= order[j] > order[i] ? 1 : 0;
    }
    return 1 - 2 * odd;
  }

  [[gnu::noinline]] bool determinant(int64_t entry) {
    lu_.compute(input(entry, n_));
    // As a fraction and a power of two, since a partial product may overflow.
    double fraction = has_zero_pivot() ? 0 : permutation_sign();
    int exponent = 0;
    for (int64_t k = 0; k < n_; ++k) {
      int more = 0;
      fraction = std::frexp(fraction * lu_.matrixLU()(k, k), &more);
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
