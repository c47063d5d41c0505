#pragma once

#include <cstdint>
#include <type_traits>

// Code that kernels share is always inlined: an out-of-line copy built for one CPU tier could be linked into another.
#ifdef __CUDACC__
#define REEL_INLINE __host__ __device__ __forceinline__
#define REEL_UNROLL _Pragma("unroll")
#define REEL_LAMBDA
#else
#define REEL_INLINE inline __attribute__((always_inline))
#define REEL_UNROLL _Pragma("GCC unroll 16")
#define REEL_LAMBDA __attribute__((always_inline))
#endif

namespace reel {

/// The element type of a tensor.
enum class DType : uint8_t { f32, f64, i32, i64, u8, boolean };

/// How a loss combines its positions.
enum class Reduction : uint8_t { none, sum, mean };

/// Whether `dtype` is f32 or f64.
REEL_INLINE constexpr bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

/// Bytes per element.
REEL_INLINE constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::i32) return 4;
  return dtype == DType::f64 || dtype == DType::i64 ? 8 : 1;
}

/// A C++ type that a tensor can store.
template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, bool> ||
                  std::is_same_v<T, uint8_t> || (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4);

/// The dtype that stores `T`.
template <Element T>
inline constexpr DType dtype_of = std::is_same_v<T, bool>       ? DType::boolean
                                  : std::is_floating_point_v<T> ? (sizeof(T) == 4 ? DType::f32 : DType::f64)
                                  : sizeof(T) == 1              ? DType::u8
                                                                : (sizeof(T) == 4 ? DType::i32 : DType::i64);

namespace detail::backend {

/// Calls `f` with a zero of the C++ type that `dtype` stores.
template <class F>
REEL_INLINE constexpr auto with_type(DType dtype, F&& f) {
  switch (dtype) {
    case DType::f32: return f(float{});
    case DType::f64: return f(double{});
    case DType::i32: return f(int32_t{});
    case DType::i64: return f(int64_t{});
    case DType::u8: return f(uint8_t{});
    case DType::boolean: break;
  }
  return f(bool{});
}

/// The same for a dtype that has been checked to be a float. Any other stops the program, and is not misread as f64.
template <class F>
REEL_INLINE constexpr auto with_float(DType dtype, F&& f) {
  switch (dtype) {
    case DType::f32: return f(float{});
    case DType::f64: return f(double{});
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean: break;
  }
  __builtin_trap();
}

/// The one rule for casts. From float to integer it truncates and saturates, and NaN gives 0; u8 then wraps.
template <class To, class From>
REEL_INLINE constexpr To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr auto kLargest = static_cast<Wide>(sizeof(To) == 8 ? INT64_MAX : INT32_MAX);
    constexpr From kLimit = -static_cast<From>(-kLargest - 1);
    if (value >= kLimit) return static_cast<To>(kLargest);
    if (value < -kLimit) return static_cast<To>(-kLargest - 1);
    return value == value ? static_cast<To>(static_cast<Wide>(value)) : To{};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace detail::backend
}  // namespace reel
