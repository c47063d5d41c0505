#pragma once

// The vector type of the CPU kernels. Whatever differs between tiers or xsimd versions is here.
//
// This folder is compiled once per tier, with REEL_TIER and xsimd's namespace renamed. The linker would merge any other
// inline function across tiers, so the code here uses no standard containers, algorithms or exceptions.

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "../../dtype.hpp"

namespace reel::detail::cpu::REEL_TIER {

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

template <class T>
struct Mask {
  xsimd::batch_bool<T> lanes;
  friend REEL_INLINE Mask operator&(Mask a, Mask b) { return {a.lanes & b.lanes}; }
  friend REEL_INLINE Mask operator|(Mask a, Mask b) { return {a.lanes | b.lanes}; }
  friend REEL_INLINE bool any(Mask a) { return xsimd::any(a.lanes); }
};

/// A vector of floats or doubles as a formula's value type.
template <class T>
struct Vec {
  using Batch = xsimd::batch<T>;
  using Register = decltype(Batch::data);
  static constexpr int kWidth = Batch::size;
  static constexpr double kSmallestNormal = sizeof(T) == 4 ? FLT_MIN : DBL_MIN;
#ifdef __AVX512F__
  static constexpr int kShortestRun = 3;  ///< That is quicker to move as a vector than one by one.
#else
  static constexpr int kShortestRun = kWidth;
#endif
  Register lanes;

  Vec() = default;
  REEL_INLINE Vec(Register r) : lanes(r) {}
  REEL_INLINE Vec(const Batch& b) : lanes(b.data) {}
  REEL_INLINE Vec(double value) : Vec(Batch(static_cast<T>(value))) {}
  REEL_INLINE Batch batch() const { return lanes; }
  REEL_INLINE T first() const { return lanes[0]; }

  static REEL_INLINE Vec load(const T* p) { return Batch::load_unaligned(p); }
  /// The bits of one element in every lane.
  static REEL_INLINE Vec repeat(const T* p) {
    T value;
    __builtin_memcpy(&value, p, sizeof value);
    return Batch(value);
  }
  REEL_INLINE void store(T* p) const { batch().store_unaligned(p); }

  /// Stores to an aligned place past the caches, without reading it first. See `finish_streaming`.
  REEL_INLINE void stream(T* p) const {
#if defined(__AVX512F__)
    _mm512_stream_ps(reinterpret_cast<float*>(p), reinterpret_cast<__m512>(lanes));
#elif defined(__AVX2__)
    _mm256_stream_ps(reinterpret_cast<float*>(p), reinterpret_cast<__m256>(lanes));
#elif defined(__x86_64__)
    _mm_stream_ps(reinterpret_cast<float*>(p), reinterpret_cast<__m128>(lanes));
#else
    store(p);
#endif
  }

  /// 0, 1, 2, ...
  static REEL_INLINE Vec iota() { return iota(std::make_integer_sequence<int, kWidth>{}); }
  static REEL_INLINE Mask<T> first_lanes(int64_t count) {
#ifdef __AVX512F__
    return {static_cast<decltype(xsimd::batch_bool<T>::data)>((1U << count) - 1)};
#else
    return iota() < static_cast<double>(count);
#endif
  }

  /// The first `count` lanes, up to kWidth, and zeros after them. Memory past them is not touched.
  static REEL_INLINE Vec load(const T* p, int64_t count) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(first_lanes(count).lanes.data, p);
    if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(first_lanes(count).lanes.data, p);
#else
    if (count == kWidth) return load(p);
#if defined(__AVX2__)
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(p, _mm256_castps_si256(first_lanes(count).lanes.data));
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(p, _mm256_castpd_si256(first_lanes(count).lanes.data));
#else
    Register r{};
    REEL_UNROLL
    for (int i = 0; i < kWidth - 1; ++i) r[i] = i < count ? p[i] : T{};
    return r;
#endif
#endif
  }

  REEL_INLINE void store(T* p, int64_t count) const {
    if (count == kWidth) return store(p);
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(p, first_lanes(count).lanes.data, lanes);
    if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(p, first_lanes(count).lanes.data, lanes);
#else
    // AVX2's masked store is slower than this on AMD processors.
    REEL_UNROLL
    for (int i = 0; i < kWidth - 1; ++i) {
      if (i < count) p[i] = lanes[i];
    }
#endif
  }

