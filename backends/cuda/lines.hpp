#pragma once

// Lets reductions, softmax and the class losses be written once for any axis. Each line gets a team of threads. A row
// gets one thread, a warp or a block, as its width calls for. Lines of an inner axis lie side by side, so neighbouring
// threads take neighbouring lines, and their accesses coalesce.

#include <bit>

#include "../formulas/losses.hpp"
#include "collectives.hpp"

namespace reel::detail::gpu {

/// How a launch shares out the lines.
struct Teams {
  Lines lines;
  int64_t positions;
  Divisor inner;
  int size_log2;         ///< Of a team's threads.
  int64_t piece_length;  ///< Layer y of the grid takes piece y of each line.

  /// A power of two; for rows 1, kWarp or kBlock. No size of `all` is 0.
  Teams(const Lines& all, int team_size)
      : lines(all),
        positions(all.outer * all.inner),
        inner(all.inner),
        size_log2(std::countr_zero(static_cast<unsigned>(team_size))),
        piece_length(all.length) {}
  explicit Teams(const Lines& all) : Teams(all, all.inner == 1 ? size_for_rows(all) : size_for_columns(all)) {}

  Grid grid() const {
    return {ceil_div(positions, kBlock >> size_log2), kBlock, 0,
            static_cast<int>(ceil_div(lines.length, piece_length))};
  }

  /// Whether a kernel may walk these arrays in packs of 16 bytes.
  template <class T, class... More>
  bool fit_packs(const T* array, const More*... more) const {
    return lines.inner == 1 && (lines.length % kPackSize<T> == 0) && aligned(array, more...);
  }

 private:
  static int size_for_rows(const Lines& rows) {
    if (rows.length <= 16) return 1;
    return rows.length <= (rows.outer * kWarp < kThreadsToFill / 4 ? 512 : 2048) ? kWarp : kBlock;
  }
  static int size_for_columns(const Lines& all) {
    const int64_t side_by_side = smaller(all.inner, 16);
    int size = 1;
    while (2 * size * side_by_side <= kBlock && 4 * size < all.length &&
           (all.outer * all.inner * size < kThreadsToFill || all.length > 1024 * size)) {
      size *= 2;
    }
    return size;
  }
};

/// In place of an array for a Team of rows: one row that all share, or `absent` in every entry if that is null.
template <class T>
struct SameForAll {
  const T* row;
  T absent;
};

/// One thread's view of its line, in packs of kSize elements. All threads of a block must make the same calls, so a
/// team beyond the last line stays, with the last position and no elements.
template <int kSize>
class Team {
 public:
  int64_t position;
  int64_t outer, inner;  ///< The position's two indices.
  bool leads;            ///< True in one thread per line.

  REEL_DEVICE explicit Team(const Teams& teams)
      : size_(1 << teams.size_log2), stride_(kSize > 1 ? 1 : teams.lines.inner) {
    const int thread = static_cast<int>(threadIdx.x), teams_per_block = kBlock >> teams.size_log2;
    const int team = stride_ == 1 ? thread >> teams.size_log2 : thread & (teams_per_block - 1);
    const int member = stride_ == 1 ? thread & (size_ - 1) : (thread << teams.size_log2) / kBlock;
    const int64_t wanted = int64_t{blockIdx.x} * teams_per_block + team;
    position = smaller(wanted, teams.positions - 1);
    leads = wanted == position && member == 0;
    const Divisor::Result split = kSize > 1 ? Divisor::Result{position, 0} : teams.inner.divide(position);
    outer = split.quotient;
    inner = split.remainder;
    start_ = outer * teams.lines.length * stride_ + inner;
    const int64_t begin = blockIdx.y * teams.piece_length;
    first_ = begin + member * kSize;
    end_ = wanted == position ? smaller(begin + teams.piece_length, teams.lines.length) : 0;
  }

  /// Where entry k of the line is in an array.
  REEL_DEVICE int64_t offset(int64_t k) const { return start_ + k * stride_; }

  /// Combines `term(k, the arrays' entries at k...)` over the line. Each thread adds in levels, so that long lines
  /// keep their accuracy.
  template <class A, class Combine, class Term, class... Arrays>
  REEL_DEVICE A fold(A identity, Combine combine, Term term, Arrays... arrays) const {
    constexpr int kBatchesPerLevel = kSize > 1 ? 4 : 8;
    A total = identity;
#pragma unroll 1
    for (int64_t k = first_; k < end_;) {
      A part = identity;
#pragma unroll 1
      for (int batch = 0; batch < kBatchesPerLevel && k < end_; ++batch, k += kBatch * step()) {
        part = fold_batch(part, combine, term, k, fetch(arrays, k)...);
      }
      total = combine(total, part);
    }
    return share(total, combine);
  }

