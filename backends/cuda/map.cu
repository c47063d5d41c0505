// Elementwise ops. A thread takes a few neighbouring elements of the result, and moves them in one access where an
// operand's layout allows it. Each formula has a kernel per dtype, which also reads and writes masks. Other conversions
// are copies, before or after it.

#include <cstring>
#include <optional>
#include <utility>

#include "../formulas.hpp"
#include "kernels.hpp"
#include "thread.hpp"

namespace reel::detail::gpu {
namespace {

template <class T>
inline constexpr int kPerThread = sizeof(T) == 8 ? 2 : 4;
template <class T>
using Elements = Pack<T, kPerThread<T>>;

struct Extents {
  int64_t count, columns;
  int last_axis;
  Divisor sizes[kMaxRank];
};

template <class T>
struct Operand {
  void* data;
  T constant;
  bool bytes;  ///< Whether it stores bytes in place of T.
  bool flat;   ///< Whether it is aligned, and laid out like a dense result.
  int64_t strides[kMaxRank];
};

template <class T>
struct Work {
  Extents extents;
  Operand<T> out, in[kMaxMapInputs];
};

/// Where element `index` lies, counting through the axes up to `last_axis`.
REEL_DEVICE int64_t offset_of(const Extents& extents, const int64_t* strides, int64_t index, int last_axis) {
  int64_t offset = 0;
#pragma unroll 1
  for (int axis = last_axis; axis > 0; --axis) {
    const Divisor::Result split = extents.sizes[axis].divide(index);
    offset += split.remainder * strides[axis];
    index = split.quotient;
  }
  return last_axis < 0 ? 0 : offset + index * strides[0];
}

/// Where a thread's elements lie. Those past the end repeat the last one, which they then also compute and store.
template <int kCount>
struct Offsets {
  int64_t at[kCount];
  bool adjacent;
};

/// Not inlined, since hundreds of kernels call it several times.
template <int kCount>
__device__ __attribute__((noinline)) Offsets<kCount> locate(const Extents& extents, const int64_t* strides,
                                                            int64_t first) {
  const int last = extents.last_axis;
  const Divisor::Result split = extents.sizes[last].divide(first);
  const int64_t step = strides[last],
                start = offset_of(extents, strides, split.quotient, last - 1) + split.remainder * step;
  Offsets<kCount> offsets{{start}, step == 1 && split.remainder + kCount <= extents.columns};
#pragma unroll
  for (int i = 1; i < kCount; ++i) {
    offsets.at[i] = split.remainder + i < extents.columns
                        ? start + i * step
                        : offset_of(extents, strides, smaller(first + i, extents.count - 1), last);
  }
  return offsets;
}

/// A thread's part of one operand.
template <class T>
class Access {
  static constexpr int kCount = kPerThread<T>;

 public:
  REEL_DEVICE Access(const Extents& extents, const Operand<T>& operand, int64_t first) : data_(operand.data) {
    if (operand.flat && first + kCount <= extents.count) {
      offsets_ = {{first}, true};
    } else if (extents.last_axis == 1 && extents.columns % kCount == 0 && first <= INT32_MAX &&
               extents.columns <= INT32_MAX) {
      // A row or a column that is broadcast over a matrix.
      const auto place = extents.sizes[1].divide(static_cast<int>(first));
      const int64_t step = operand.strides[1];
      REEL_EACH_OF (i, kCount) offsets_.at[i] = place.quotient * operand.strides[0] + (place.remainder + i) * step;
      offsets_.adjacent = step == 1;
    } else {
      offsets_ = locate<kCount>(extents, operand.strides, first);
    }
  }

  template <class Stored>
  REEL_DEVICE Elements<T> load() const {
    const auto* data = static_cast<const Stored*>(data_);
    Pack<Stored, kCount> stored;
    if (is_pack(data)) {
      stored = Pack<Stored, kCount>::load(data + offsets_.at[0]);
    } else {
      REEL_EACH_OF (i, kCount) stored.at[i] = data[offsets_.at[i]];
    }
    Elements<T> values;
    REEL_EACH_OF (i, kCount) values.at[i] = static_cast<T>(stored.at[i]);
    return values;
  }

  template <class Stored>
  REEL_DEVICE void store(const Elements<T>& values) const {
    auto* data = static_cast<Stored*>(data_);
    Pack<Stored, kCount> stored;
    REEL_EACH_OF (i, kCount) stored.at[i] = convert<Stored>(values.at[i]);
    if (is_pack(data)) return stored.store(data + offsets_.at[0]);
    REEL_EACH_OF (i, kCount) data[offsets_.at[i]] = stored.at[i];
  }

