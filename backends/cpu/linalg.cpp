#include "linalg.hpp"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "threads.hpp"

namespace reel::detail::cpu {
namespace {

/// A matrix whose rows are padded with zeros to whole vectors. A loop along a row then has no remainder to take one by
/// one, which for a small matrix would be most of the work.
template <class T>
class PaddedRows {
 public:
  using Lanes [[gnu::vector_size(16)]] = T;
  static constexpr int64_t kLanes = 16 / sizeof(T);

  /// All zeros.
  void reset(int64_t rows, int64_t columns) {
    vectors_ = ceil_div(columns, kLanes);
    values_.assign(rows * vectors_ * kLanes, 0);
  }
  /// The first `count` rows become those of a dense matrix.
  void load(const T* from, int64_t count, int64_t columns) {
    for (int64_t i = 0; i < count; ++i, from += columns) {
      Lanes* to = row(i);
      int64_t j = 0;
      for (; j + kLanes <= columns; j += kLanes) __builtin_memcpy(to++, from + j, sizeof(Lanes));
      if (j == columns) continue;
      Lanes last{};
      REEL_UNROLL
      for (int lane = 0; lane < kLanes - 1; ++lane) last[lane] = j + lane < columns ? from[j + lane] : T{};
      *to = last;
    }
  }

  int64_t vectors() const { return vectors_; }
  Lanes* row(int64_t i) { return reinterpret_cast<Lanes*>(values_.data()) + i * vectors_; }
  T& operator()(int64_t i, int64_t j) { return values_[i * vectors_ * kLanes + j]; }
  void swap_rows(int64_t a, int64_t b) {
    for (int64_t v = 0; v < vectors_; ++v) std::swap(row(a)[v], row(b)[v]);
  }

  /// Each lane's distance from column `j`, in the vector that holds it. Comparing them gives masks.
  static Lanes places_from(int64_t j) {
    Lanes places;
    REEL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) places[lane] = static_cast<T>(lane);
    return places - static_cast<T>(j & (kLanes - 1));
  }

 private:
  std::vector<T> values_;  ///< `new` aligns them to 16 bytes.
  int64_t vectors_ = 0;
};

/// Works through one thread's share of the batch, in buffers that serve all its matrices.
template <class T>
class Solver {
 public:
  explicit Solver(const LinalgCall& call)
      : call_(call),
        n_(call.rows),
        sides_count_(call.op == Linalg::determinant ? 0 : call.columns),
        is_small_(n_ <= kSmall && sides_count_ <= 3 * kSmall && call.op != Linalg::cholesky && call.op != Linalg::qr) {
    if (is_small_) small_.reset(n_, n_), small_sides_.reset(n_, sides_count_);
  }

  /// False if the matrix is singular, or not positive definite.
  [[gnu::noinline]] bool run(int64_t entry) {
    if (call_.op == Linalg::cholesky) return cholesky(entry);
    if (call_.op == Linalg::qr) return qr(entry);
    if (call_.op == Linalg::determinant) return determinant(entry);
    if (call_.zero_absorbs && (output(entry, n_, sides_count_).array() == 0).all()) return true;
    if (is_small_) return solve_small(entry);
    if (call_.op == Linalg::solve) return solve(entry);
    return call_.op == Linalg::solve_lower ? solve_triangular<Eigen::Lower>(entry)
                                           : solve_triangular<Eigen::Upper>(entry);
  }

 private:
  /// Up to this size, plain elimination and substitution are quicker than Eigen's, which work in blocks.
  static constexpr int64_t kSmall = 64;

  using Rows = PaddedRows<T>;
  using Lanes = typename Rows::Lanes;
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  Eigen::Map<const RowMajor> input(int64_t entry, int64_t columns) const {
    return {static_cast<const T*>(call_.a) + entry * n_ * columns, n_, columns};
  }
  Eigen::Map<RowMajor> output(int64_t entry, int64_t rows, int64_t columns) const {
    return {static_cast<T*>(call_.out) + entry * rows * columns, rows, columns};
  }

