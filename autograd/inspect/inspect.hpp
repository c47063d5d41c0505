#pragma once

// Seeing the tape. None of it costs anything until it is used.

#include <memory>
#include <optional>
#include <string>

#include "../tensor.hpp"

namespace reel {

struct TapeOptions {
  /// Shows the backward pass as it stood after this many steps. By default, all of it.
  std::optional<int> steps = {};
  /// Lays the drawing out from top to bottom, not from left to right.
  bool vertical = false;
  /// Whether to show the values and gradients that a RecordTape has kept.
  bool values = true;
};

/// The ops that made `x`, one per line in recording order, with their inputs, shapes and names. Under a RecordTape it
/// also has the constant inputs, each value and gradient, and then the latest backward pass, step by step.
std::string tape_table(const Tensor& x, const TapeOptions& options = {});
/// The same as a Graphviz drawing: `dot -Tsvg`.
std::string tape_dot(const Tensor& x, const TapeOptions& options = {});
/// The same as a web page that needs no other file. It steps through both passes, starting at `options.steps`, and
/// shows up to 16 rows and 16 columns of each value, gradient and saved tensor.
std::string tape_html(const Tensor& x, const TapeOptions& options = {});

/// While it lives, this thread keeps every value and gradient on the tape, for the three views above.
/// Its memory grows with each op, so put it around one step of a training loop.
class RecordTape {
 public:
  [[nodiscard]] RecordTape();
  RecordTape(const RecordTape&) = delete;
  RecordTape& operator=(const RecordTape&) = delete;
  ~RecordTape();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// While it lives, an op of this thread throws if its result or a gradient that it gives holds NaN, or an infinity
/// that it was not given.
class DetectAnomaly {
 public:
  [[nodiscard]] DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;
  ~DetectAnomaly();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reel
