// Every elementwise formula, instantiated for dense rows.

#include "map_rows.hpp"

#include "../../scalar.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

template <class Part, class T, int... kInput>
void float_row(int64_t count, void* any_out, const void* const* any_in, unsigned repeated) {
  using V = Vec<T>;
  T* out = static_cast<T*>(any_out);
  const T* in[] = {static_cast<const T*>(any_in[kInput])...};
  if (count == 1) repeated = kStreams - 1;
  const auto result = [&](int64_t i, int64_t lanes) REEL_LAMBDA {
    return Part::apply((repeated >> kInput & 1 ? V(*in[kInput]) : V::load(in[kInput] + i, lanes))...);
  };
  int64_t i = 0;
  for (; i + V::kWidth <= count; i += V::kWidth) {
    const V value = result(i, V::kWidth);
    (repeated & kStreams) != 0 ? value.stream(out + i) : value.store(out + i);
  }
  if ((repeated & kStreams) != 0) finish_streaming();
  if (i == count) return;
  const V tail = result(i, count - i);
  // The next op can read a plain store at once, but must wait for a masked one.
  if (count == 1) {
    *out = tail.first();
  } else {
    tail.store(out + i, count - i);
  }
}

template <class Part, class T, int... kInput>
void integer_row(int64_t count, void* any_out, const void* const* any_in, unsigned repeated) {
  constexpr int64_t kChunk = 256;
  T copies[Part::arity][kChunk];  // Of repeated inputs, so that the loop below has no branch and vectorises.
  for (int input = 0; input < Part::arity; ++input) {
    if ((repeated >> input & 1) == 0) continue;
    for (int64_t i = 0; i < smaller(count, kChunk); ++i) copies[input][i] = *static_cast<const T*>(any_in[input]);
  }
  for (int64_t start = 0; start < count; start += kChunk) {
    const T* in[] = {(repeated >> kInput & 1 ? copies[kInput] : static_cast<const T*>(any_in[kInput]) + start)...};
    T* out = static_cast<T*>(any_out) + start;
    const int64_t length = smaller(kChunk, count - start);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) out[i] = Part::apply(Scalar<T>(in[kInput][i])...).value;
  }
}

/// The C library moves long rows without first reading the lines that it overwrites.
template <class T>
void copy_row(int64_t count, void* out, const void* const* in, unsigned repeated) {
  constexpr unsigned char kZeros[sizeof(T)] = {};
  const auto bytes = static_cast<std::size_t>(count) * sizeof(T);
  if (count >= 4096 && (repeated & 1) == 0) {
    __builtin_memmove(out, in[0], bytes);
  } else if (count >= 4096 && __builtin_memcmp(in[0], kZeros, sizeof(T)) == 0) {
    __builtin_memset(out, 0, bytes);
  } else {
    float_row<formula::Part<formula::Copy, 0>, T, 0>(count, out, in, repeated);
  }
}

template <class Part, int... kInput>
constexpr void add_part(RowKernels& kernels, std::integer_sequence<int, kInput...> /*inputs*/) {
  RowFunction* by_dtype = kernels.function[Part::kernel];
  by_dtype[static_cast<int>(DType::f32)] = float_row<Part, float, kInput...>;
  by_dtype[static_cast<int>(DType::f64)] = float_row<Part, double, kInput...>;
  if constexpr (Part::takes_integers) {
    by_dtype[static_cast<int>(DType::i32)] = integer_row<Part, int32_t, kInput...>;
    by_dtype[static_cast<int>(DType::i64)] = integer_row<Part, int64_t, kInput...>;
    by_dtype[static_cast<int>(DType::u8)] = integer_row<Part, uint8_t, kInput...>;
  }
  kernels.cost[Part::kernel] = Part::cost;
}

consteval RowKernels all_kernels() {
  RowKernels kernels{};
  formula::for_each_part(formula::All{}, [&]<class Part>(Part) {
    add_part<Part>(kernels, std::make_integer_sequence<int, Part::arity>{});
  });
  kernels.function[formula::kernel_of<formula::Copy>][static_cast<int>(DType::f32)] = copy_row<float>;
  kernels.function[formula::kernel_of<formula::Copy>][static_cast<int>(DType::f64)] = copy_row<double>;
  return kernels;
}

}  // namespace

constinit const RowKernels row_kernels = all_kernels();

}  // namespace reel::detail::cpu::REEL_TIER
