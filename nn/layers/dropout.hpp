#pragma once

#include "../module.hpp"

namespace reel::detail::tape {
void require_probability(const char* op, double p);
}  // namespace reel::detail::tape

namespace reel::nn {

/// If `training`, zeroes each element with probability `p` and divides the others by 1 - p. Otherwise it returns `x`.
/// In a module, pass `is_training()`.
Tensor dropout(const Tensor& x, double p, bool training);

/// Drops elements until `eval()`, which reaches it only if it was passed to `add`.
class Dropout : public Layer<Dropout> {
 public:
  explicit Dropout(double p = 0.5);
  Tensor forward(const Tensor& x) const override;

 protected:
  std::string describe() const override;

 private:
  double p_;
};

/// The same for whole channels of x, which has shape (N, C, H, W).
Tensor dropout2d(const Tensor& x, double p, bool training);

/// The module of dropout2d.
class Dropout2d : public Layer<Dropout2d> {
 public:
  explicit Dropout2d(double p = 0.5);
  Tensor forward(const Tensor& x) const override;

 protected:
  std::string describe() const override;

 private:
  double p_;
};

}  // namespace reel::nn