 private:
  template <class Stored>
  REEL_DEVICE bool is_pack(const Stored* data) const {
    return offsets_.adjacent && reinterpret_cast<uintptr_t>(data + offsets_.at[0]) % sizeof(Pack<Stored, kCount>) == 0;
  }

  void* data_;
  Offsets<kCount> offsets_;
};

template <class Part, class T, class Out, int... kInput>
REEL_KERNEL void map_packs(const Work<T> __grid_constant__ work) {
  const int64_t first = thread_index() * kPerThread<T>;
  if (first >= work.extents.count) return;
  const auto load = [&](const Operand<T>& operand) {
    Elements<T> repeated;
    REEL_EACH_OF (i, kPerThread<T>) repeated.at[i] = operand.constant;
    if (!operand.data) return repeated;
    const Access<T> access(work.extents, operand, first);
    return operand.bytes ? access.template load<uint8_t>() : access.template load<T>();
  };
  const Elements<T> in[] = {load(work.in[kInput])...};
  Elements<T> out;
  REEL_EACH_OF (i, kPerThread<T>) out.at[i] = Part::apply(Scalar<T>(in[kInput].at[i])...).value;
  Access<T>(work.extents, work.out, first).template store<Out>(out);
}

constexpr int kTileSide = 32;

/// Copies one square tile of the last two axes through shared memory, so that both its reads and its writes coalesce.
template <class T>
REEL_KERNEL void transpose_tiles(const Work<T> __grid_constant__ work, const int64_t rows, const Divisor across,
                                 const Divisor down) {
  __shared__ T tile[kTileSide][kTileSide + 1];
  const int last = work.extents.last_axis, lane = static_cast<int>(threadIdx.x) % kTileSide;
  const Divisor::Result column_of_tiles = across.divide(int64_t{blockIdx.x}),
                        row_of_tiles = down.divide(column_of_tiles.quotient);
  const int64_t top = row_of_tiles.remainder * kTileSide, left = column_of_tiles.remainder * kTileSide;
  const auto corner = [&](const Operand<T>& operand) {
    const int64_t matrix = offset_of(work.extents, operand.strides, row_of_tiles.quotient, last - 2);
    return static_cast<T*>(operand.data) + matrix + top * operand.strides[last - 1] + left * operand.strides[last];
  };
  const T* from = corner(work.in[0]);
  T* to = corner(work.out);
  const int64_t height = rows - top, width = work.extents.columns - left;
#pragma unroll
  for (int turn = 0; turn < kTileSide; turn += kBlock / kTileSide) {
    const int column = turn + static_cast<int>(threadIdx.x) / kTileSide;
    if (lane < height && column < width) tile[column][lane] = from[column * work.in[0].strides[last] + lane];
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < kTileSide; turn += kBlock / kTileSide) {
    const int row = turn + static_cast<int>(threadIdx.x) / kTileSide;
    if (row < height && lane < width) to[row * work.out.strides[last - 1] + lane] = tile[lane][row];
  }
}

using CopyPart = formula::Part<formula::Copy, 0>;
constexpr int kCopy = CopyPart::kernel;

template <class T>
struct Kernels {
  using Kernel = decltype(&map_packs<CopyPart, T, T, 0>);
  Kernel of[formula::kKernelCount] = {};
  bool compares[formula::kKernelCount] = {};
  /// By the dtype of the result.
  Kernel copy_to[6] = {map_packs<CopyPart, T, float, 0>,   map_packs<CopyPart, T, double, 0>,
                       map_packs<CopyPart, T, int32_t, 0>, map_packs<CopyPart, T, int64_t, 0>,
                       map_packs<CopyPart, T, uint8_t, 0>, map_packs<CopyPart, T, bool, 0>};

