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
#include "../threads.hpp"

namespace reel::detail::cpu::REEL_TIER {

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

template <class T>
struct Mask {
  using Register = decltype(xsimd::batch<T>::data);
#ifdef __AVX512F__
  xsimd::batch_bool<T> lanes;
  /// What is compared to make a mask.
  using Compared = xsimd::batch<T>;
  REEL_INLINE Register choose(Compared a, Compared b) const { return xsimd::select(lanes, a, b).data; }
  friend REEL_INLINE bool any(Mask a) { return xsimd::any(a.lanes); }
#else
  // The compiler's own masks. With xsimd's, GCC compares a second time before each blend.
  decltype(Register{} < Register{}) lanes;
  using Compared = Register;
  REEL_INLINE Register choose(Register a, Register b) const { return lanes ? a : b; }
  friend REEL_INLINE bool any(Mask a) {
    return xsimd::any(xsimd::batch_bool<T>(reinterpret_cast<decltype(xsimd::batch_bool<T>::data)>(a.lanes)));
  }
#endif
  friend REEL_INLINE Mask operator&(Mask a, Mask b) { return {a.lanes & b.lanes}; }
  friend REEL_INLINE Mask operator|(Mask a, Mask b) { return {a.lanes | b.lanes}; }
};

#ifdef __AVX2__
/// Stores the first `bytes` of a piece: 0, 4, 8 or 12. AVX2's masked store is slower than this on AMD processors.
REEL_INLINE void store_start(void* p, __m128 piece, int64_t bytes) {
#ifdef __AVX512F__
  _mm_mask_storeu_ps(p, static_cast<__mmask8>((1U << bytes / 4) - 1), piece);
#else
  if (bytes & 8) __builtin_memcpy(p, &piece, 8), piece = _mm_movehl_ps(piece, piece);
  if (bytes & 4) __builtin_memcpy(static_cast<char*>(p) + (bytes & 8), &piece, 4);
#endif
}
#endif

/// A vector of floats or doubles as a formula's value type.
template <class T>
struct Vec {
  using Batch = xsimd::batch<T>;
  using Register = decltype(Batch::data);
  static constexpr int kWidth = Batch::size;
  /// The lanes in 16 bytes. Shuffles within such a piece are the cheapest.
  static constexpr int kPiece = 16 / sizeof(T);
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
  REEL_INLINE typename Mask<T>::Compared compared() const { return lanes; }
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
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(p, reinterpret_cast<__m256i>(first_lanes(count).lanes));
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(p, reinterpret_cast<__m256i>(first_lanes(count).lanes));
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
#elif defined(__AVX2__)
    const auto whole = reinterpret_cast<__m256>(lanes);
    if (count < kPiece) return store_start(p, _mm256_castps256_ps128(whole), count * int64_t{sizeof(T)});
    _mm_storeu_ps(reinterpret_cast<float*>(p), _mm256_castps256_ps128(whole));
    store_start(p + kPiece, _mm256_extractf128_ps(whole, 1), (count - kPiece) * int64_t{sizeof(T)});
#else
    REEL_UNROLL
    for (int i = 0; i < kWidth - 1; ++i) {
      if (i < count) p[i] = lanes[i];
    }
#endif
  }

