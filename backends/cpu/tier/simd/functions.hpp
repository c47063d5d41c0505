#pragma once

// exp, log, sin and the other functions that formulas call on a vector. They are xsimd's, except where that is slow or
// wrong for some inputs.

#include <cmath>
#include <type_traits>

#include "vector.hpp"

namespace reel::detail::cpu::REEL_TIER {

template <class T>
inline constexpr bool kSingle = sizeof(T) == 4;
template <class T>
inline constexpr int kFractionBits = kSingle<T> ? 23 : 52;
template <class T>
inline constexpr int kBias = kSingle<T> ? 127 : 1023;
/// Adding this rounds a number to an integer, and leaves that integer in the lowest bits.
template <class T>
inline constexpr double kRounder = kSingle<T> ? 0x1.8p23 : 0x1.8p52;
template <class T>
inline constexpr double kBiasedRounder = kRounder<T> + kBias<T>;
inline constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

/// 2^n from n + kBiasedRounder, whose lowest bits become the exponent.
template <class T>
REEL_INLINE Vec<T> power_of_two(Vec<T> biased) {
  return Vec<T>::from_bits(biased.bits() << kFractionBits<T>);
}

/// `size` is not negative.
template <class T>
REEL_INLINE Vec<T> with_sign_of(Vec<T> x, Vec<T> size) {
  return Vec<T>::from_bits(size.bits() | (x.bits() & Vec<T>(-0.0).bits()));
}

/// It keeps a NaN in `x`.
template <class T>
REEL_INLINE Vec<T> at_most(Vec<T> x, std::type_identity_t<Vec<T>> limit) {
#if defined(__AVX512F__)
  if constexpr (kSingle<T>) return _mm512_min_ps(limit.lanes, x.lanes);
  if constexpr (!kSingle<T>) return _mm512_min_pd(limit.lanes, x.lanes);
#else
  return select(limit < x, limit, x);
#endif
}

/// The coefficients start with the constant one.
template <class T, class... Higher>
REEL_INLINE Vec<T> polynomial(Vec<T> x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) > 0) return fma(polynomial(x, higher...), x, constant);
  return constant;
}

/// The same with the terms in pairs. It takes one more product, but halves the chain of steps that wait for each
/// other.
template <class T, class... Higher>
REEL_INLINE Vec<T> paired_polynomial(Vec<T> x, double constant, double linear, Higher... higher) {
  const Vec<T> pair = fma(linear, x, constant);
  if constexpr (sizeof...(higher) > 1) return fma(paired_polynomial(x, higher...), x * x, pair);
  if constexpr (sizeof...(higher) == 1) return fma(higher..., x * x, pair);
  return pair;
}

/// (exp(r) - 1 - r) / r^2, within ln(2) / 2 of 0. For floats it is a minimax fit. For doubles it is Taylor's series,
/// whose first term left out is below 1e-17.
template <bool kPaired, class T>
REEL_INLINE Vec<T> exp_tail(Vec<T> r) {
  const auto sum = [&](auto... coefficients) REEL_LAMBDA {
    return kPaired ? paired_polynomial(r, coefficients...) : polynomial(r, coefficients...);
  };
  if constexpr (kSingle<T>) return sum(0.49999997, 0.166665465, 0.0416674316, 0.0083662644, 0.00138710544);
  return sum(1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
             1. / 39916800, 1. / 479001600, 1. / 6227020800);
}

/// exp(r) - 1 in the same range.
template <class T>
REEL_INLINE Vec<T> exp_rise(Vec<T> r) {
  return fma(exp_tail<true>(r), r * r, r);
}

/// For the rare cases that go through the C library.
template <class T, class F>
[[gnu::noinline]] Vec<T> each_lane(Vec<T> a, Vec<T> b, F f) {
  for (int i = 0; i < Vec<T>::kWidth; ++i) a.lanes[i] = static_cast<T>(f(a.lanes[i], b.lanes[i]));
  return a;
}

