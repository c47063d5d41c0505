#pragma once

// The vector type of the CPU kernels.

#include <cfloat>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "../../../dtype.hpp"
#include "../../threads.hpp"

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
  using Bits [[gnu::vector_size(sizeof(Register))]] = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  REEL_INLINE Bits bits() const { return reinterpret_cast<Bits>(lanes); }
  static REEL_INLINE Vec from_bits(Bits bits) { return reinterpret_cast<Register>(bits); }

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

#ifdef __AVX2__
  /// Every `stride`-th element, for a stride of 2 or more. It reads that many whole vectors.
  static REEL_INLINE Vec load_strided(const T* p, int stride) {
    using Words = decltype(Vec<float>().lanes < Vec<float>().lanes);  // Of 32 bits, which AVX2 can permute freely.
    constexpr int kPerElement = sizeof(T) / 4, kWords = kWidth * kPerElement;
    Words word{};
    REEL_UNROLL
    for (int i = 0; i < kWords; ++i) word[i] = i;
    const Words source = word + (word & -kPerElement) * (stride - 1);
    // A permutation reads only the low bits of each index, which are the place within one vector.
    const auto picked = [&](int vector) REEL_LAMBDA {
      const auto whole = reinterpret_cast<typename Vec<float>::Register>(load(p + vector * kWidth).lanes);
#ifdef __AVX512F__
      return _mm512_permutexvar_ps(reinterpret_cast<__m512i>(source), whole);
#else
      return _mm256_permutevar8x32_ps(whole, reinterpret_cast<__m256i>(source));
#endif
    };
    auto result = source >= kWords ? picked(1) : picked(0);
    for (int vector = 2; vector < stride; ++vector) result = source >= vector * kWords ? picked(vector) : result;
    return reinterpret_cast<Register>(result);
  }
#endif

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
  friend REEL_INLINE Vec fma(Vec a, Vec b, Vec c) {
#ifdef __AVX512F__
    // xsimd 8 leaves the fusing to the compiler. GCC 13 declines in some loops, which then round unlike the others.
    if constexpr (sizeof(T) == 4) return _mm512_fmadd_ps(a.lanes, b.lanes, c.lanes);
    if constexpr (sizeof(T) == 8) return _mm512_fmadd_pd(a.lanes, b.lanes, c.lanes);
#else
    return xsimd::fma(a.batch(), b.batch(), c.batch());
#endif
  }
  friend REEL_INLINE Vec floor(Vec x) { return xsimd::floor(x.batch()); }
  friend REEL_INLINE Vec sqrt(Vec x) {
#ifdef __aarch64__
    // xsimd 8 only refines an estimate here, and gives NaN for infinity.
    if constexpr (sizeof(T) == 4) return vsqrtq_f32(x.lanes);
#endif
    return xsimd::sqrt(x.batch());
  }

 private:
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

}  // namespace reel::detail::cpu::REEL_TIER