  /// Piece i has the first `count` elements at `place(i)`, and then zeros.
  template <class Place>
  static REEL_INLINE Vec load_pieces(Place place, int64_t count) {
#ifdef __AVX2__
    const auto piece = [&](int i) REEL_LAMBDA {
      const auto* p = reinterpret_cast<const float*>(place(i));
      if (count == kPiece) return _mm_loadu_ps(p);
      return _mm_maskload_ps(p, _mm_cmpgt_epi32(_mm_set1_epi32(count * sizeof(T)), _mm_setr_epi32(0, 4, 8, 12)));
    };
    const __m256 low = _mm256_set_m128(piece(1), piece(0));
#ifdef __AVX512F__
    return reinterpret_cast<Register>(
        _mm512_insertf32x8(_mm512_castps256_ps512(low), _mm256_set_m128(piece(3), piece(2)), 1));
#else
    return reinterpret_cast<Register>(low);
#endif
#else
    return load(place(0), count);
#endif
  }
  /// Stores the first `count` lanes of one piece.
  REEL_INLINE void store_piece(int index, T* p, int64_t count) const {
#ifdef __AVX2__
    __m128 piece;
    __builtin_memcpy(&piece, reinterpret_cast<const char*>(&lanes) + 16 * index, 16);
    count == kPiece ? _mm_storeu_ps(reinterpret_cast<float*>(p), piece) : store_start(p, piece, count * sizeof(T));
#else
    store(p + index, count);
#endif
  }
  /// Transposes each square that the same piece of kPiece vectors forms.
  static REEL_INLINE void transpose_pieces(Vec* rows) {
    constexpr auto kLanes = std::make_integer_sequence<int, kWidth>{};
    REEL_UNROLL
    for (int round = 1; round < kPiece; round *= 2) {
      Vec zipped[kPiece];
      REEL_UNROLL
      for (int i = 0; i < kPiece / 2; ++i) {
        zipped[2 * i] = zip<0>(rows[i], rows[i + kPiece / 2], kLanes);
        zipped[2 * i + 1] = zip<kPiece / 2>(rows[i], rows[i + kPiece / 2], kLanes);
      }
      REEL_UNROLL
      for (int i = 0; i < kPiece; ++i) rows[i] = zipped[i];
    }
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

  /// Lane i is `vectors[i].total()`, for kWidth vectors, which it overwrites.
  template <int kBlock = kWidth / 2>
  static REEL_INLINE Vec totals(Vec* vectors) {
    REEL_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      swap_blocks<kBlock>(vectors[i], vectors[i + kBlock], std::make_integer_sequence<int, kWidth>{});
      vectors[i] = vectors[i] + vectors[i + kBlock];
    }
    if constexpr (kBlock > 1) return totals<kBlock / 2>(vectors);
    return vectors[0];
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
  friend REEL_INLINE Mask<T> operator==(Vec a, Vec b) { return {a.compared() == b.compared()}; }
  friend REEL_INLINE Mask<T> operator<(Vec a, Vec b) { return {a.compared() < b.compared()}; }
  friend REEL_INLINE Mask<T> operator<=(Vec a, Vec b) { return {a.compared() <= b.compared()}; }
  friend REEL_INLINE Mask<T> operator>(Vec a, Vec b) { return b < a; }
  friend REEL_INLINE Mask<T> operator>=(Vec a, Vec b) { return b <= a; }

  friend REEL_INLINE Vec select(Mask<T> m, Vec a, Vec b) { return m.choose(a.lanes, b.lanes); }
  friend REEL_INLINE Mask<T> isnan(Vec x) { return {~(x.compared() == x.compared())}; }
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
  /// Results below the smallest normal number are 0.
  friend REEL_INLINE Vec exp(Vec x) {
    const Mask<T> vanishes = x < (kSingle ? -87.3365 : -708.3964185322641);
#ifdef __AVX512F__
    x = at_most(x, kSingle ? 89 : 710);
#endif
    const Vec biased = fma(x, kLog2E, kBiasedRounder), n = biased - kBiasedRounder;
    // The first part of ln(2) is short, so that its product is exact even without a fused multiply-add.
    const Vec r = kSingle ? fma(n, 2.12194440e-4, fma(n, -0.693359375, x))
                          : fma(n, -1.9082149292705877e-10, fma(n, -0.6931471803691238, x));
#ifdef __AVX512F__
    const Vec near_one = fma(fma(exp_tail<false>(r), r, 1), r, 1);  // exp(x) is this times 2^n.
    if constexpr (kSingle) return _mm512_maskz_scalef_ps(~vanishes.lanes.data, near_one.lanes, n.lanes);
    if constexpr (!kSingle) return _mm512_maskz_scalef_pd(~vanishes.lanes.data, near_one.lanes, n.lanes);
#else
    const Vec rise = exp_rise(r), power = power_of_two(biased);
    const Vec result = select(vanishes, 0, fma(rise, power, power));
    if (!any(n > kBias)) [[likely]]
      return result;
    const Vec half = power_of_two(biased - 1);  // 2^n itself overflows a little before the result.
    return select(n > kBias + 1, HUGE_VAL, select(n > kBias, 2 * fma(rise, half, half), result));
#endif
  }
  friend REEL_INLINE Vec expm1(Vec x) {
    // xsimd gives infinity a little before the true result overflows.
    const Mask<T> large = x > (kSingle ? 88 : 709);
    const Vec result = xsimd::expm1(x.batch());
    return any(large) ? select(large, exp(x), result) : result;
  }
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
  friend REEL_INLINE Vec sin(Vec x) {
    if constexpr (kSingle) return turned_sine<0>(x);
    if constexpr (!kSingle) return xsimd::sin(x.batch());
  }
  friend REEL_INLINE Vec cos(Vec x) {
    if constexpr (kSingle) return turned_sine<1>(x);
    if constexpr (!kSingle) return xsimd::cos(x.batch());
  }
  friend REEL_INLINE Vec tanh(Vec x) {
    if constexpr (kSingle) {
      // With |x| = n ln(2) / 2 + r, this is the addition theorem in 2^n and r coth(r), which needs few terms. One part
      // of ln(2) is enough, since the curve flattens faster than the error grows.
      const Vec size = at_most(abs(x), 10), biased = fma(size, 2 * kLog2E, kBiasedRounder - 1);
      const Vec r = fma(biased - (kBiasedRounder - 1), -0.5 * kLn2, size);
      const Vec r_coth = polynomial(r * r, 1, 0.333332509, -0.0221337415), gain = power_of_two(biased) - 0.5;
      return with_sign_of(x, fma(gain, r_coth + r, r) / fma(gain, r_coth + r, r_coth));
    } else {
      return xsimd::tanh(x.batch());
    }
  }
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
  friend REEL_INLINE Vec erf(Vec x) {
    if constexpr (kSingle) {
      // Minimax fits: of erf(x) / x - 1 up to 0.7, and beyond that of log2(erfc(|x|)).
      const Vec near =
          fma(polynomial(x * x, 0.128379121, -0.376122028, 0.112768069, -0.0264678281, 0.00427449541), x, x);
      const Mask<T> far = abs(x) > 0.7;
      if (!any(far)) return near;
      const Vec t = paired_polynomial(at_most(abs(x), 4), 5.41869576e-06, -1.62815785, -0.916994691, -0.152048618,
                                      0.0331401937, -0.00467421394, 0.000313064229);
      const Vec biased = t + kBiasedRounder, power = power_of_two(biased);
      const Vec rise = exp_rise((t - (biased - kBiasedRounder)) * kLn2);
      return select(far, with_sign_of(x, 1 - fma(rise, power, power)), near);
    } else {
      // It is 1 long before 8, and xsimd's gives NaN for huge doubles.
      return xsimd::erf(select(x > 8, 8, select(x < -8, -8, x)).batch());
    }
  }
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
      result = power_in_doubles(select(ordinary, a, 1), b);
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
  template <class>
  friend struct Vec;

  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  static constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;
  /// Adding this rounds a number to an integer, and leaves that integer in the lowest bits.
  static constexpr double kRounder = kSingle ? 0x1.8p23 : 0x1.8p52, kBiasedRounder = kRounder + kBias;

  using Bits [[gnu::vector_size(sizeof(Register))]] = std::conditional_t<kSingle, uint32_t, uint64_t>;
  REEL_INLINE Bits bits() const { return reinterpret_cast<Bits>(lanes); }
  static REEL_INLINE Vec from_bits(Bits bits) { return reinterpret_cast<Register>(bits); }
  /// 2^n from n + kBiasedRounder, whose lowest bits become the exponent.
  static REEL_INLINE Vec power_of_two(Vec biased) { return from_bits(biased.bits() << kFractionBits); }
  /// `size` is not negative.
  static REEL_INLINE Vec with_sign_of(Vec x, Vec size) {
    return from_bits(size.bits() | (x.bits() & Vec(-0.0).bits()));
  }

  /// It keeps a NaN in `x`.
  static REEL_INLINE Vec at_most(Vec x, Vec limit) {
#if defined(__AVX512F__)
    if constexpr (kSingle) return _mm512_min_ps(limit.lanes, x.lanes);
    if constexpr (!kSingle) return _mm512_min_pd(limit.lanes, x.lanes);
#else
    return select(limit < x, limit, x);
#endif
  }

  /// The coefficients start with the constant one.
  template <class... Higher>
  static REEL_INLINE Vec polynomial(Vec x, double constant, Higher... higher) {
    if constexpr (sizeof...(higher) > 0) return fma(polynomial(x, higher...), x, constant);
    return constant;
  }
  /// The same with the terms in pairs. It takes one more product, but halves the chain of steps that wait for each
  /// other.
  template <class... Higher>
  static REEL_INLINE Vec paired_polynomial(Vec x, double constant, double linear, Higher... higher) {
    const Vec pair = fma(linear, x, constant);
    if constexpr (sizeof...(higher) > 1) return fma(paired_polynomial(x, higher...), x * x, pair);
    if constexpr (sizeof...(higher) == 1) return fma(higher..., x * x, pair);
    return pair;
  }

  /// (exp(r) - 1 - r) / r^2, within ln(2) / 2 of 0. For floats it is a minimax fit. For doubles it is Taylor's series,
  /// whose first term left out is below 1e-17.
  template <bool kPaired>
  static REEL_INLINE Vec exp_tail(Vec r) {
    const auto sum = [&](auto... coefficients) REEL_LAMBDA {
      return kPaired ? paired_polynomial(r, coefficients...) : polynomial(r, coefficients...);
    };
    if constexpr (kSingle) return sum(0.49999997, 0.166665465, 0.0416674316, 0.0083662644, 0.00138710544);
    return sum(1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
               1. / 39916800, 1. / 479001600, 1. / 6227020800);
  }
  /// exp(r) - 1 in the same range.
  static REEL_INLINE Vec exp_rise(Vec r) { return fma(exp_tail<true>(r), r * r, r); }

  /// sin(x + kQuarters pi / 2) for floats. x is n quarter turns and a rest r, so this is the sine or the cosine of r.
  template <int kQuarters>
  static REEL_INLINE Vec turned_sine(Vec x) {
    const Vec rounded = fma(x, 0.6366197723675814, kRounder + kQuarters), n = rounded - (kRounder + kQuarters);
    // Near a zero nearly all digits cancel, so pi / 2 comes in parts.
#if defined(__FMA__) || defined(__aarch64__)
    const Vec r = fma(n, -0x1.84698ap-48, fma(n, -0x1.4442dp-24, fma(n, -0x1.921fb4p0, x)));
#else
    using Wide [[gnu::vector_size(2 * sizeof(Register))]] = std::conditional_t<kSingle, double, T>;
    const Wide wide_x = __builtin_convertvector(x.lanes, Wide), wide_n = __builtin_convertvector(n.lanes, Wide);
    const Vec r = __builtin_convertvector(wide_x - wide_n * 0x1.921fb544p0 - wide_n * 0x1.0b4611a626331p-34, Register);
#endif
    // Minimax fits up to 0.83, since the rounding of 2 / pi lets r pass pi / 4.
    const Vec z = r * r, sine = r * polynomial(z, 1, -0.166666493, 0.00833183806, -0.000194733337);
    const Vec cosine = polynomial(z, 1, -0.5, 0.0416666381, -0.00138869509, 2.43922277e-05);
    const Bits turns = rounded.bits();
    const Vec result = from_bits(((turns & 1) != 0 ? cosine.bits() : sine.bits()) ^ (turns >> 1 << 31));
    const Mask<T> huge = abs(x) > 0x1p20;
    if (!any(huge)) [[likely]]
      return result;
    const auto exact = [](double a, double) { return kQuarters == 0 ? __builtin_sin(a) : __builtin_cos(a); };
    return select(huge, each_lane(x, x, exact), result);
  }

  /// For the rare cases that go through the C library.
  template <class F>
  [[gnu::noinline]] static Vec each_lane(Vec a, Vec b, F f) {
    for (int i = 0; i < kWidth; ++i) a.lanes[i] = static_cast<T>(f(a.lanes[i], b.lanes[i]));
    return a;
  }

  /// The logarithm of a positive, normal double, to 12 digits. With x = 2^n m, it is n ln(2) + 2 atanh((m - 1) / (m +
  /// 1)).
  REEL_INLINE Vec short_log() const {
    const Bits one = Vec(1).bits(), least = Vec(0.7071067811865476).bits();
    const Bits exponent = (bits() + (one - least)) >> kFractionBits;
    const Vec n = from_bits(exponent | Vec(kRounder).bits()) - kBiasedRounder;
    const Vec m = from_bits(bits() + one - (exponent << kFractionBits)), s = (m - 1) / (m + 1);
    return fma(paired_polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13), s, n * kLn2);
  }