  /// Combines all lanes, and gives the result in each.
  template <int kDistance = kWidth / 2, class Combine>
  REEL_INLINE Vec fold(Combine combine) const {
    const Vec folded = combine(*this, swap_lanes<kDistance>(std::make_integer_sequence<int, kWidth>{}));
    if constexpr (kDistance > 1) return folded.template fold<kDistance / 2>(combine);
    return folded;
  }
  REEL_INLINE Vec total() const {
    return fold([](Vec a, Vec b) REEL_LAMBDA { return a + b; });
  }
  REEL_INLINE Vec largest() const {
    return fold([](Vec a, Vec b) REEL_LAMBDA { return fast_max(a, b); });
  }

  /// Transposes a square of kWidth vectors, by swapping ever smaller blocks across the diagonal.
  template <int kBlock = kWidth / 2>
  static REEL_INLINE void transpose(Vec* rows) {
    REEL_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if ((i & kBlock) == 0) swap_blocks<kBlock>(rows[i], rows[i + kBlock], std::make_integer_sequence<int, kWidth>{});
    }
    if constexpr (kBlock > 1) transpose<kBlock / 2>(rows);
  }

  friend REEL_INLINE Vec operator+(Vec a, Vec b) { return a.lanes + b.lanes; }
  friend REEL_INLINE Vec operator-(Vec a, Vec b) { return a.lanes - b.lanes; }
  friend REEL_INLINE Vec operator*(Vec a, Vec b) { return a.lanes * b.lanes; }
  friend REEL_INLINE Vec operator/(Vec a, Vec b) { return a.lanes / b.lanes; }
  friend REEL_INLINE Vec operator-(Vec a) { return -a.lanes; }
  friend REEL_INLINE Mask<T> operator==(Vec a, Vec b) { return {a.batch() == b.batch()}; }
  friend REEL_INLINE Mask<T> operator<(Vec a, Vec b) { return {a.batch() < b.batch()}; }
  friend REEL_INLINE Mask<T> operator<=(Vec a, Vec b) { return {a.batch() <= b.batch()}; }
  friend REEL_INLINE Mask<T> operator>(Vec a, Vec b) { return b < a; }
  friend REEL_INLINE Mask<T> operator>=(Vec a, Vec b) { return b <= a; }

  friend REEL_INLINE Vec select(Mask<T> m, Vec a, Vec b) { return xsimd::select(m.lanes, a.batch(), b.batch()); }
  friend REEL_INLINE Mask<T> isnan(Vec x) { return {xsimd::isnan(x.batch())}; }
  /// The processor's own maximum: with a NaN it may give either operand.
  friend REEL_INLINE Vec fast_max(Vec a, Vec b) { return xsimd::max(a.batch(), b.batch()); }
  friend REEL_INLINE Vec abs(Vec x) { return xsimd::abs(x.batch()); }
  friend REEL_INLINE Vec fma(Vec a, Vec b, Vec c) { return xsimd::fma(a.batch(), b.batch(), c.batch()); }
  friend REEL_INLINE Vec floor(Vec x) { return xsimd::floor(x.batch()); }
  friend REEL_INLINE Vec sqrt(Vec x) {
#ifdef __aarch64__
    // xsimd 8 only refines an estimate here, and gives NaN for infinity.
    if constexpr (sizeof(T) == 4) return vsqrtq_f32(x.lanes);
#endif
    return xsimd::sqrt(x.batch());
  }
  friend REEL_INLINE Vec exp(Vec x) {
#ifdef __AVX512F__
    // The losses spend most of their time here, and scalef saves a third of xsimd's instructions.
    if constexpr (sizeof(T) == 4) {
      constexpr double kRounder = 0x1.8p23;
      const __mmask16 normal = _mm512_cmp_ps_mask(x.lanes, Vec(-87.3365).lanes, _CMP_NLT_UQ);
      x = _mm512_min_ps(Vec(89).lanes, x.lanes);  // This order keeps NaN.
      const Vec n = fma(x, 1.4426950408889634, kRounder) - kRounder;
      const Vec r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x));
      const Vec tail =
          fma(fma(fma(fma(0.00138146129, r, 0.00836871008), r, 0.0416683874), r, 0.166665207), r, 0.499999935);
      return _mm512_maskz_scalef_ps(normal, fma(fma(tail, r, 1), r, 1).lanes, n.lanes);
    } else {
      constexpr double kRounder = 0x1.8p52;
      const __mmask8 normal = _mm512_cmp_pd_mask(x.lanes, Vec(-708.3964185322641).lanes, _CMP_NLT_UQ);
      x = _mm512_min_pd(Vec(710).lanes, x.lanes);
      const Vec n = fma(x, 1.4426950408889634, kRounder) - kRounder;
      // The first part of ln(2) is short, so that its product is exact even if the compiler does not fuse.
      const Vec r = fma(n, -1.9082149292705877e-10, fma(n, -0.6931471803691238, x));
      return _mm512_maskz_scalef_pd(normal, exp_series<0>(r).lanes, n.lanes);
    }