  /// Rounding seldom leaves a singular matrix an exact zero. So the pivot that has lost most digits by cancellation
  /// also counts as one if it is within its rounding error. That does not depend on how rows and columns are scaled.
  bool has_zero_pivot(auto& lu) const {
    int64_t worst = -1;
    T least = sizeof(T) == 4 ? 3e-2 : 1e-6;
    for (int64_t k = 0; k < n_; ++k) {
      if (lu(k, k) == 0) return true;
      T terms = 0;
      for (int64_t j = 0; j < k; ++j) terms += std::abs(lu(k, j) * lu(j, k));
      if (std::abs(lu(k, k)) < least * terms && std::isfinite(terms)) least = std::abs(lu(k, k)) / terms, worst = k;
    }
    return worst >= 0 && std::abs(lu(worst, worst)) <= 4 * pivot_error(lu, worst);
  }

  /// Pivot k is y L U x, where y is row k of the inverse of L, x is column k of the inverse of U, and both are scaled
  /// to end in 1. Each term of that sum has a rounding error of its own, and those add up as a random walk does.
  [[gnu::noinline]] static long double pivot_error(auto& lu, int64_t k) {
    std::vector<long double> x(k + 1, 1), y(k + 1, 1);
    long double variance = 0;
    for (int64_t j = k - 1; j >= 0; --j) {
      long double right = 0, left = 0, right_squares = 0, left_squares = 0;
      for (int64_t i = j + 1; i <= k; ++i) {
        const long double u = lu(j, i) * x[i], l = y[i] * lu(i, j);
        right += u, right_squares += u * u, left += l, left_squares += l * l;
      }
      x[j] = -right / lu(j, j), y[j] = -left;
      variance += (right * right + right_squares) * (left * left + left_squares);
    }
    return std::numeric_limits<T>::epsilon() * std::sqrt(variance);
  }

  static void subtract_multiple(Lanes* row, T factor, const Lanes* other, int64_t count) {
    for (int64_t v = 0; v < count; ++v) row[v] -= factor * other[v];
  }

  /// LU with partial pivoting, into `small_`. The same steps are done to `small_sides_`. Returns the sign of the rows'
  /// permutation, or 0 for a singular matrix.
  [[gnu::noinline]] int eliminate(int64_t entry) {
    const int64_t n = n_, vectors = small_.vectors(), side_vectors = small_sides_.vectors();
    small_.load(input(entry, n).data(), n, n);
    int sign = 1;
    for (int64_t k = 0; k + 1 < n; ++k) {
      int64_t best = k;
      T largest = std::abs(small_(k, k));
      for (int64_t i = k + 1; i < n; ++i) {
        const T size = std::abs(small_(i, k));
        best = size > largest ? i : best;
        largest = std::max(largest, size);
      }
      if (best != k) small_.swap_rows(k, best), small_sides_.swap_rows(k, best), sign = -sign;
      const int64_t first = k / Rows::kLanes;
      const T pivot = small_(k, k) == 0 ? T{1} : small_(k, k);
      // In the vector that has column k, the lanes before it keep their factors of L, and its own gets one.
      const Lanes *const top = small_.row(k) + first, places = Rows::places_from(k);
      const Lanes start = places > 0 ? *top : Lanes{};
      for (int64_t i = k + 1; i < n; ++i) {
        const T factor = small_(i, k) / pivot;
        Lanes* const row = small_.row(i) + first;
        *row = places == 0 ? Lanes{} + factor : *row - factor * start;
        subtract_multiple(row + 1, factor, top + 1, vectors - first - 1);
        subtract_multiple(small_sides_.row(i), factor, small_sides_.row(k), side_vectors);
      }
    }
    return has_zero_pivot(small_) ? 0 : sign;
  }

