#pragma once

// The sweep times each op at freshly drawn shapes, axes, layouts and dtypes. BENCH_SEED picks the draw.

#include <random>

#include "both_sides.hpp"

namespace bench {

/// One case. Drawing is cheap and happens at start-up; the tensors are made only if the case runs.
class Draw {
 public:
  Draw(uint64_t seed, double elements);

  /// An integer in [low, high], uniform in its logarithm.
  int64_t size(double low, double high);
  /// A shape of `rank` axes with about the case's count of elements.
  Sizes shape(int rank);
  /// The same with one to four axes; it also draws `axis`.
  Sizes shape();

  // Each adds an input.
  void variable(const Sizes& shape, double low = -2, double high = 2);
  /// A variable that is dense, transposed or strided.
  void any_layout(const Sizes& shape, double low = -2, double high = 2);
  void constant(const Sizes& shape, double low = 0.1, double high = 0.9);
  void integers(const Sizes& shape, int64_t limit);
  void mask(const Sizes& shape);

  const double elements;
  int64_t axis = 0;
  bool random = false;  ///< Whether the two sides' results differ by design.

  std::string title() const;
  Tensors make() const;

 private:
  enum class Kind : uint8_t { dense, transposed, strided, constant, integers, mask };
  struct Input {
    Sizes shape;
    Kind kind;
    double low, high;
  };
  std::mt19937_64 generator_;
  bool f64_;
  std::vector<Input> inputs_;
};

struct Swept {
  const char* name;
  void (*draw)(Draw&);
  Op op;
};

bool add_to_sweep(const std::vector<Swept>& ops);

}  // namespace bench