  template <class V, class Term, class... T>
  REEL_DEVICE V sum(Term term, const T*... arrays) const {
    return fold(V(0), Plus{}, term, arrays...);
  }

  /// Sets entry k of `out`, which may be one of the arrays, to the Scalar `f(k, the arrays' entries at k...)`.
  template <class Out, class F, class... Arrays>
  REEL_DEVICE void write(Out* out, F f, Arrays... arrays) const {
#pragma unroll 1
    for (int64_t k = first_; k < end_; k += kBatch * step()) write_batch(out, f, k, fetch(arrays, k)...);
  }

 private:
  /// A thread starts this many loads before it uses the first.
  static constexpr int kBatch = 4;

  template <class T>
  struct Batch {
    Pack<T, kSize> packs[kBatch];
  };

  REEL_DEVICE int step() const { return size_ * kSize; }

  /// Whether the batch that starts at k has a pack p. Most of the test is the same for each, and the rest has 32 bits.
  REEL_DEVICE bool has_pack(int64_t k, int p) const {
    return p == 0 || p * step() < static_cast<int>(smaller(end_ - k, INT32_MAX));
  }

  template <class T>
  REEL_DEVICE Batch<T> fetch(const T* array, int64_t k) const {
    return fetch_from(array + offset(k), k);
  }

  template <class T>
  REEL_DEVICE Batch<T> fetch_from(const T* first, int64_t k) const {
    Batch<T> batch{};
#pragma unroll
    for (int p = 0; p < kBatch; ++p) {
      if (has_pack(k, p)) batch.packs[p] = Pack<T, kSize>::load(first + p * step() * stride_);
    }
    return batch;
  }

  template <class T>
  REEL_DEVICE Batch<T> fetch(SameForAll<T> shared, int64_t k) const {
    if (shared.row) return fetch_from(shared.row + k, k);
    Batch<T> batch;
    REEL_EACH_OF (p, kBatch)
      REEL_EACH_OF (i, kSize) batch.packs[p].at[i] = shared.absent;
    return batch;
  }

  template <class A, class Combine, class Term, class... T>
  REEL_DEVICE A fold_batch(A total, Combine combine, Term term, int64_t k, const Batch<T>&... batches) const {
#pragma unroll
    for (int p = 0; p < kBatch; ++p) {
      if (!has_pack(k, p)) break;
      A pack = term(k + p * step(), batches.packs[p].at[0]...);
#pragma unroll
      for (int i = 1; i < kSize; ++i) pack = combine(pack, term(k + p * step() + i, batches.packs[p].at[i]...));
      total = combine(total, pack);
    }
    return total;
  }

  template <class Out, class F, class... T>
  REEL_DEVICE void write_batch(Out* out, F f, int64_t k, const Batch<T>&... batches) const {
#pragma unroll
    for (int p = 0; p < kBatch; ++p) {
      if (!has_pack(k, p)) break;
      Pack<Out, kSize> results;
#pragma unroll
      for (int i = 0; i < kSize; ++i) results.at[i] = f(k + p * step() + i, batches.packs[p].at[i]...).value;
      results.store(out + offset(k) + p * step() * stride_);
    }
  }

  /// From one value per thread to the team's, in all its threads.
  template <class A, class Combine>
  REEL_DEVICE A share(A value, Combine combine) const {
    if (size_ == 1) return value;
    if (stride_ == 1) return size_ == kWarp ? warp_reduce(value, combine) : block_reduce(value, combine);
    // A team's threads are spread over the warps here, which CUB has no reduction for.
    __shared__ A values[kBlock];
    const unsigned thread = threadIdx.x, teams_per_block = kBlock / size_;
    values[thread] = value;
    __syncthreads();
#pragma unroll 1
    for (unsigned half = kBlock / 2; half >= teams_per_block; half /= 2) {
      if (thread < half) values[thread] = combine(values[thread], values[thread + half]);
      __syncthreads();
    }
    value = values[thread & (teams_per_block - 1)];
    __syncthreads();
    return value;
  }

  int size_;
  int64_t stride_, start_, first_, end_;
};

/// See formulas/losses.hpp.
template <class T>
struct Summary {
  Scalar<T> top, rest;
};

/// Reads the line once: whenever the top rises, the sum so far is scaled down to it.
template <class T, int kSize>
REEL_DEVICE Summary<T> summarise(const Team<kSize>& team, const T* x) {
  const auto merge = [](Summary<T> a, Summary<T> b) {
    const Summary<T> high = b.top > a.top ? b : a, low = b.top > a.top ? a : b;
    return Summary<T>{high.top, fma(1 + low.rest, exp(formula::shifted(low.top, high.top)), high.rest)};
  };
  return team.fold(
      Summary<T>{-formula::kInfinity, -1}, merge, [](int64_t, T value) { return Summary<T>{value, 0}; }, x);
}

}  // namespace reel::detail::gpu