  /// Solves for `small_sides_` with one triangle of a square matrix, whose rows are `pitch` apart.
  [[gnu::noinline]] bool substitute_small(const T* a, int64_t pitch, bool lower) {
    const int64_t n = n_, vectors = small_sides_.vectors();
    Lanes* const x = small_sides_.row(0);
    for (int64_t step = 0; step < n; ++step) {
      const int64_t k = lower ? step : n - 1 - step, begin = lower ? k + 1 : 0, end = lower ? n : k;
      const T pivot = a[k * pitch + k];
      if (pivot == 0) return false;
      for (int64_t v = 0; v < vectors; ++v) {
        const Lanes solved = x[k * vectors + v] /= pivot;
        for (int64_t i = begin; i < end; ++i) x[i * vectors + v] -= a[i * pitch + k] * solved;
      }
    }
    return true;
  }

  [[gnu::noinline]] bool solve_small(int64_t entry) {
    const int64_t columns = sides_count_;
    T* const out = output(entry, n_, columns).data();
    small_sides_.load(out, n_, columns);
    const bool is_regular =
        call_.op == Linalg::solve
            ? eliminate(entry) != 0 && substitute_small(&small_(0, 0), small_.vectors() * Rows::kLanes, false)
            : substitute_small(input(entry, n_).data(), n_, call_.op == Linalg::solve_lower);
    for (int64_t i = 0; i < n_ && is_regular; ++i) {
      for (int64_t j = 0; j < columns; ++j) out[i * columns + j] = small_sides_(i, j);
    }
    return is_regular;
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
    if (!is_small_) lu_.compute(input(entry, n_));
    // As a fraction and a power of two, since a partial product may overflow.
    auto fraction = static_cast<double>(is_small_                        ? eliminate(entry)
                                        : has_zero_pivot(lu_.matrixLU()) ? 0
                                                                         : lu_.permutationP().determinant());
    int exponent = 0;
    for (int64_t k = 0; k < n_; ++k) {
      int more = 0;
      fraction = std::frexp(fraction * (is_small_ ? small_(k, k) : lu_.matrixLU()(k, k)), &more);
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
    // Eigen squares the entries, so each column is first brought near 1 by a power of two.
    matrix_ = input(entry, columns);
    units_.resize(columns);
    for (int64_t j = 0; j < columns; ++j) {
      const T largest = matrix_.col(j).cwiseAbs().maxCoeff();
      units_[j] = std::isnormal(largest) ? std::ldexp(T{1}, std::ilogb(largest)) : T{1};
      matrix_.col(j) /= units_[j];
    }
    qr_.compute(matrix_);
    matrix_.setIdentity(n_, k);
    qr_.householderQ().applyThisOnTheLeft(matrix_);
    auto out = output(entry, n_ + columns, k);
    out.topRows(n_) = matrix_;
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < k; ++i) out(n_ + j, i) = i <= j ? qr_.matrixQR()(i, j) * units_[j] : T{};
    }
    return true;
  }

  const LinalgCall& call_;
  int64_t n_, sides_count_;
  bool is_small_;
  Rows small_, small_sides_;
  Matrix matrix_, sides_;
  std::vector<T> units_;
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
  const int64_t set_up = call.op == Linalg::qr || call.op == Linalg::cholesky ? 2000 : 500;  // Eigen's is slow.
  const int64_t work = call.batches * (set_up + call.rows * call.rows * (call.rows + call.columns));
  parallel_for(call.batches, parts_for(work, call.batches), [&](int64_t begin, int64_t end, int /*part*/) {
    try {
      backend::with_float(call.dtype, [&]<class T>(T) {
        Solver<T> solver(call);
        while (begin < end && solver.run(begin)) ++begin;
        if (begin < end) report(begin);
      });
    } catch (const std::bad_alloc&) {
      report(kLinalgOutOfMemory);
    }
  });
  return first_failure == INT64_MAX ? kAllSucceeded : first_failure.load();
}

}  // namespace reel::detail::cpu
