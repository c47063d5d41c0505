// Running sums, products and counts.

#include "../../formulas/reductions.hpp"
#include "../../scalar.hpp"
#include "kernels.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// Scans `columns` neighbouring lines together, so that memory is read in order.
template <class T, class Fold, int kColumns>
void scan_columns(const ScanCall& call, int64_t offset, int64_t columns) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  using V = Scalar<Wide>;
  const int64_t length = call.lines.length, step = call.reverse ? -call.lines.inner : call.lines.inner;
  const bool exclusive = call.exclusive;
  if (call.reverse) offset -= (length - 1) * step;
  Wide totals[kColumns];
  for (int64_t i = 0; i < columns; ++i) totals[i] = Fold::template identity<Wide>;
  for (int64_t k = 0; k < length; ++k, offset += step) {
    const T* x = static_cast<const T*>(call.x) + offset;
    T* out = static_cast<T*>(call.out) + offset;
#pragma omp simd
    for (int64_t i = 0; i < (kColumns == 1 ? 1 : columns); ++i) {
      const Wide before = totals[i];
      totals[i] = Fold::combine(V(before), V(x[i])).value;
      out[i] = static_cast<T>(exclusive ? before : totals[i]);
    }
  }
}

template <class T, class Fold>
void scan_all(const ScanCall& call) {
  constexpr int kColumns = 512;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  const int64_t blocks = ceil_div(inner, kColumns), pieces = call.lines.outer * blocks;
  parallel_for(pieces, parts_for(8 * call.lines.outer * length * inner, pieces), [&](int64_t begin, int64_t end, int) {
    for (int64_t piece = begin; piece < end; ++piece) {
      if (inner == 1) {
        scan_columns<T, Fold, 1>(call, piece * length, 1);
      } else {
        const int64_t left = piece % blocks * kColumns;
        scan_columns<T, Fold, kColumns>(call, piece / blocks * length * inner + left, smaller(kColumns, inner - left));
      }
    }
  });
}

}  // namespace

Status scan(const ScanCall& call) {
  const auto run = [&]<class T>(T) {
    call.op == ReduceOp::sum ? scan_all<T, formula::SumFold>(call) : scan_all<T, formula::ProdFold>(call);
  };
  is_float(call.dtype) ? with_float(call.dtype, run) : run(int64_t{});
  return Status::ok;
}

Status iota(const IotaCall& call) {
  const int64_t count = call.count;
  int64_t* const out = call.out;
  parallel_for(count, parts_for(2 * count), [&](int64_t begin, int64_t end, int /*part*/) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) out[i] = i;
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