  static REEL_INLINE Vec power_in_doubles(Vec a, Vec b) {
    using Wide = Vec<std::conditional_t<sizeof(T) == 4, double, T>>;
    REEL_UNROLL
    for (int half = 0; half < kWidth; half += Wide::kWidth) {
      Wide x = 0, y = 0;
      REEL_UNROLL
      for (int i = 0; i < Wide::kWidth; ++i) x.lanes[i] = a.lanes[half + i], y.lanes[i] = b.lanes[half + i];
      x = exp(y * x.short_log());
      REEL_UNROLL
      for (int i = 0; i < Wide::kWidth; ++i) a.lanes[half + i] = static_cast<T>(x.lanes[i]);
    }
    return a;
  }

  template <int... kLane>
  static REEL_INLINE Vec iota(std::integer_sequence<int, kLane...> /*lanes*/) {
    return Register{static_cast<T>(kLane)...};
  }
  template <int kDistance, int... kLane>
  REEL_INLINE Vec swap_lanes(std::integer_sequence<int, kLane...> /*lanes*/) const {
    return Register(__builtin_shufflevector(lanes, lanes, (kLane ^ kDistance)...));
  }
  /// In each piece, the lanes of a and b in turn, from lane `kFirst` on.
  template <int kFirst, int... kLane>
  static REEL_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, kLane...> /*lanes*/) {
    return Register(__builtin_shufflevector(
        a.lanes, b.lanes, (kLane / kPiece * kPiece + kFirst + kLane % kPiece / 2 + kLane % 2 * kWidth)...));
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

/// Calls `step(first, count)` for `columns`, a piece at a time. As in `for_vectors`, whole pieces have a constant
/// count.
template <class T, class Step>
REEL_INLINE void for_pieces(int64_t columns, Step step) {
  constexpr int64_t kPiece = Vec<T>::kPiece;
  int64_t c = 0;
  for (; c + kPiece <= columns; c += kPiece) step(c, kPiece);
  if (c < columns) step(c, (columns - c) % kPiece);
}

/// Loads `count` columns, at most a piece, of up to kWidth rows. Further lanes repeat the last row.
template <class T>
REEL_INLINE void load_columns(const T* from, int64_t stride, int64_t rows, int64_t count, Vec<T>* columns) {
  using V = Vec<T>;
  REEL_UNROLL
  for (int i = 0; i < V::kPiece; ++i) {
    const auto row = [&](int piece) REEL_LAMBDA { return from + smaller(piece * V::kPiece + i, rows - 1) * stride; };
    columns[i] = V::load_pieces(row, count);
  }
  V::transpose_pieces(columns);
}

/// Calls `visit(c, column c)`, in order, for any number of such columns.
template <class T, class Visit>
REEL_INLINE void read_columns(const T* from, int64_t stride, int64_t rows, int64_t columns, Visit visit) {
  for_pieces<T>(columns, [&](int64_t c, int64_t count) REEL_LAMBDA {
    Vec<T> square[Vec<T>::kPiece];
    load_columns(from + c, stride, rows, count, square);
    REEL_UNROLL
    for (int i = 0; i < Vec<T>::kPiece; ++i) {
      if (i < count) visit(c + i, square[i]);
    }
  });
}

/// Copies each column of a matrix to a row of `to`, padded with zeros to whole vectors.
template <class T>
void gather_columns(const T* from, int64_t stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  using V = Vec<T>;
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    read_columns(from + r * stride, stride, height, columns, [&](int64_t c, V column) REEL_LAMBDA {
      (height == V::kWidth ? column : select(V::first_lanes(height), column, 0)).store(to + c * to_stride + r);
    });
  });
}

