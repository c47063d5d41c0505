// The time loop of an LSTM or a GRU: one product and one kernel for each step.

#include "../../formulas/cells.hpp"
#include "../kernels.hpp"
#include "../thread.hpp"
#include "kernels.hpp"

namespace reel::gpu {
namespace {

using formula::TimeStep;

template <class T>
struct OneLane {
  REEL_INLINE Scalar<T> load(const T* from) const { return *from; }
  REEL_INLINE void store(T* to, Scalar<T> value) const { *to = value.value; }
};

template <class T, bool kBackward>
REEL_KERNEL void apply_gates(const RecurrenceCall call, const TimeStep step, const Divisor width) {
  const Divisor::Result at = width.divide(thread_index());
  if (at.quotient >= step.count) return;
  const formula::CellUnits<T, Scalar<T>, OneLane<T>> unit{
      call, at.quotient, step.start + at.quotient, at.remainder, {}};
  if constexpr (kBackward) {
    unit.backward();
  } else {
    unit.write(call.before, unit.row, unit.read(call.state, unit.sequence)(0));
    unit.forward();
  }
}

template <class T, bool kBackward>
void launch_gates(const RecurrenceCall& call, TimeStep step) {
  launch(apply_gates<T, kBackward>, threads_for(step.count * call.width), call, step, Divisor(call.width));
}

}  // namespace

void recurrence(const RecurrenceCall& call) {
  const int64_t width = call.width, gates = gate_count(call.cell) * width;
  on_float(call.dtype, [&]<class T>(T) {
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

void recurrence_backward(const RecurrenceCall& call) {
  const int64_t width = call.width, gates = gate_count(call.cell) * width;
  on_float(call.dtype, [&]<class T>(T) {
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

}  // namespace reel::gpu