#else
    return mend_overflow(x, xsimd::exp(x.batch()));
#endif
  }
  friend REEL_INLINE Vec expm1(Vec x) { return mend_overflow(x, xsimd::expm1(x.batch())); }
  friend REEL_INLINE Vec log(Vec x) {
    if constexpr (sizeof(T) == 4) return xsimd::log(x.batch());
    // xsimd 8 is wrong for subnormal doubles.
    const Mask<T> tiny = x < kSmallestNormal;
    return Vec(xsimd::log(select(tiny, x * 0x1p54, x).batch())) - select(tiny, Vec(37.429947750237048), Vec(0));
  }
  // xsimd's hit the exact powers, which a multiple of `log` would miss. But they too are wrong for subnormals.
  friend REEL_INLINE Vec log2(Vec x) {
    const Mask<T> tiny = x < kSmallestNormal;
    return Vec(xsimd::log2(select(tiny, x * 0x1p54, x).batch())) - select(tiny, Vec(54), Vec(0));
  }
  friend REEL_INLINE Vec log10(Vec x) {
    const Mask<T> tiny = x < kSmallestNormal;
    return Vec(xsimd::log10(select(tiny, x * 0x1p54, x).batch())) - select(tiny, Vec(16.255619765854984), Vec(0));
  }
  friend REEL_INLINE Vec log1p(Vec x) { return xsimd::log1p(x.batch()); }
  friend REEL_INLINE Vec sin(Vec x) { return xsimd::sin(x.batch()); }
  friend REEL_INLINE Vec cos(Vec x) { return xsimd::cos(x.batch()); }
  friend REEL_INLINE Vec tanh(Vec x) { return xsimd::tanh(x.batch()); }
  friend REEL_INLINE Vec tan(Vec x) { return xsimd::tan(x.batch()); }
  friend REEL_INLINE Vec asin(Vec x) { return xsimd::asin(x.batch()); }
  friend REEL_INLINE Vec acos(Vec x) { return xsimd::acos(x.batch()); }
  friend REEL_INLINE Vec atan(Vec x) { return xsimd::atan(x.batch()); }
  friend REEL_INLINE Vec round(Vec x) { return xsimd::nearbyint(x.batch()); }
  // From half of x, since exp(x) overflows before these do.
  friend REEL_INLINE Vec cosh(Vec x) {
    const Vec half = exp(0.5 * abs(x));
    return 0.5 * half * half + 0.5 / (half * half);
  }
  friend REEL_INLINE Vec sinh(Vec x) {
    const Vec rise = expm1(0.5 * abs(x)), half = rise + 1, inverse = 1 / half;
    const Vec size = rise * (0.5 + 0.5 * inverse) * (half + inverse);
    return select(abs(x) < 0x1p-30, x, select(x < 0, -size, size));
  }
  /// xsimd's is wrong at zeros and infinities.
  friend REEL_INLINE Vec atan2(Vec y, Vec x) {
    const Vec rise = abs(y), run = abs(x), ratio = select(rise > run, run, rise) / select(rise > run, rise, run);
    const Vec near = atan(select(rise == run, select(run == 0, Vec(0), Vec(1)), ratio));
    const Vec first = select(rise > run, 1.5707963267948966 - near, near);
    const Vec upper = select(Vec(xsimd::copysign(Batch(1), x.batch())) < 0, 3.141592653589793 - first, first);
    return xsimd::copysign(upper.batch(), y.batch());
  }
  /// xsimd's is right for ordinary positive numbers.
  friend REEL_INLINE Vec lgamma(Vec x) {
    const Mask<T> ordinary = (x > 1e-30) & (x < 1e30);
    Vec result = xsimd::lgamma(select(ordinary, x, 2).batch());
    // In f32, a lane near 1 spoils the others, so they go again without it.
    const Mask<T> near_one = (x >= 0.75) & (x < 1.25);
    if (sizeof(T) == 4 && any(near_one)) {
      result = select(near_one, result, Vec(xsimd::lgamma(select(near_one, Vec(2), select(ordinary, x, 2)).batch())));
    }
    if (!any(select(ordinary, Vec(0), Vec(1)) > 0)) return result;
    int sign = 0;
    return select(ordinary, result, each_lane(x, x, [&](double a, double) { return lgamma_r(a, &sign); }));
  }
  /// See Scalar. With a fused product, the difference is exact for any quotient that the dtype holds.
  friend REEL_INLINE Vec residue(Vec a, Vec b) {
#if defined(__FMA__) || defined(__aarch64__)
    const Vec quotient = xsimd::trunc((a / b).batch());
    const Mask<T> easy = (abs(quotient) < (sizeof(T) == 4 ? 0x1p22 : 0x1p51)) & (abs(b) < HUGE_VAL);
    if (!any(select(easy | ((a == 0) & (b == 0)), Vec(0), Vec(1)) > 0)) return fma(-quotient, b, a);
#endif
    return each_lane(a, b, [](double x, double y) { return __builtin_fmod(x, y); });
  }
  /// It is 1 long before 8, and xsimd's gives NaN for huge doubles.
  friend REEL_INLINE Vec erf(Vec x) { return xsimd::erf(select(x > 8, 8, select(x < -8, -8, x)).batch()); }
  /// xsimd's loses digits far out in the tail of doubles.
  friend REEL_INLINE Vec erfc(Vec x) {
    const Vec near = xsimd::erfc(select(x > 30, 30, select(x < -8, -8, x)).batch());
    if (sizeof(T) == 4 || !any((x > 6) & (x < 30))) return near;
    return select(x > 6, each_lane(x, x, [](double a, double) { return __builtin_erfc(a); }), near);
  }
  /// xsimd's own loses digits, and gives 0 for pow(0, 0) and pow(0, -1). Ordinary floats go through doubles. Powers of
  /// +0, which ReLU and idle lanes make common, are known. All else goes through the C library.
  friend REEL_INLINE Vec pow(Vec a, Vec b) {
    Vec result = 1, left = select(a == 1, Vec(0), Vec(1));
    if (!any(left > 0)) return result;
    if constexpr (sizeof(T) == 4) {
      const Mask<T> ordinary = (a > 0) & (a <= FLT_MAX) & (abs(b) <= FLT_MAX);
      result = in_doubles(select(ordinary, a, 1), b, [](auto x, auto y) REEL_LAMBDA { return exp(y * log(x)); });
      result = select(ordinary, result, 1);
      left = select(ordinary, 0, left);
    }
    if (!any(left > 0)) return result;
    const Mask<T> of_zero = (a == 0) & (1 / a > 0) & (abs(b) >= 0);
    result = select(of_zero, select(b > 0, 0, select(b < 0, Vec(HUGE_VAL), 1)), result);
    left = select(of_zero, 0, left);
    if (!any(left > 0)) return result;
    return select(left > 0, each_lane(a, b, [](double x, double y) { return __builtin_pow(x, y); }), result);
  }

 private:
  /// Taylor's terms from `kPower` on, over r^kPower. Within ln(2) / 2, the first one left out is below 1e-17.
  template <int kPower, int64_t kFactorial = 1>
  static REEL_INLINE Vec exp_series(Vec r) {
    if constexpr (kPower == 13) {
      return 1.0 / kFactorial;
    } else {
      return fma(exp_series<kPower + 1, (kPower + 1) * kFactorial>(r), r, 1.0 / kFactorial);
    }
  }

  /// For the rare cases that go through the C library.
  template <class F>
  [[gnu::noinline]] static Vec each_lane(Vec a, Vec b, F f) {
    for (int i = 0; i < kWidth; ++i) a.lanes[i] = static_cast<T>(f(a.lanes[i], b.lanes[i]));
    return a;
  }

  template <class F>
  static REEL_INLINE Vec in_doubles(Vec a, Vec b, F f) {
    using Wide = Vec<std::conditional_t<sizeof(T) == 4, double, T>>;
    for (int half = 0; half < kWidth; half += Wide::kWidth) {
      Wide x = 0, y = 0;
      REEL_UNROLL
      for (int i = 0; i < Wide::kWidth; ++i) x.lanes[i] = a.lanes[half + i], y.lanes[i] = b.lanes[half + i];
      x = f(x, y);
      REEL_UNROLL
      for (int i = 0; i < Wide::kWidth; ++i) a.lanes[half + i] = static_cast<T>(x.lanes[i]);
    }
    return a;
  }

  /// xsimd gives infinity a little before the true result overflows.
  static constexpr double kSafeExponent = sizeof(T) == 4 ? 88 : 709;
  static REEL_INLINE Vec mend_overflow(Vec x, Vec result) {
    if (!any(x > kSafeExponent)) [[likely]]
      return result;
    const Vec half = xsimd::exp((x * 0.5).batch());
    return select(x > kSafeExponent, half * half, result);
  }

  template <int... kLane>
  static REEL_INLINE Vec iota(std::integer_sequence<int, kLane...> /*lanes*/) {
    return Register{static_cast<T>(kLane)...};
  }
  template <int kDistance, int... kLane>
  REEL_INLINE Vec swap_lanes(std::integer_sequence<int, kLane...> /*lanes*/) const {
    return Register(__builtin_shufflevector(lanes, lanes, (kLane ^ kDistance)...));
  }
  template <int kBlock, int... kLane>
  static REEL_INLINE void swap_blocks(Vec& a, Vec& b, std::integer_sequence<int, kLane...> /*lanes*/) {
    const Register upper = a.lanes, lower = b.lanes;
    a.lanes = __builtin_shufflevector(upper, lower, (kLane & kBlock ? kLane - kBlock + kWidth : kLane)...);
    b.lanes = __builtin_shufflevector(upper, lower, (kLane & kBlock ? kLane + kWidth : kLane + kBlock)...);
  }
};

