// Cuts an elementwise call into tiles. An operand that is strided, or of another dtype, passes through a dense buffer,
// so each formula needs only one loop.

#include <new>

#include "map_rows.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

constexpr int64_t kTileElements = 1024;
constexpr int64_t kSmallestTile = 20;  // Below it, setting a tile up costs more than a walk with longer strides.
constexpr int64_t kLongRun = 4096;     // From here on, a plain copy or fill is quickest in the C library.
constexpr int kCopy = formula::kernel_of<formula::Copy>;

struct Tile {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
  Tile transposed() const { return {data, dtype, column_stride, row_stride}; }
  /// Whether each row goes on where the one before it ended.
  bool is_one_row(int64_t columns) const { return row_stride == column_stride * columns; }
};

template <class To, class From>
void convert_tile(const Tile& to, const Tile& from, int64_t rows, int64_t columns) {
  // The compiler vectorises loops over bytes, but not over bools.
  using Stored = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;
  const int64_t out_stride = to.column_stride, in_stride = from.column_stride;
  for (int64_t r = 0; r < rows; ++r) {
    Stored* out = static_cast<Stored*>(to.data) + r * to.row_stride;
    const From* in = static_cast<const From*>(from.data) + r * from.row_stride;
    if (out_stride == 1 && in_stride == 1 && columns >= 8) {  // NOLINT(bugprone-branch-clone): it misreads omp loops.
#pragma omp simd
      for (int64_t c = 0; c < columns; ++c) out[c] = convert<To>(in[c]);
    } else if (out_stride == 1 && in_stride == 0 && columns >= 8) {
      const Stored value = convert<To>(*in);
#pragma omp simd
      for (int64_t c = 0; c < columns; ++c) out[c] = value;
    } else if (out_stride == 1 && columns >= 8 && std::is_same_v<To, From>) {
      // Loading elements one by one fills the processor's queue before many cache lines are on their way.
      constexpr int64_t kLine = 64 / sizeof(From), kChunk = 4 * kLine, kAhead = 64 * kLine;
      int64_t start = 0;
      for (; start + kChunk <= columns && in_stride <= kLine; start += kChunk) {
        for (int64_t i = 0; i < kChunk * in_stride; i += kLine) prefetch(in, start * in_stride + kAhead + i);
#pragma omp simd
        for (int64_t c = start; c < start + kChunk; ++c) out[c] = convert<To>(in[c * in_stride]);
      }
#pragma omp simd
      for (int64_t c = start; c < columns; ++c) out[c] = convert<To>(in[c * in_stride]);
    } else {
#pragma GCC unroll 4
      for (int64_t c = 0; c < columns; ++c) out[c * out_stride] = convert<To>(in[c * in_stride]);
    }
  }
}

/// Copies into dense rows by whole vectors, if the source allows it. T is any float of the elements' size.
template <class T>
bool move_tile(const Tile& to, const Tile& from, int64_t rows, int64_t columns) {
  using V = Vec<T>;
  const T* const in = static_cast<const T*>(from.data);
  T* const out = static_cast<T*>(to.data);
  const int64_t in_row = from.row_stride, in_step = from.column_stride, out_row = to.row_stride;
  if (in_step > 1 && in_row == 1 && smaller(rows, columns) > 2) {
    transpose(in, in_step, columns, rows, out, out_row);
    return true;
  }
#ifdef __AVX2__
  // Interleaved data, such as colour channels, in which each vector holds at least two of the wanted elements.
  if (in_step > 1 && in_step <= V::kWidth / 2 && columns > V::kWidth) {
    for (int64_t r = 0; r < rows; ++r) {
      const T* const row = in + r * in_row;
      const auto move = [&](int64_t c) REEL_LAMBDA {
        V::load_strided(row + c * in_step, static_cast<int>(in_step)).store(out + r * out_row + c);
      };
      // The memory may end with the last element, so no vector may include that.
      const int64_t last = columns - 1;
      for (int64_t c = 0; c + V::kWidth < last; c += V::kWidth) move(c);
      move(last - V::kWidth);
      __builtin_memcpy(out + r * out_row + last, row + last * in_step, sizeof(T));
    }
    return true;
  }
#endif
  if (in_step > 1) return false;
  if (columns < V::kShortestRun) return false;
  for (int64_t r = 0; r < rows; ++r) {
    const V repeated = V::repeat(in + r * in_row);
    const auto move = [&](int64_t c, int64_t lanes) REEL_LAMBDA {
      (in_step == 0 ? repeated : V::load(in + r * in_row + c, lanes)).store(out + r * out_row + c, lanes);
    };
    for (int64_t c = 0; c + V::kWidth < columns; c += V::kWidth) move(c, V::kWidth);
    // The last vector overlaps the one before it, since a masked one can stall the processor.
    columns >= V::kWidth ? move(columns - V::kWidth, V::kWidth) : move(0, columns);
  }
  return true;
}

