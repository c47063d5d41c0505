#pragma once

// A function of tensors at one point, seen as a map from one flat vector to another.

#include <random>
#include <string>

#include "../derivatives/function.hpp"
#include "../inspect/trace.hpp"
#include "ladder.hpp"

namespace reel::detail::check {

struct Input {
  std::string label;
  Tensor value;  ///< With no history. It is never written to.
  bool checked;
  Tensor slot = {};  ///< The module's tensor that it stands in for; absent for an argument.
  bool may_be_unused = false;
};

struct Problem {
  tape::Function function;  ///< It gets all inputs.
  std::vector<Input> inputs;
  uint64_t seed;
  double tolerance;
  bool create_graph = false;
  bool hasty = false;      ///< Whether a fault has been proven elsewhere, and need only be found again.
  std::string alone = {};  ///< If the function is one op of a larger function, its name and place there.
};

/// Above this many elements, an input is checked along directions, and calls are dear.
inline constexpr std::size_t kMostColumns = 1024;
/// Above this many elements, outputs are checked only in weighted sums.
inline constexpr std::size_t kMostRows = 128;

/// A trace that also notices when values that have history go on without it.
struct Recording : tape::Trace {
  bool escaped = false;
  void on_escape(const Tensor& x, tape::Escape /*how*/) override { escaped = escaped || x.requires_grad(); }
  void on_forward(const tape::Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override;
};

/// A vector that is zero outside one range: a direction among the inputs, or weights for the outputs.
struct Sparse {
  std::size_t first = 0;
  Values values;

  /// Of the products with a dense vector.
  struct Terms {
    double sum;
    double norm;        ///< Euclidean, without those that are not finite.
    std::size_t count;  ///< Of this vector's entries that are not zero.
  };
  Terms terms(const Values& dense) const;
  double dot(const Values& dense) const { return terms(dense).sum; }
  double norm_of_terms(const Values& dense) const { return terms(dense).norm; }
};

/// The gradient of one weighted sum of the outputs.
struct Row {
  Sparse weights;
  Values gradient;
  std::vector<bool> reached;  ///< Per input, whether the tape led to it.
  double noise;               ///< The sum's rounding error: that of each value on the tape, times its gradient.
  double rounding;            ///< The outputs' share of it.
  double typical;             ///< The median size of the gradient's nonzero entries, each times its input's scale.
};

/// Where a tensor lies in a flat vector.
struct Part {
  std::size_t index;  ///< Among the problem's inputs, or the function's results.
  std::size_t first, size;
  bool holds(std::size_t element) const { return element >= first && element < first + size; }
};

inline bool holds_floats(const Tensor& x) { return x.defined() && is_float(x.dtype()); }

/// A number whose size is in [low, high), with either sign.
double random_signed(std::mt19937_64& random, double low, double high);

class Point {
 public:
  /// Runs the function at the problem's inputs, or at `values` in place of the checked ones.
  explicit Point(const Problem& of, Values values = {});

  /// How far the outputs move in a step along `direction`. All NaN where the function throws.
  Values change(const Sparse& direction, double step, tape::Trace* into = nullptr);
  /// Runs a backward pass, whose steps stay in `trace`.
  Row row(Sparse weights);
  /// Random weights for a range of outputs; 0 for those that are not finite.
  Sparse random_weights(std::mt19937_64& random, std::size_t first, std::size_t size) const;
  /// A random direction for a range of inputs, in proportion to their scales.
  Sparse random_direction(std::mt19937_64& random, std::size_t first, std::size_t size) const;
  /// Tests what `rows` say of the slopes along `direction`. The ladder refers to all three. It goes on until it
  /// knows them to within `wanted`, if it can.
  Ladder ladder(const Sparse& direction, std::span<const Row> rows, double wanted = kInfinity);
  /// The function's own slope, whatever the tape says; empty where it has none.
  std::optional<Estimate> measure(const Sparse& direction, const Row& row);
  /// The same from four calls around a step that is known to suit, with no estimate of its error.
  double slope_at(const Sparse& direction, const Row& row, double step);

  const Part& input_at(std::size_t element) const;
  /// "input 0[1, 2]", "output[3]".
  std::string input_element(std::size_t element) const;
  std::string output_element(std::size_t element) const;

  const Problem& problem;
  Values x, y;
  Values scale;  ///< Per element of x, what its steps are measured in; 0 if it is not finite.
  std::vector<Part> inputs, outputs;
  Tensors results;
  Recording trace;
  double epsilon;    ///< Of the coarsest float type that the function uses.
  std::size_t work;  ///< The elements that one call touches.

 private:
  Tensors leaves_at(const Sparse& direction, double step);
  Tensors call(const Tensors& leaves, tape::Trace* into) const;
  void find_precision();
  void drop_distant_noise(const Sparse& direction, std::span<const Row> rows, std::vector<Claim>& claims);
  Ladder ladder(const Sparse& direction, std::span<const Row> rows, std::vector<Claim> claims);
  Claim claim(const Sparse& direction, const Row& row, const Sparse::Terms& terms) const;

  Tensors leaves_;  ///< Those that `results` came from.
  Tensors copies_;  ///< For other calls to share, until one writes to them.
  /// Per call of the trace, the rounding error of each element.
  std::vector<Values> roundings_;
};

}  // namespace reel::detail::check