/// Lets other threads see what this one has streamed.
REEL_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/// Starts to load what lies `offset` elements after `p`, which may be past the end of the array.
template <class T>
REEL_INLINE void prefetch(const T* p, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(p) + offset * sizeof(T)), 0, 2);
}

/// Calls `step(offset, count)` for each vector of `length` elements. In all calls but the last, `count` is the
/// constant kWidth, so that the masks of partial loads and stores fold away.
template <class T, class Step>
REEL_INLINE void for_vectors(int64_t length, Step step) {
  constexpr int64_t kWidth = Vec<T>::kWidth;
  int64_t i = 0;
  for (; i + kWidth <= length; i += kWidth) step(i, kWidth);
  if (i < length) step(i, length - i);
}

/// to[c * to_stride + r] = from[r * from_stride + c], for at most kWidth `rows` and `columns`. Each row that is written
/// has `written` elements, with zeros after the first `rows`.
template <class T>
REEL_INLINE void transpose_block(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                                 int64_t to_stride, int64_t written) {
  using V = Vec<T>;
  V block[V::kWidth];
  REEL_UNROLL
  for (int r = 0; r < V::kWidth; ++r) block[r] = r < rows ? V::load(from + r * from_stride, columns) : V(0);
  V::transpose(block);
  REEL_UNROLL
  for (int c = 0; c < V::kWidth; ++c) {
    if (c < columns) block[c].store(to + c * to_stride, written);
  }
}

/// The same for a matrix of any size.
template <class T>
void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    for_vectors<T>(columns, [&](int64_t c, int64_t width) REEL_LAMBDA {
      transpose_block(from + r * from_stride + c, from_stride, height, width, to + c * to_stride + r, to_stride,
                      height);
    });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
