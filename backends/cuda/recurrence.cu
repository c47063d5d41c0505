// The time loop of an LSTM or a GRU. A wide layer takes one product and one kernel for each step. A narrow one would
// spend its time in those launches, so a block runs all steps of one sequence.

#include "../formulas/cells.hpp"
#include "kernels.hpp"
#include "thread.hpp"

namespace reel::detail::gpu {
namespace {

using formula::TimeStep;

template <class T>
struct OneLane {
  REEL_INLINE Scalar<T> load(const T* from) const { return *from; }
  REEL_INLINE void store(T* to, Scalar<T> value) const { *to = value.value; }
};

template <class T, bool kBackward>
REEL_DEVICE void apply_gates_of(const RecurrenceCall& call, TimeStep step, int64_t sequence, int64_t index) {
  const formula::CellUnits<T, Scalar<T>, OneLane<T>> unit{call, sequence, step.start + sequence, index, {}};
  if constexpr (kBackward) {
    unit.backward();
  } else {
    unit.write(call.before, unit.row, unit.read(call.state, unit.sequence)(0));
    unit.forward();
  }
}

template <class T, bool kBackward>
REEL_KERNEL void apply_gates(const RecurrenceCall call, const TimeStep step, const Divisor width) {
  const Divisor::Result at = width.divide(thread_index());
  if (at.quotient < step.count) apply_gates_of<T, kBackward>(call, step, at.quotient, at.remainder);
}

constexpr int kWidestInOneBlock = 128;

/// The block's product of a row and a (depth, columns) matrix. Few columns leave threads over, which share the depth.
template <class T>
REEL_DEVICE void multiply_row(const T* row, const T* matrix, int depth, int columns, bool accumulate, T* out) {
  __shared__ T factors[4 * kWidestInOneBlock], partial[4 * kWidestInOneBlock];
  const int thread = static_cast<int>(threadIdx.x), slices = columns < kBlock ? kBlock / columns : 1;
  for (int k = thread; k < depth; k += kBlock) factors[k] = row[k];
  __syncthreads();
  for (int i = thread; i < slices * columns; i += kBlock) {
    const T* column = matrix + i % columns;
    T sum = 0;
#pragma unroll 16
    for (int k = i / columns; k < depth; k += slices) sum = std::fma(factors[k], column[k * columns], sum);
    partial[i] = sum;
  }
  __syncthreads();
  for (int j = thread; j < columns; j += kBlock) {
    T sum = accumulate ? out[j] : 0;
    for (int slice = 0; slice < slices; ++slice) sum += partial[slice * columns + j];
    out[j] = sum;
  }
  __syncthreads();
}

/// Here `starts` is in device memory, and forward the weight is transposed.
template <class T, bool kBackward>
REEL_KERNEL void run_sequences(const RecurrenceCall __grid_constant__ call) {
  const int64_t sequence = blockIdx.x;
  const int width = static_cast<int>(call.width), gates = static_cast<int>(gate_count(call.cell)) * width;
  const T* weight = static_cast<const T*>(call.weight);
  T *state = static_cast<T*>(call.state) + sequence * width,
    *recurrent = static_cast<T*>(call.recurrent) + sequence * gates;
  for (int64_t turn = 0; turn < call.steps; ++turn) {
    const TimeStep step = TimeStep::at(call, kBackward ? call.steps - 1 - turn : turn);
    if (sequence >= step.count) continue;
    if (!kBackward) multiply_row(state, weight, width, gates, false, recurrent);
    if (threadIdx.x < call.width) apply_gates_of<T, kBackward>(call, step, sequence, threadIdx.x);
    __syncthreads();
    if (kBackward) multiply_row(recurrent + step.start * gates, weight, gates, width, true, state);
  }
}

/// Each block reads the whole weight at every step, which beyond this takes longer than two launches.
bool runs_in_blocks(const RecurrenceCall& call) {
  const int64_t weight_bytes = gate_count(call.cell) * call.width * call.width * size_of(call.dtype);
  return call.width <= kWidestInOneBlock && weight_bytes <= 256 << 10 && call.batch * weight_bytes <= 32 << 20;
}

template <class T, bool kBackward>
void launch_sequences(RecurrenceCall call) {
  const int64_t gates = gate_count(call.cell) * call.width;
  const DeviceList starts(call.starts, (call.steps + 1) * int64_t{sizeof(int64_t)});
  const Scratch<T> transposed(kBackward ? 0 : gates * call.width);
  call.starts = starts.data<int64_t>();
  if (!kBackward) {
    transpose(call.dtype, call.weight, transposed.data(), 1, gates, call.width);
    call.weight = transposed.data();
  }
  launch(run_sequences<T, kBackward>, {call.batch}, call);
}

template <class T, bool kBackward>
void launch_gates(const RecurrenceCall& call, TimeStep step) {
  launch(apply_gates<T, kBackward>, threads_for(step.count * call.width), call, step, Divisor(call.width));
}

template <class T>
REEL_KERNEL void keep_finite(const T* from, T* to, int64_t count) {
  if (const int64_t i = thread_index(); i < count) to[i] = from[i] - from[i] == 0 ? from[i] : 0;
}

}  // namespace

void recurrence(const RecurrenceCall& call) {
  const int64_t width = call.width, gates = gate_count(call.cell) * width;
  on_float(call.dtype, [&]<class T>(T) {
    if (runs_in_blocks(call)) return launch_sequences<T, false>(call);
    for (int64_t turn = 0; turn < call.steps; ++turn) {
      const TimeStep step = TimeStep::at(call, turn);
      gemm({call.dtype,
            1,
            step.count,
            gates,
            width,
            {call.state, 0, width, 1},
            {call.weight, 0, 1, width},
            call.recurrent,
            0,
            gates});
      launch_gates<T, false>(call, step);
    }
  });
}

void recurrence_backward(const RecurrenceCall& given) {
  const int64_t width = given.width, gates = gate_count(given.cell) * width;
  on_float(given.dtype, [&]<class T>(T) {
    // A gradient of 0 must beat an infinite or NaN weight. Such a weight saturates its gate or makes it NaN, so the
    // gate's gradient is 0 or NaN, and a weight of 0 gives the right product in both cases. That takes one launch in
    // all, where Gemm::zero_absorbs would take one per step.
    const Scratch<T> weight(gates * width);
    launch(keep_finite<T>, threads_for(gates * width), static_cast<const T*>(given.weight), weight.data(),
           gates * width);
    RecurrenceCall call = given;
    call.weight = weight.data();
    if (runs_in_blocks(call)) return launch_sequences<T, true>(call);
    for (int64_t turn = call.steps - 1; turn >= 0; --turn) {
      const TimeStep step = TimeStep::at(call, turn);
      launch_gates<T, true>(call, step);
      const T* rows = static_cast<const T*>(call.recurrent) + step.start * gates;
      gemm({call.dtype,
            1,
            step.count,
            width,
            gates,
            {rows, 0, gates, 1},
            {call.weight, 0, width, 1},
            call.state,
            0,
            width,
            1,
            1});
    }
  });
}

}  // namespace reel::detail::gpu
