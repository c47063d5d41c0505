#pragma once

// The op behind the recurrent layers and their cells: one layer in one direction.

#include "recurrent.hpp"

namespace reel::detail::tape {

struct RecurrenceResult {
  Tensor rows;
  int64_t steps_end, batch;

  /// The hidden state after each row's step.
  Tensor output() const { return rows.slice(0, 0, steps_end); }
  /// Each sequence's last hidden state (0) or cell state (1).
  Tensor state(int64_t which) const {
    return rows.slice(0, steps_end + which * batch, steps_end + (which + 1) * batch);
  }
};

/// Sequences side by side, from the longest to the shortest.
struct Steps {
  int64_t batch;
  /// i64 on the CPU: the first row of each time step, and then the number of rows. No step is empty.
  core::Array starts;
  bool reverse = false;
};

/// `x` has a row for each step of each sequence. `h` and `c`, of shape (batch, width), are zeros if absent.
RecurrenceResult recurrence(backend::Cell cell, const Steps& steps, const Tensor& x, const CellWeights& weights,
                            const Tensor& h, const Tensor& c);

}  // namespace reel::detail::tape