/// The reverse of `load_columns`. It overwrites the vectors.
template <class T>
REEL_INLINE void store_columns(Vec<T>* columns, int64_t count, int64_t rows, T* to, int64_t stride) {
  using V = Vec<T>;
  V::transpose_pieces(columns);
  REEL_UNROLL
  for (int r = 0; r < V::kWidth; ++r) {
    if (r < rows) columns[r % V::kPiece].store_piece(r / V::kPiece, to + r * stride, count);
  }
}

/// The reverse of `gather_columns`.
template <class T>
void scatter_columns(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t stride) {
  using V = Vec<T>;
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    for_pieces<T>(columns, [&](int64_t c, int64_t count) REEL_LAMBDA {
      V square[V::kPiece];
      REEL_UNROLL
      for (int i = 0; i < V::kPiece; ++i) square[i] = i < count ? V::load(from + (c + i) * from_stride + r) : V(0);
      store_columns(square, count, height, to + r * stride + c, stride);
    });
  });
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
  // A narrow side would leave most of a square block idle.
  constexpr int64_t kWidth = Vec<T>::kWidth;
  if (columns < kWidth && rows >= kWidth) {
    const int64_t whole = rows / kWidth * kWidth;
    gather_columns(from, from_stride, whole, columns, to, to_stride);
    from += whole * from_stride, to += whole, rows -= whole;
  } else if (rows < kWidth && columns >= kWidth) {
    const int64_t whole = columns / kWidth * kWidth;
    scatter_columns(from, from_stride, whole, rows, to, to_stride);
    from += whole, to += whole * to_stride, columns -= whole;
  }
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    for_vectors<T>(columns, [&](int64_t c, int64_t width) REEL_LAMBDA {
      transpose_block(from + r * from_stride + c, from_stride, height, width, to + c * to_stride + r, to_stride,
                      height);
    });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
