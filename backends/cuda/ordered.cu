// Kernels that depend on the order along a line: running totals, sorting and searching.

#include <cub/block/block_scan.cuh>

#include "../formulas/reductions.hpp"
#include "kernels.hpp"
#include "lines.hpp"
#include "sort.hpp"

namespace reel::detail::gpu {
namespace {

/// The running total of integers, in the form of formula::SafeSum.
template <class Fold>
struct WholeTotal {
  int64_t value;

  REEL_DEVICE static WholeTotal none() { return {Fold::template identity<int64_t>}; }
  REEL_DEVICE static WholeTotal of(int64_t x) { return {x}; }
  REEL_DEVICE WholeTotal operator+(WholeTotal other) const {
    return {Fold::combine(Scalar<int64_t>(value), Scalar<int64_t>(other.value)).value};
  }
  REEL_DEVICE int64_t result(const ReduceCall& /*call*/) const { return value; }
};

/// One line of a scan, in the order in which it is added up.
template <class T, class Total>
class ScanLine {
 public:
  REEL_DEVICE ScanLine(const ScanCall& call, int64_t position)
      : exclusive_(call.exclusive), step_(call.reverse ? -call.lines.inner : call.lines.inner) {
    const int64_t length = call.lines.length, inner = call.lines.inner;
    const int64_t first = (position / inner * length + (call.reverse ? length - 1 : 0)) * inner + position % inner;
    x_ = static_cast<const T*>(call.x) + first;
    out_ = static_cast<T*>(call.out) + first;
  }

  REEL_DEVICE Total operator()(Total a, Total b) const { return a + b; }
  REEL_DEVICE Total at(int64_t k) const { return Total::of(x_[k * step_]); }

  /// Writes the results from `begin` to `end`, given the total of all before them.
  REEL_DEVICE void run(Total total, int64_t begin, int64_t end) const {
    for (int64_t k = begin; k < end; ++k) {
      const Total next = total + at(k);
      out_[k * step_] = static_cast<T>((exclusive_ ? total : next).result({}));
      total = next;
    }
  }

 private:
  bool exclusive_;
  int64_t step_;
  const T* x_;
  T* out_;
};

template <class T, class Total>
REEL_KERNEL void scan_by_threads(const ScanCall call) {
  if (thread_index() >= call.lines.outer * call.lines.inner) return;
  ScanLine<T, Total>(call, thread_index()).run(Total::none(), 0, call.lines.length);
}

template <class T, class Total>
REEL_KERNEL void scan_by_blocks(const ScanCall call) {
  using Scan = cub::BlockScan<Total, kBlock>;
  constexpr int kPerThread = 8;
  __shared__ typename Scan::TempStorage storage;
  const ScanLine<T, Total> line(call, blockIdx.x);
  Total carried = Total::none();
  for (int64_t tile = 0; tile < call.lines.length; tile += kBlock * kPerThread) {
    const int64_t begin = tile + threadIdx.x * kPerThread, end = smaller(begin + kPerThread, call.lines.length);
    Total mine = Total::none(), before, whole;
    for (int64_t k = begin; k < end; ++k) mine = mine + line.at(k);
    Scan(storage).ExclusiveScan(mine, before, carried, line, whole);
    line.run(before, begin, end);
    carried = carried + whole;
    __syncthreads();
  }
}

template <class T, class Total>
void scan_with(const ScanCall& call) {
  const int64_t positions = call.lines.outer * call.lines.inner;
  const bool by_blocks = call.lines.length > 64 && (call.lines.inner == 1 || positions < 2048);
  by_blocks ? launch(scan_by_blocks<T, Total>, {positions}, call)
            : launch(scan_by_threads<T, Total>, threads_for(positions), call);
}

/// A number that is the lower, the sooner the entry comes in the result.
REEL_DEVICE uint64_t rank_of(const TopkCall& call, int64_t offset) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  uint64_t rising = 0;
  if (is_float(call.dtype)) {
    const double value = load_as<double>(call.x, call.dtype, offset);
    if (value != 0) memcpy(&rising, &value, sizeof value);  // The two zeros are equal.
    rising = value != value ? ~uint64_t{0} : (rising & kSign) != 0 ? ~rising : rising | kSign;
  } else {
    rising = static_cast<uint64_t>(load_as<int64_t>(call.x, call.dtype, offset)) ^ kSign;
  }
  return call.largest ? ~rising : rising;
}

struct Ranked {
  uint64_t rank;
  int64_t k;
  REEL_DEVICE bool before(Ranked other) const { return rank < other.rank || (rank == other.rank && k < other.k); }
};

/// One pass over the row for each result, which finds the best entry after the last.
REEL_KERNEL void select_best(const Teams teams, const TopkCall call) {
  const Team<1> team(teams);
  const Ranked none{~uint64_t{0}, INT64_MAX};
  Ranked last{0, -1};
  const auto candidate = [&](int64_t k) {
    const Ranked entry{rank_of(call, team.offset(k)), k};
    return last.before(entry) ? entry : none;
  };
  for (int64_t place = 0; place < call.k; ++place) {
    last = team.fold(none, [](Ranked a, Ranked b) { return a.before(b) ? a : b; }, candidate);
    if (team.leads) call.indices[team.position * call.k + place] = last.k;
  }
}

REEL_KERNEL void key_by_rank(const TopkCall call, int unused_bits, uint64_t* keys, int64_t* items) {
  const int64_t i = thread_index();
  if (i >= call.rows * call.length) return;
  keys[i] = rank_of(call, i) >> unused_bits;
  items[i] = i;
}

REEL_KERNEL void key_by_row(const TopkCall call, uint64_t* keys, const int64_t* items) {
  const int64_t i = thread_index();
  if (i < call.rows * call.length) keys[i] = items[i] / call.length;
}

REEL_KERNEL void take_first(const TopkCall call, const int64_t* items) {
  const int64_t i = thread_index(), row = i / call.k;
  if (row < call.rows) call.indices[i] = items[row * call.length + i % call.k] - row * call.length;
}

template <class T>
REEL_KERNEL void search_rows(const SearchCall call) {
  const int64_t i = thread_index();
  if (i >= call.rows * call.count) return;
  const T* row = static_cast<const T*>(call.sorted) + i / call.count * call.length;
  call.indices[i] = formula::count_before(row, call.length, static_cast<const T*>(call.values)[i], call.after_equals);
}

constexpr int kMaskPerThread = 8;

/// Each block takes a tile of the mask. It counts the tile's true elements, or, given where they start, places them.
REEL_KERNEL void place_true(const NonzeroCall call, int64_t* counts, const int64_t* starts) {
  using Scan = cub::BlockScan<int64_t, kBlock>;
  __shared__ Scan::TempStorage storage;
  const int64_t begin = thread_index() * kMaskPerThread, end = smaller(begin + kMaskPerThread, call.length);
  int64_t mine = 0, before, whole;
  for (int64_t i = begin; i < end; ++i) mine += call.mask[i] != 0 ? 1 : 0;
  Scan(storage).ExclusiveScan(mine, before, int64_t{0}, [](int64_t a, int64_t b) { return a + b; }, whole);
  if (!starts && threadIdx.x == 0) counts[blockIdx.x] = whole;
  for (int64_t i = begin; starts && i < end; ++i) {
    if (call.mask[i] != 0) call.places[starts[blockIdx.x] + before++] = i;
  }
}

}  // namespace

