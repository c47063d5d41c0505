#pragma once

#include <random>
#include <reel/reel.hpp>

namespace test {

using namespace reel;

/// A seeded program of ops, views, broadcasts and writes in place. Steps that reel refuses are left out.
class RandomProgram {
 public:
  /// Its tensors have about `size` cubed elements.
  RandomProgram(uint64_t seed, int64_t size);

  /// Leaves that require a gradient, with the same values in every dtype and on every device.
  Tensors inputs(DType dtype, Device device) const;
  /// A scalar that depends on every tensor that is still usable at the end.
  Tensor operator()(const Tensors& inputs) const;
  /// The result and the gradients in one CPU vector, or an absent tensor if the backward pass refuses.
  Tensor outcome(DType dtype, Device device) const;
  int writes() const { return writes_; }

 private:
  struct Step {
    uint64_t action, first, second, axis;
  };
  static void run(const Step& step, Tensors& pool);

  Tensors values_;
  std::vector<Step> steps_;
  std::vector<std::size_t> usable_;
  int writes_ = 0;
};

}  // namespace test