  template <class Part, int... kInput>
  void add(std::integer_sequence<int, kInput...> /*inputs*/) {
    if constexpr (std::is_floating_point_v<T> || Part::takes_integers) {
      of[Part::kernel] = map_packs<Part, T, std::conditional_t<Part::compares, uint8_t, T>, kInput...>;
      compares[Part::kernel] = Part::compares;
    }
  }
  Kernels() {
    formula::for_each_part(
        formula::All{}, [this]<class Part>(Part) { this->add<Part>(std::make_integer_sequence<int, Part::arity>{}); });
  }
};

template <class T>
Work<T> describe(const MapCall& call) {
  Work<T> work{};
  work.extents = {1, call.shape[call.rank - 1], call.rank - 1, {}};
  for (int axis = 0; axis < call.rank; ++axis) {
    work.extents.sizes[axis] = Divisor(call.shape[axis]);
    work.extents.count *= call.shape[axis];
  }
  const auto copy = [&](Operand<T>& to, const MapOperand& from) {
    if (!from.data) return void(std::memcpy(&to.constant, from.constant, sizeof(T)));
    to = {from.data, {}, size_of(from.dtype) == 1, reinterpret_cast<uintptr_t>(from.data) % 32 == 0, {}};
    for (int64_t axis = call.rank - 1, dense = 1; axis >= 0; dense *= call.shape[axis--]) {
      to.strides[axis] = from.strides[axis];
      to.flat = to.flat && from.strides[axis] == dense;
    }
  };
  copy(work.out, call.out);
  for (int i = 0; i < call.inputs; ++i) copy(work.in[i], call.in[i]);
  return work;
}

bool is_transposing_copy(const MapCall& call) {
  const int last = call.rank - 1;
  const MapOperand& in = call.in[0];
  return call.kernel == kCopy && last > 0 && in.data && in.dtype == call.dtype && call.out.dtype == call.dtype &&
         call.out.strides[last] == 1 && in.strides[last - 1] == 1 && in.strides[last] > 1 &&
         smaller(call.shape[last - 1], call.shape[last]) >= kTileSide / 4;
}

/// A dense array of `dtype` in the shape of a call.
class Converted {
 public:
  Converted(const MapCall& call, DType dtype) : call_(call), operand_{nullptr, dtype, {}, {}} {
    int64_t count = 1;
    for (int axis = call.rank - 1; axis >= 0; count *= call.shape[axis--]) operand_.strides[axis] = count;
    operand_.data = memory_.emplace(count * size_of(dtype)).data();
  }
  const MapOperand& operand() const { return operand_; }
  void read(const MapOperand& from) const { copy(operand_, from); }
  void write(const MapOperand& to) const { copy(to, operand_); }

 private:
  void copy(const MapOperand& to, const MapOperand& from) const {
    MapCall call{kCopy, from.dtype, 1, call_.rank, {}, to, {from}};
    for (int axis = 0; axis < call.rank; ++axis) call.shape[axis] = call_.shape[axis];
    map(call);
  }

  const MapCall& call_;
  MapOperand operand_;
  std::optional<Scratch<char>> memory_;
};

template <class T>
void map_as(const MapCall& call) {
  static const Kernels<T> kernels;
  for (int i = 0; i < call.inputs; ++i) {
    if (!call.in[i].data || call.in[i].dtype == call.dtype || call.in[i].dtype == DType::u8) continue;
    const Converted input(call, call.dtype);
    input.read(call.in[i]);
    MapCall plain = call;
    plain.in[i] = input.operand();
    return map_as<T>(plain);
  }
  const bool compares = kernels.compares[call.kernel];
  if (call.kernel != kCopy && (compares ? size_of(call.out.dtype) > 1 : call.out.dtype != call.dtype)) {
    const Converted result(call, compares ? DType::u8 : call.dtype);
    MapCall plain = call;
    plain.out = result.operand();
    map_as<T>(plain);
    return result.write(call.out);
  }
  const Work<T> work = describe<T>(call);
  const int64_t count = work.extents.count, columns = work.extents.columns;
  if (is_transposing_copy(call)) {
    const int64_t rows = call.shape[call.rank - 2], across = ceil_div(columns, kTileSide),
                  down = ceil_div(rows, kTileSide);
    return launch(transpose_tiles<T>, {count / (rows * columns) * down * across}, work, rows, Divisor(across),
                  Divisor(down));
  }
  launch(call.kernel == kCopy ? kernels.copy_to[static_cast<int>(call.out.dtype)] : kernels.of[call.kernel],
         threads_for(ceil_div(count, kPerThread<T>)), work);
}

/// Copies to a dense array of the given shape.
void copy(const MapOperand& from, void* to, int64_t batches, int64_t rows, int64_t columns) {
  map({kCopy, from.dtype, 1, 3, {batches, rows, columns}, {to, from.dtype, {}, {rows * columns, columns, 1}}, {from}});
}

}  // namespace

void map(const MapCall& call) {
  on_number(call.dtype, [&]<class T>(T) { map_as<T>(call); });
}

void transpose(DType dtype, const void* from, void* to, int64_t batches, int64_t rows, int64_t columns) {
  copy({const_cast<void*>(from), dtype, {}, {rows * columns, 1, columns}}, to, batches, columns, rows);
}

void repeat_row(DType dtype, const void* row, void* to, int64_t rows, int64_t columns) {
  copy({const_cast<void*>(row), dtype, {}, {0, 0, 1}}, to, 1, rows, columns);
}

}  // namespace reel::detail::gpu