void convert_tile(const Tile& to, const Tile& from, int64_t rows, int64_t columns) {
  if (to.is_one_row(columns) && from.is_one_row(columns)) {
    columns *= rows;
    rows = 1;
  }
  if (to.dtype == from.dtype && columns >= kLongRun && rows == 1 && to.column_stride == 1 && from.column_stride <= 1) {
    return row_kernels.function[kCopy][static_cast<int>(to.dtype)](columns, to.data, &from.data,
                                                                   from.column_stride == 0 ? 1 : 0);
  }
  if (to.dtype == from.dtype && size_of(to.dtype) > 1 && to.column_stride == 1 &&
      (size_of(to.dtype) == 4 ? move_tile<float> : move_tile<double>)(to, from, rows, columns)) {
    return;
  }
  if (columns < 8 && rows > columns) {  // The longer side makes the inner loop.
    return convert_tile(to.transposed(), from.transposed(), columns, rows);
  }
  with_type(to.dtype, [&]<class To>(To) {
    with_type(from.dtype, [&]<class From>(From) {
      convert_tile<To, std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>>(to, from, rows, columns);
    });
  });
}

REEL_INLINE void* data_of(const MapOperand& operand) {
  return operand.data ? operand.data : const_cast<unsigned char*>(operand.constant);
}

/// The last two axes are cut into tiles, and the tiles of all matrices are numbered in one sequence.
class Tiling {
 public:
  explicit Tiling(const MapCall& call)
      : call_(call), last_(call.rank - 1), rows_(last_ > 0 ? call.shape[last_ - 1] : 1), columns_(call.shape[last_]) {
    bool transposes = false;
    for (int i = 0; i < call.inputs && last_ > 0; ++i) {
      transposes = transposes || (call.in[i].strides[last_] > 1 && call.in[i].strides[last_ - 1] == 1);
    }
    // A squarish tile uses every cache line that a transposed input loads.
    // A copy needs no buffer, so its tiles may be longer.
    const int64_t longest = call.kernel == kCopy ? 4 * kLongRun : kTileElements;
    tile_columns_ = smaller(columns_, transposes ? kTileElements / smaller(rows_, 16) : longest);
    tile_rows_ = tile_columns_ >= kTileElements / 4 && !transposes ? 1 : kTileElements / tile_columns_;
    across_ = ceil_div(columns_, tile_columns_);
    down_ = ceil_div(rows_, tile_rows_);
    for (int axis = 0; axis < last_ - 1; ++axis) matrices_ *= call.shape[axis];
  }

  int64_t tiles() const { return matrices_ * down_ * across_; }
  int64_t elements() const { return matrices_ * rows_ * columns_; }

  void run(int64_t begin, int64_t end) const {
    static_assert(sizeof(Buffers) <= kWorkspaceBytes);
    Buffers& buffers = *new (workspace<Buffers>()) Buffers;
    // Tiles go in the result's order of memory, so that threads do not write to the same cache lines.
    const bool is_exchanged = last_ >= 2 && call_.out.strides[last_ - 1] > call_.out.strides[last_ - 2];
    const auto axis_at = [&](int place) REEL_LAMBDA {
      return is_exchanged && place < last_ && place >= last_ - 2 ? 2 * last_ - 3 - place : place;
    };
    int64_t index[kMaxRank];
    for (int64_t place = last_, rest = begin; place >= 0; --place) {
      const int axis = axis_at(static_cast<int>(place));
      const int64_t count = ceil_div(call_.shape[axis], step(axis));
      index[axis] = rest % count * step(axis);
      rest /= count;
    }
    for (int64_t number = begin; number < end; ++number) {
      run_tile(index, buffers);
      for (int place = last_; place >= 0; --place) {
        const int axis = axis_at(place);
        index[axis] += step(axis);
        if (index[axis] < call_.shape[axis]) break;
        index[axis] = 0;
      }
    }
  }

 private:
  struct Buffers {
    alignas(64) unsigned char in[kMaxMapInputs][kTileElements * 8];
    alignas(64) unsigned char out[kTileElements * 8];
    const void* holds[kMaxMapInputs] = {};  ///< The full tile that each buffer was filled from; broadcasts repeat it.
  };

  int64_t step(int64_t axis) const { return axis == last_ ? tile_columns_ : (axis == last_ - 1 ? tile_rows_ : 1); }

  Tile tile_of(const MapOperand& operand, const int64_t* index) const {
    int64_t offset = 0;
    for (int axis = 0; axis <= last_; ++axis) offset += index[axis] * operand.strides[axis];
    return {static_cast<char*>(data_of(operand)) + offset * size_of(operand.dtype), operand.dtype,
            last_ > 0 ? operand.strides[last_ - 1] : 0, operand.strides[last_]};
  }

