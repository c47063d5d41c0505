#pragma once

// The op table. Each row becomes a test case, "op: <name>", which checks values against the row's reference, first and
// second derivatives, both float dtypes, strided inputs, several sizes and several thread counts.

#include <map>
#include <vector>

#include "checks.hpp"

namespace test {

struct Input {
  enum Kind : uint8_t { variable, constant, integers, mask };
  Shape shape;
  double low = -2, high = 2;  ///< Values are uniform in [low, high).
  Kind kind = variable;       ///< Only a variable gets a gradient.
};

inline Input positive(const Shape& shape) { return {shape, 0.25, 3}; }
inline Input probabilities(const Shape& shape) { return {shape, 0.05, 0.95}; }
inline Input constants(const Shape& shape, double low = 0.25, double high = 2) {
  return {shape, low, high, Input::constant};
}
inline Input indices(const Shape& shape, int64_t limit) {
  return {shape, 0, static_cast<double>(limit), Input::integers};
}
inline Input mask(const Shape& shape) { return {shape, 0, 3, Input::mask}; }

using Inputs = std::vector<Input>;
using Function = std::function<Tensor(const Tensors&)>;

struct Row {
  std::string name;
  /// The inputs, where `n` is the size of some axis.
  std::function<Inputs(int64_t n)> inputs;
  Function call;
  /// The same result by other means. It gets contiguous CPU tensors, with floats as f64.
  Function reference;
  /// The values of `n`: empty, and around the widths of vectors.
  std::vector<int64_t> sizes = {0, 1, 3, 16, 17, 67};
  /// An `n` at which the kernels use several threads, or 0. Only thread counts are compared there.
  int64_t large = 0;
};

/// `const bool added_my_ops = add_rows({...});` in any test file.
bool add_rows(std::vector<Row> rows);

const std::map<std::string, Row>& op_table();
/// A small `n` that the row takes.
int64_t typical_size(const Row& row);
/// Random values on the CPU. Floats are f64 that f32 holds exactly.
Tensor draw(const Input& input);

}  // namespace test