/// sin(x + kQuarters pi / 2) for floats. x is n quarter turns and a rest r, so this is the sine or the cosine of r.
template <int kQuarters, class T>
REEL_INLINE Vec<T> turned_sine(Vec<T> x) {
  const Vec<T> rounded = fma(x, 0.6366197723675814, kRounder<T> + kQuarters), n = rounded - (kRounder<T> + kQuarters);
  // Near a zero nearly all digits cancel, so pi / 2 comes in parts.
#if defined(__FMA__) || defined(__aarch64__)
  const Vec<T> r = fma(n, -0x1.84698ap-48, fma(n, -0x1.4442dp-24, fma(n, -0x1.921fb4p0, x)));
#else
  using Wide [[gnu::vector_size(2 * sizeof(Vec<T>))]] = std::conditional_t<kSingle<T>, double, T>;
  const Wide wide_x = __builtin_convertvector(x.lanes, Wide), wide_n = __builtin_convertvector(n.lanes, Wide);
  const Vec<T> r = __builtin_convertvector(wide_x - wide_n * 0x1.921fb544p0 - wide_n * 0x1.0b4611a626331p-34,
                                           typename Vec<T>::Register);
#endif
  // Minimax fits up to 0.83, since the rounding of 2 / pi lets r pass pi / 4.
  const Vec<T> z = r * r, sine = r * polynomial(z, 1, -0.166666493, 0.00833183806, -0.000194733337);
  const Vec<T> cosine = polynomial(z, 1, -0.5, 0.0416666381, -0.00138869509, 2.43922277e-05);
  const auto turns = rounded.bits();
  const Vec<T> result = Vec<T>::from_bits(((turns & 1) != 0 ? cosine.bits() : sine.bits()) ^ (turns >> 1 << 31));
  const Mask<T> huge = abs(x) > 0x1p20;
  if (!any(huge)) [[likely]]
    return result;
  const auto exact = [](double a, double) { return kQuarters == 0 ? __builtin_sin(a) : __builtin_cos(a); };
  return select(huge, each_lane(x, x, exact), result);
}

/// Results below the smallest normal number are 0.
template <class T>
REEL_INLINE Vec<T> exp(Vec<T> x) {
  const Mask<T> vanishes = x < (kSingle<T> ? -87.3365 : -708.3964185322641);
#ifdef __AVX512F__
  x = at_most(x, kSingle<T> ? 89 : 710);
#endif
  const Vec<T> biased = fma(x, kLog2E, kBiasedRounder<T>), n = biased - kBiasedRounder<T>;
  // The first part of ln(2) is short, so that its product is exact even without a fused multiply-add.
  const Vec<T> r = kSingle<T> ? fma(n, 2.12194440e-4, fma(n, -0.693359375, x))
                              : fma(n, -1.9082149292705877e-10, fma(n, -0.6931471803691238, x));
#ifdef __AVX512F__
  const Vec<T> near_one = fma(fma(exp_tail<false>(r), r, 1), r, 1);  // exp(x) is this times 2^n.
  if constexpr (kSingle<T>) return _mm512_maskz_scalef_ps(~vanishes.lanes.data, near_one.lanes, n.lanes);
  if constexpr (!kSingle<T>) return _mm512_maskz_scalef_pd(~vanishes.lanes.data, near_one.lanes, n.lanes);
#else
  const Vec<T> rise = exp_rise(r), power = power_of_two(biased);
  const Vec<T> result = select(vanishes, 0, fma(rise, power, power));
  if (!any(n > kBias<T>)) [[likely]]
    return result;
  const Vec<T> half = power_of_two(biased - 1);  // 2^n itself overflows a little before the result.
  return select(n > kBias<T> + 1, HUGE_VAL, select(n > kBias<T>, 2 * fma(rise, half, half), result));
#endif
}

template <class T>
REEL_INLINE Vec<T> expm1(Vec<T> x) {
  // xsimd gives infinity a little before the true result overflows.
  const Mask<T> large = x > (kSingle<T> ? 88 : 709);
  const Vec<T> result = xsimd::expm1(x.batch());
  return any(large) ? select(large, exp(x), result) : result;
}

template <class T>
REEL_INLINE Vec<T> log(Vec<T> x) {
  if constexpr (kSingle<T>) return xsimd::log(x.batch());
  // xsimd 8 is wrong for subnormal doubles.
  const Mask<T> tiny = x < Vec<T>::kSmallestNormal;
  return Vec<T>(xsimd::log(select(tiny, x * 0x1p54, x).batch())) - select(tiny, Vec<T>(37.429947750237048), Vec<T>(0));
}

// xsimd's hit the exact powers, which a multiple of `log` would miss. But they too are wrong for subnormals.
template <class T>
REEL_INLINE Vec<T> log2(Vec<T> x) {
  const Mask<T> tiny = x < Vec<T>::kSmallestNormal;
  return Vec<T>(xsimd::log2(select(tiny, x * 0x1p54, x).batch())) - select(tiny, Vec<T>(54), Vec<T>(0));
}

template <class T>
REEL_INLINE Vec<T> log10(Vec<T> x) {
  const Mask<T> tiny = x < Vec<T>::kSmallestNormal;
  return Vec<T>(xsimd::log10(select(tiny, x * 0x1p54, x).batch())) -
         select(tiny, Vec<T>(16.255619765854984), Vec<T>(0));
}

template <class T>
REEL_INLINE Vec<T> log1p(Vec<T> x) {
  return xsimd::log1p(x.batch());
}