  void run_tile(const int64_t* index, Buffers& buffers) const {
    const int64_t rows = last_ > 0 ? smaller(tile_rows_, rows_ - index[last_ - 1]) : 1;
    const int64_t columns = smaller(tile_columns_, columns_ - index[last_]);
    const Tile out = tile_of(call_.out, index);
    if (call_.kernel == kCopy) return convert_tile(out, tile_of(call_.in[0], index), rows, columns);

    const auto steps_by = [&](const Tile& tile, int64_t step) {
      return tile.dtype == call_.dtype && tile.column_stride == step &&
             (rows == 1 || tile.row_stride == step * columns);
    };
    const bool full = rows == tile_rows_ && columns == tile_columns_;
    const void* in[kMaxMapInputs];
    unsigned repeated = 0;
    for (int i = 0; i < call_.inputs; ++i) {
      const Tile tile = tile_of(call_.in[i], index);
      if (steps_by(tile, 0)) repeated |= 1U << i;
      const bool direct = steps_by(tile, 0) || steps_by(tile, 1);
      in[i] = direct ? tile.data : buffers.in[i];
      if (direct || (full && buffers.holds[i] == tile.data)) continue;
      convert_tile({buffers.in[i], call_.dtype, columns, 1}, tile, rows, columns);
      buffers.holds[i] = full ? tile.data : nullptr;
    }
    const bool direct = steps_by(out, 1);
    const RowFunction row = row_kernels.function[call_.kernel][static_cast<int>(call_.dtype)];
    row(rows * columns, direct ? out.data : buffers.out, in, repeated);
    if (!direct) convert_tile(out, {buffers.out, call_.dtype, columns, 1}, rows, columns);
  }

  const MapCall& call_;
  int last_;
  int64_t rows_, columns_, tile_rows_, tile_columns_, down_, across_, matrices_ = 1;
};

/// The same work, with the two axes before the last one exchanged.
MapCall with_rows_from_next_axis(MapCall call) {
  const auto exchange = [&](int64_t* values) {
    const int64_t outer = values[call.rank - 3];
    values[call.rank - 3] = values[call.rank - 2], values[call.rank - 2] = outer;
  };
  exchange(call.shape), exchange(call.out.strides);
  for (int i = 0; i < call.inputs; ++i) exchange(call.in[i].strides);
  return call;
}

[[gnu::noinline]] Status run_tiled(const MapCall& call) {
  const int64_t* end = call.shape + call.rank;
  if (call.rank > 2 && end[-1] * end[-2] < kSmallestTile && end[-3] > end[-2]) {
    return run_tiled(with_rows_from_next_axis(call));
  }
  if (!has_workspace()) return Status::out_of_memory;
  const Tiling tiling(call);
  // Long runs of adjacent floats go so fast that they need as many elements as a dense call to deserve a thread.
  bool has_runs = size_of(call.dtype) <= 4 && end[-1] >= 64 && call.out.strides[call.rank - 1] == 1;
  for (int i = 0; i < call.inputs; ++i) has_runs = has_runs && call.in[i].strides[call.rank - 1] <= 1;
  const int parts = parts_for(tiling.elements() * ((has_runs ? 0 : 1) + row_kernels.cost[call.kernel]), tiling.tiles());
  parallel_for(tiling.tiles(), parts, [&](int64_t begin, int64_t end, int /*part*/) { tiling.run(begin, end); });
  return Status::ok;
}

[[gnu::noinline]] Status run_dense_in_parts(const MapCall& call, unsigned repeated) {
  constexpr int64_t kGrain = 64;  // So that threads share no cache line.
  const int64_t count = call.shape[0], size = size_of(call.dtype);
  const int parts = parts_for(count * row_kernels.cost[call.kernel]);
  bool streams = count * size >= kStreamedBytes && reinterpret_cast<uintptr_t>(call.out.data) % 64 == 0;
  for (int i = 0; i < call.inputs; ++i) streams = streams && call.in[i].data != call.out.data;
  parallel_for(ceil_div(count, kGrain), parts, [&](int64_t begin, int64_t end, int /*part*/) {
    const int64_t start = begin * kGrain;
    const void* in[kMaxMapInputs];
    for (int i = 0; i < call.inputs; ++i) {
      in[i] = static_cast<const char*>(data_of(call.in[i])) + (repeated >> i & 1 ? 0 : start * size);
    }
    row_kernels.function[call.kernel][static_cast<int>(call.dtype)](smaller(end * kGrain, count) - start,
                                                                    static_cast<char*>(call.out.data) + start * size,
                                                                    in, repeated | (streams ? kStreams : 0));
  });
  return Status::ok;
}

}  // namespace

Status map(const MapCall& call) {
  if (call.rank != 1 || call.out.dtype != call.dtype || call.out.strides[0] != 1) return run_tiled(call);
  const void* in[kMaxMapInputs];
  unsigned repeated = 0;
  for (int i = 0; i < call.inputs; ++i) {
    if (call.in[i].dtype != call.dtype || call.in[i].strides[0] > 1) return run_tiled(call);
    repeated |= static_cast<unsigned>(call.in[i].strides[0] == 0) << i;
    in[i] = data_of(call.in[i]);
  }
  if (call.shape[0] * row_kernels.cost[call.kernel] >= 2 * kWorkPerThread) return run_dense_in_parts(call, repeated);
  row_kernels.function[call.kernel][static_cast<int>(call.dtype)](call.shape[0], call.out.data, in, repeated);
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