void scan(const ScanCall& call) {
  const bool sums = call.op == ReduceOp::sum;
  if (!is_float(call.dtype)) {
    return sums ? scan_with<int64_t, WholeTotal<formula::SumFold>>(call)
                : scan_with<int64_t, WholeTotal<formula::ProdFold>>(call);
  }
  on_float(call.dtype, [&]<class T>(T) {
    sums ? scan_with<T, formula::SafeSum<double>>(call) : scan_with<T, formula::SafeProduct>(call);
  });
}

void topk(const TopkCall& call) {
  constexpr int64_t kMostPasses = 16, kLongRow = 1 << 18;
  if (call.k <= kMostPasses && call.length <= kLongRow) {
    const Teams teams({call.rows, call.length, 1});
    return launch(select_best, teams.grid(), teams, call);
  }
  // All rows are sorted together, and a second, stable sort parts them again.
  const int64_t count = call.rows * call.length;
  const int unused_bits = call.dtype == DType::f32 ? DBL_MANT_DIG - FLT_MANT_DIG : 0;
  Pairs pairs(count);
  launch(key_by_rank, threads_for(count), call, unused_bits, pairs.keys(), pairs.items());
  pairs.sort(~uint64_t{0} >> unused_bits);
  if (call.rows > 1) {
    launch(key_by_row, threads_for(count), call, pairs.keys(), pairs.items());
    pairs.sort(call.rows - 1);
  }
  launch(take_first, threads_for(call.rows * call.k), call, pairs.items());
}

void nonzero(const NonzeroCall& call) {
  const int64_t tiles = ceil_div(call.length, int64_t{kBlock} * kMaskPerThread);
  const Scratch<int64_t> counts(tiles), starts(tiles);
  launch(place_true, {tiles}, call, counts.data(), nullptr);
  scan({ReduceOp::sum, DType::i64, {1, tiles, 1}, false, true, counts.data(), starts.data()});
  launch(place_true, {tiles}, call, nullptr, starts.data());
}

void search(const SearchCall& call) {
  on_number(call.dtype, [&]<class T>(T) { launch(search_rows<T>, threads_for(call.rows * call.count), call); });
}

}  // namespace reel::detail::gpu