template <class T>
REEL_INLINE Vec<T> sin(Vec<T> x) {
  if constexpr (kSingle<T>) return turned_sine<0>(x);
  if constexpr (!kSingle<T>) return xsimd::sin(x.batch());
}

template <class T>
REEL_INLINE Vec<T> cos(Vec<T> x) {
  if constexpr (kSingle<T>) return turned_sine<1>(x);
  if constexpr (!kSingle<T>) return xsimd::cos(x.batch());
}

template <class T>
REEL_INLINE Vec<T> tanh(Vec<T> x) {
  if constexpr (kSingle<T>) {
    // With |x| = n ln(2) / 2 + r, this is the addition theorem in 2^n and r coth(r), which needs few terms. One part
    // of ln(2) is enough, since the curve flattens faster than the error grows.
    const Vec<T> size = at_most(abs(x), 10), biased = fma(size, 2 * kLog2E, kBiasedRounder<T> - 1);
    const Vec<T> r = fma(biased - (kBiasedRounder<T> - 1), -0.5 * kLn2, size);
    const Vec<T> r_coth = polynomial(r * r, 1, 0.333332509, -0.0221337415), gain = power_of_two(biased) - 0.5;
    return with_sign_of(x, fma(gain, r_coth + r, r) / fma(gain, r_coth + r, r_coth));
  } else {
    return xsimd::tanh(x.batch());
  }
}

template <class T>
REEL_INLINE Vec<T> tan(Vec<T> x) {
  return xsimd::tan(x.batch());
}

template <class T>
REEL_INLINE Vec<T> asin(Vec<T> x) {
  return xsimd::asin(x.batch());
}

template <class T>
REEL_INLINE Vec<T> acos(Vec<T> x) {
  return xsimd::acos(x.batch());
}

template <class T>
REEL_INLINE Vec<T> atan(Vec<T> x) {
  return xsimd::atan(x.batch());
}

template <class T>
REEL_INLINE Vec<T> round(Vec<T> x) {
  return xsimd::nearbyint(x.batch());
}

// From half of x, since exp(x) overflows before these do.
template <class T>
REEL_INLINE Vec<T> cosh(Vec<T> x) {
  const Vec<T> half = exp(0.5 * abs(x));
  return 0.5 * half * half + 0.5 / (half * half);
}

template <class T>
REEL_INLINE Vec<T> sinh(Vec<T> x) {
  const Vec<T> rise = expm1(0.5 * abs(x)), half = rise + 1, inverse = 1 / half;
  const Vec<T> size = rise * (0.5 + 0.5 * inverse) * (half + inverse);
  return select(abs(x) < 0x1p-30, x, select(x < 0, -size, size));
}

/// xsimd's is wrong at zeros and infinities.
template <class T>
REEL_INLINE Vec<T> atan2(Vec<T> y, Vec<T> x) {
  const Vec<T> rise = abs(y), run = abs(x), ratio = select(rise > run, run, rise) / select(rise > run, rise, run);
  const Vec<T> near = atan(select(rise == run, select(run == 0, Vec<T>(0), Vec<T>(1)), ratio));
  const Vec<T> first = select(rise > run, 1.5707963267948966 - near, near);
  const Vec<T> upper =
      select(Vec<T>(xsimd::copysign(Vec<T>(1).batch(), x.batch())) < 0, 3.141592653589793 - first, first);
  return xsimd::copysign(upper.batch(), y.batch());
}

/// xsimd's is right for ordinary positive numbers.
template <class T>
REEL_INLINE Vec<T> lgamma(Vec<T> x) {
  const Mask<T> ordinary = (x > 1e-30) & (x < 1e30);
  Vec<T> result = xsimd::lgamma(select(ordinary, x, 2).batch());
  // In f32, a lane near 1 spoils the others, so they go again without it.
  const Mask<T> near_one = (x >= 0.75) & (x < 1.25);
  if (kSingle<T> && any(near_one)) {
    result =
        select(near_one, result, Vec<T>(xsimd::lgamma(select(near_one, Vec<T>(2), select(ordinary, x, 2)).batch())));
  }
  if (!any(select(ordinary, Vec<T>(0), Vec<T>(1)) > 0)) return result;
  int sign = 0;
  return select(ordinary, result, each_lane(x, x, [&](double a, double) { return lgamma_r(a, &sign); }));
}

/// See Scalar. With a fused product, the difference is exact for any quotient that the dtype holds.
template <class T>
REEL_INLINE Vec<T> residue(Vec<T> a, Vec<T> b) {
#if defined(__FMA__) || defined(__aarch64__)
  const Vec<T> quotient = xsimd::trunc((a / b).batch());
  const Mask<T> easy = (abs(quotient) < (kSingle<T> ? 0x1p22 : 0x1p51)) & (abs(b) < HUGE_VAL);
  if (!any(select(easy | ((a == 0) & (b == 0)), Vec<T>(0), Vec<T>(1)) > 0)) return fma(-quotient, b, a);
#endif
  return each_lane(a, b, [](double x, double y) { return __builtin_fmod(x, y); });
}

