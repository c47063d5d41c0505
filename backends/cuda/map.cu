// Elementwise ops. Each formula has a kernel of its own for floats that can move 16 bytes at a time. One more kernel
// per dtype takes any formula, strides and conversions.

#include <cstring>
#include <utility>

#include "../formulas.hpp"
#include "kernels.hpp"
#include "thread.hpp"

namespace reel::gpu {
namespace {

template <class T>
struct Operand {
  void* data;
  T constant;
  DType dtype;
  int64_t strides[kMaxRank];
};

/// A thread's piece is one pack or one element of the last axis.
template <class T>
struct Work {
  int64_t pieces;
  int kernel, last_axis;
  Divisor sizes[kMaxRank];  ///< In pieces.
  Operand<T> out, in[kMaxMapInputs];
};

template <int kInputs>
struct Offsets {
  int64_t out = 0, in[kInputs] = {};

  template <class T>
  REEL_DEVICE Offsets(const Work<T>& work, int64_t piece, int piece_size) {
#pragma unroll 1
    for (int axis = work.last_axis; axis >= 0; --axis, piece_size = 1) {
      const Divisor::Result split = axis > 0 ? work.sizes[axis].divide(piece) : Divisor::Result{0, piece};
      const int64_t place = split.remainder * piece_size;
      piece = split.quotient;
      out += place * work.out.strides[axis];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) in[i] += place * work.in[i].strides[axis];
    }
  }
};

template <class T>
REEL_DEVICE Pack<T> load_pack(const Operand<T>& operand, int last_axis, int64_t offset) {
  const T* data = static_cast<const T*>(operand.data);
  if (operand.strides[last_axis] != 0) return Pack<T>::load(data + offset);
  const T value = data ? data[offset] : operand.constant;
  Pack<T> repeated;
#pragma unroll
  for (T& element : repeated.at) element = value;
  return repeated;
}

template <class Part, class T, int... kInput>
REEL_KERNEL void map_packs(const Work<T> __grid_constant__ work) {
  const int64_t piece = thread_index();
  if (piece >= work.pieces) return;
  const Offsets<Part::arity> offsets(work, piece, kPackSize<T>);
  const Pack<T> in[] = {load_pack(work.in[kInput], work.last_axis, offsets.in[kInput])...};
  Pack<T> out;
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) out.at[i] = Part::apply(Scalar<T>(in[kInput].at[i])...).value;
  out.store(static_cast<T*>(work.out.data) + offsets.out);
}

template <class Part, class T, int... kInput>
REEL_DEVICE T apply(const T* in, std::integer_sequence<int, kInput...> /*inputs*/) {
  return Part::apply(Scalar<T>(in[kInput])...).value;
}

template <class Part, class T>
REEL_DEVICE bool apply_if(int kernel, const T* in, T& result) {
  if constexpr (Part::exists && (std::is_floating_point_v<T> || Part::takes_integers)) {
    if (kernel != Part::kernel) return false;
    result = apply<Part>(in, std::make_integer_sequence<int, Part::arity>{});
    return true;
  } else {
    return false;
  }
}

template <class Formula, class T, int... kPart>
REEL_DEVICE bool apply_part(int kernel, const T* in, T& result, std::integer_sequence<int, kPart...> /*parts*/) {
  return (apply_if<formula::Part<Formula, kPart>>(kernel, in, result) || ...);
}

/// The compiler turns the chain of tests into a binary search, which all threads take alike.
template <class T, class... Formulas>
REEL_DEVICE T apply_any(int kernel, const T* in, formula::List<Formulas...> /*list*/) {
  T result{};
  (void)(apply_part<Formulas>(kernel, in, result, std::make_integer_sequence<int, formula::kPartsPerFormula>{}) || ...);
  return result;
}

template <class T>
REEL_DEVICE void store_as(void* data, DType dtype, int64_t offset, T value) {
  switch (dtype) {
    case DType::f32: static_cast<float*>(data)[offset] = convert<float>(value); break;
    case DType::f64: static_cast<double*>(data)[offset] = convert<double>(value); break;
    case DType::i32: static_cast<int32_t*>(data)[offset] = convert<int32_t>(value); break;
    case DType::i64: static_cast<int64_t*>(data)[offset] = convert<int64_t>(value); break;
    case DType::u8: static_cast<uint8_t*>(data)[offset] = convert<uint8_t>(value); break;
    case DType::boolean: static_cast<bool*>(data)[offset] = convert<bool>(value); break;
  }
}

