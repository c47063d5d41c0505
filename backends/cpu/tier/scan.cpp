// Running sums, products and counts.

#include "../../formulas/reductions.hpp"
#include "../../scalar.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// For a line whose running value has left the range of doubles, to which it may come back.
template <class T, class Total>
[[gnu::noinline]] void scan_safely(const ScanCall& call, int64_t offset, int64_t step) {
  Total total = Total::none();
  for (int64_t k = 0; k < call.lines.length; ++k, offset += step) {
    const Total before = total;
    total = total + Total::of(static_cast<const T*>(call.x)[offset]);
    static_cast<T*>(call.out)[offset] = static_cast<T>((call.exclusive ? before : total).result({}));
  }
}

/// Scans `columns` neighbouring lines together, so that memory is read in order.
template <class T, class Fold, bool kExclusive, int kColumns>
void scan_columns(const ScanCall& call, int64_t offset, int64_t columns) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  using V = Scalar<Wide>;
  const int64_t length = call.lines.length, step = call.reverse ? -call.lines.inner : call.lines.inner;
  if (call.reverse) offset -= (length - 1) * step;
  constexpr bool kMayUnderflow = std::is_floating_point_v<T> && std::is_same_v<Fold, formula::ProdFold>;
  Wide totals[kColumns], least[kColumns];
  for (int64_t i = 0; i < columns; ++i) totals[i] = Fold::template identity<Wide>, least[i] = 1;
  for (int64_t k = 0; k < length; ++k) {
    const T* x = static_cast<const T*>(call.x) + offset + k * step;
    T* out = static_cast<T*>(call.out) + offset + k * step;
#pragma omp simd
    for (int64_t i = 0; i < (kColumns == 1 ? 1 : columns); ++i) {
      const Wide before = totals[i];
      totals[i] = Fold::combine(V(before), V(x[i])).value;
      out[i] = static_cast<T>(kExclusive ? before : totals[i]);
      if constexpr (kMayUnderflow) {
        const double size = __builtin_fabs(before), so_far = least[i];
        least[i] = so_far < size ? so_far : size;
      }
    }
  }
  if constexpr (kMayUnderflow || std::is_same_v<T, double>) {
    using Total = std::conditional_t<kMayUnderflow, formula::SafeProduct, formula::SafeSum<double>>;
    for (int64_t i = 0; i < columns; ++i) {
      const bool has_left_range = !(__builtin_fabs(totals[i]) <= DBL_MAX) || (kMayUnderflow && least[i] < DBL_MIN);
      if (has_left_range) scan_safely<T, Total>(call, offset + i, step);
    }
  }
}

/// Moves the lanes up by `kBy`, or down if that is negative. Ones take the free places.
template <int kBy, int... kLane>
REEL_INLINE Vec<double> shifted(Vec<double> v, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kWidth = sizeof...(kLane);
  return Vec<double>::Register(__builtin_shufflevector(
      v.lanes, Vec<double>(1).lanes, (kLane - kBy >= 0 && kLane - kBy < kWidth ? kLane - kBy : kWidth)...));
}

/// Running products of adjacent elements. One by one, each would wait for the one before it. So a vector first makes
/// its own, by doubling their reach. Sums keep their order, since those of positive terms must never fall.
template <class T, int kDirection>
void multiply_along(const ScanCall& call, int64_t offset) {
  using V = Vec<double>;
  using Narrow [[gnu::vector_size(V::kWidth * sizeof(T))]] = T;
  constexpr auto kLanes = std::make_integer_sequence<int, V::kWidth>{};
  const int64_t length = call.lines.length, first = offset + (kDirection > 0 ? 0 : length - 1);
  const T* x = static_cast<const T*>(call.x) + first;
  T* out = static_cast<T*>(call.out) + first;
  const bool exclusive = call.exclusive;
  V total = 1, least = 1;
  int64_t k = 0;
  for (; k + V::kWidth <= length; k += V::kWidth) {
    const int64_t at = kDirection > 0 ? k : 1 - k - V::kWidth;
    Narrow stored;
    __builtin_memcpy(&stored, x + at, sizeof stored);
    V own = __builtin_convertvector(stored, V::Register);
    // No product of a vector's elements leaves the range of doubles unless one of them is extreme.
    if (any((abs(own) < 0x1p-120) | (abs(own) > 0x1p120))) break;
    own = own * shifted<kDirection>(own, kLanes);
    if constexpr (V::kWidth > 2) own = own * shifted<2 * kDirection>(own, kLanes);
    if constexpr (V::kWidth > 4) own = own * shifted<4 * kDirection>(own, kLanes);
    const V result = total * (exclusive ? shifted<kDirection>(own, kLanes) : own);
    stored = __builtin_convertvector(result.lanes, Narrow);
    __builtin_memcpy(out + at, &stored, sizeof stored);
    total = total * own.lanes[kDirection > 0 ? V::kWidth - 1 : 0];
    least = xsimd::min(least.batch(), abs(total).batch());
  }
  double last = total.first();
  bool has_left_range = least.first() < DBL_MIN;
  for (; k < length; ++k) {
    const double before = last;
    last *= x[k * kDirection];
    out[k * kDirection] = static_cast<T>(exclusive ? before : last);
    has_left_range |= __builtin_fabs(before) < DBL_MIN;
  }
  if (has_left_range || !(__builtin_fabs(last) <= DBL_MAX))
    scan_safely<T, formula::SafeProduct>(call, first, kDirection);
}

/// `kExclusive` is a constant, since the compiler vectorises no loop that asks for it.
template <class T, class Fold, bool kExclusive>
void scan_all(const ScanCall& call) {
  constexpr int kColumns = 512;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  constexpr bool kMultipliesFloats = std::is_floating_point_v<T> && std::is_same_v<Fold, formula::ProdFold>;
  const bool multiplies_along = kMultipliesFloats && length >= 24;
  const int64_t blocks = ceil_div(inner, kColumns), pieces = call.lines.outer * blocks;
  // Only lines that fill no vectors deserve threads sooner than the elementwise ops that share their data.
  const bool has_vectors = inner >= 16 || (inner == 1 && multiplies_along);
  const int parts = parts_for((has_vectors ? 1 : 4) * call.lines.outer * length * inner, pieces);
  parallel_for(pieces, parts, [&](int64_t begin, int64_t end, int) {
    for (int64_t piece = begin; piece < end; ++piece) {
      if (inner > 1) {
        const int64_t left = piece % blocks * kColumns;
        scan_columns<T, Fold, kExclusive, kColumns>(call, piece / blocks * length * inner + left,
                                                    smaller(kColumns, inner - left));
      } else if (multiplies_along) {
        if constexpr (kMultipliesFloats)
          call.reverse ? multiply_along<T, -1>(call, piece * length) : multiply_along<T, 1>(call, piece * length);
      } else {
        scan_columns<T, Fold, kExclusive, 1>(call, piece * length, 1);
      }
    }
  });
}

}  // namespace

Status scan(const ScanCall& call) {
  const auto run = [&]<class T>(T) {
    const auto with = [&]<class Fold>(Fold) {
      call.exclusive ? scan_all<T, Fold, true>(call) : scan_all<T, Fold, false>(call);
    };
    call.op == ReduceOp::sum ? with(formula::SumFold{}) : with(formula::ProdFold{});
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