template <class T>
REEL_INLINE Vec<T> erf(Vec<T> x) {
  if constexpr (kSingle<T>) {
    // Minimax fits: of erf(x) / x - 1 up to 0.7, and beyond that of log2(erfc(|x|)).
    const Vec<T> near =
        fma(polynomial(x * x, 0.128379121, -0.376122028, 0.112768069, -0.0264678281, 0.00427449541), x, x);
    const Mask<T> far = abs(x) > 0.7;
    if (!any(far)) return near;
    const Vec<T> t = paired_polynomial(at_most(abs(x), 4), 5.41869576e-06, -1.62815785, -0.916994691, -0.152048618,
                                       0.0331401937, -0.00467421394, 0.000313064229);
    const Vec<T> biased = t + kBiasedRounder<T>, power = power_of_two(biased);
    const Vec<T> rise = exp_rise((t - (biased - kBiasedRounder<T>)) * kLn2);
    return select(far, with_sign_of(x, 1 - fma(rise, power, power)), near);
  } else {
    // It is 1 long before 8, and xsimd's gives NaN for huge doubles.
    return xsimd::erf(select(x > 8, 8, select(x < -8, -8, x)).batch());
  }
}

/// xsimd's loses digits far out in the tail of doubles.
template <class T>
REEL_INLINE Vec<T> erfc(Vec<T> x) {
  const Vec<T> near = xsimd::erfc(select(x > 30, 30, select(x < -8, -8, x)).batch());
  if (kSingle<T> || !any((x > 6) & (x < 30))) return near;
  return select(x > 6, each_lane(x, x, [](double a, double) { return __builtin_erfc(a); }), near);
}

/// The logarithm of a positive, normal double, to 12 digits. With x = 2^n m, it is n ln(2) + 2 atanh((m - 1) / (m +
/// 1)).
template <class T>
REEL_INLINE Vec<T> short_log(Vec<T> x) {
  const auto one = Vec<T>(1).bits(), least = Vec<T>(0.7071067811865476).bits();
  const auto exponent = (x.bits() + (one - least)) >> kFractionBits<T>;
  const Vec<T> n = Vec<T>::from_bits(exponent | Vec<T>(kRounder<T>).bits()) - kBiasedRounder<T>;
  const Vec<T> m = Vec<T>::from_bits(x.bits() + one - (exponent << kFractionBits<T>)), s = (m - 1) / (m + 1);
  return fma(paired_polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13), s, n * kLn2);
}

template <class T>
REEL_INLINE Vec<T> power_in_doubles(Vec<T> a, Vec<T> b) {
  using Wide = Vec<std::conditional_t<kSingle<T>, double, T>>;
  REEL_UNROLL
  for (int half = 0; half < Vec<T>::kWidth; half += Wide::kWidth) {
    Wide x = 0, y = 0;
    REEL_UNROLL
    for (int i = 0; i < Wide::kWidth; ++i) x.lanes[i] = a.lanes[half + i], y.lanes[i] = b.lanes[half + i];
    x = exp(y * short_log(x));
    REEL_UNROLL
    for (int i = 0; i < Wide::kWidth; ++i) a.lanes[half + i] = static_cast<T>(x.lanes[i]);
  }
  return a;
}

/// xsimd's own loses digits, and gives 0 for pow(0, 0) and pow(0, -1). Ordinary floats go through doubles. Powers of
/// +0, which ReLU and idle lanes make common, are known. All else goes through the C library.
template <class T>
REEL_INLINE Vec<T> pow(Vec<T> a, std::type_identity_t<Vec<T>> b) {
  Vec<T> result = 1, left = select(a == 1, Vec<T>(0), Vec<T>(1));
  if (!any(left > 0)) return result;
  if constexpr (kSingle<T>) {
    const Mask<T> ordinary = (a > 0) & (a <= FLT_MAX) & (abs(b) <= FLT_MAX);
    result = power_in_doubles(select(ordinary, a, 1), b);
    result = select(ordinary, result, 1);
    left = select(ordinary, 0, left);
  }
  if (!any(left > 0)) return result;
  const Mask<T> of_zero = (a == 0) & (1 / a > 0) & (abs(b) >= 0);
  result = select(of_zero, select(b > 0, 0, select(b < 0, Vec<T>(HUGE_VAL), 1)), result);
  left = select(of_zero, 0, left);
  if (!any(left > 0)) return result;
  return select(left > 0, each_lane(a, b, [](double x, double y) { return __builtin_pow(x, y); }), result);
}

}  // namespace reel::detail::cpu::REEL_TIER