template <class T>
REEL_KERNEL void map_elements(const Work<T> __grid_constant__ work) {
  const int64_t piece = thread_index();
  if (piece >= work.pieces) return;
  const Offsets<kMaxMapInputs> offsets(work, piece, 1);
  T in[kMaxMapInputs];
#pragma unroll
  for (int i = 0; i < kMaxMapInputs; ++i) {
    const Operand<T>& operand = work.in[i];
    in[i] = operand.data ? load_as<T>(operand.data, operand.dtype, offsets.in[i]) : operand.constant;
  }
  store_as(work.out.data, work.out.dtype, offsets.out, apply_any(work.kernel, in, formula::All{}));
}

template <class T>
struct PackKernels {
  decltype(&map_elements<T>) of[formula::kKernelCount] = {};

  template <class Part, int... kInput>
  void add(std::integer_sequence<int, kInput...> /*inputs*/) {
    of[Part::kernel] = map_packs<Part, T, kInput...>;
  }
  PackKernels() {
    formula::for_each_part(
        formula::All{}, [this]<class Part>(Part) { this->add<Part>(std::make_integer_sequence<int, Part::arity>{}); });
  }
};

/// Whether each pack of the operand is one aligned access, or one element repeated.
bool moves_in_packs(const MapCall& call, const MapOperand& operand) {
  const int last = call.rank - 1;
  if (operand.dtype != call.dtype || operand.strides[last] > 1) return false;
  bool fits = aligned(operand.data);
  for (int axis = 0; axis < last; ++axis) fits = fits && operand.strides[axis] * size_of(call.dtype) % 16 == 0;
  return fits || operand.strides[last] == 0;
}

bool moves_in_packs(const MapCall& call) {
  bool fits = call.out.strides[call.rank - 1] == 1 && moves_in_packs(call, call.out);
  for (int i = 0; i < call.inputs; ++i) fits = fits && moves_in_packs(call, call.in[i]);
  return fits;
}

/// The part of the call from `begin` to `end` on its last axis.
template <class T>
Work<T> describe(const MapCall& call, int64_t begin, int64_t end, int piece_size) {
  Work<T> work{};
  work.kernel = call.kernel;
  work.last_axis = call.rank - 1;
  work.pieces = 1;
  for (int axis = 0; axis < call.rank; ++axis) {
    const int64_t size = axis == work.last_axis ? (end - begin) / piece_size : call.shape[axis];
    if (axis > 0) work.sizes[axis] = Divisor(size);
    work.pieces *= size;
  }
  const auto copy = [&](Operand<T>& to, const MapOperand& from) {
    to.dtype = from.dtype;
    if (!from.data) return void(std::memcpy(&to.constant, from.constant, sizeof(T)));
    to.data = static_cast<char*>(from.data) + begin * from.strides[work.last_axis] * size_of(from.dtype);
    for (int axis = 0; axis < call.rank; ++axis) to.strides[axis] = from.strides[axis];
  };
  copy(work.out, call.out);
  for (int i = 0; i < call.inputs; ++i) copy(work.in[i], call.in[i]);
  return work;
}

template <class T>
void map_as(const MapCall& call) {
  const int64_t columns = call.shape[call.rank - 1];
  int64_t packed = 0;
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kWorthTwoLaunches = 1 << 16;
    const int64_t tail = columns % kPackSize<T>;
    if ((tail == 0 || columns >= kWorthTwoLaunches) && moves_in_packs(call)) {
      static const PackKernels<T> kernels;
      packed = columns - tail;
      const Work<T> work = describe<T>(call, 0, packed, kPackSize<T>);
      launch(kernels.of[call.kernel], threads_for(work.pieces), work);
    }
  }
  if (packed == columns) return;
  const Work<T> work = describe<T>(call, packed, columns, 1);
  launch(map_elements<T>, threads_for(work.pieces), work);
}

}  // namespace

void map(const MapCall& call) {
  on_number(call.dtype, [&]<class T>(T) { map_as<T>(call); });
}

}  // namespace reel::gpu
