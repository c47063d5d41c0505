#pragma once

#include "../module.hpp"

namespace reel::detail::tape {

void require_probability(const char* op, double p);
std::string describe_probability(double p);

/// The module of a function `drop(x, p, training)`.
template <class Self, Tensor (*drop)(const Tensor&, double, bool)>
class DropoutLayer : public nn::Layer<Self> {
 public:
  Tensor forward(const Tensor& x) const override {
    this->require_reachable_mode(name_);
    Tensor result = drop(x, p_, this->is_training());
    if (!result.is(x)) this->note_modal_result(name_, result);
    return result;
  }

 protected:
  DropoutLayer(const char* name, double p) : name_(name), p_(p) { require_probability(name, p); }
  std::string describe() const override { return describe_probability(p_); }

 private:
  const char* name_;
  double p_;
};

}  // namespace reel::detail::tape

namespace reel::nn {

/// If `training`, zeroes each element with probability `p` and divides the others by 1 - p. Otherwise it returns `x`.
/// In a module, pass `is_training()`.
Tensor dropout(const Tensor& x, double p, bool training);

/// Drops elements until `eval()`, which reaches it only if it was passed to `add`.
class Dropout : public detail::tape::DropoutLayer<Dropout, dropout> {
 public:
  explicit Dropout(double p = 0.5) : DropoutLayer("Dropout", p) {}
};

/// The same for whole channels of x, which has shape (N, C, H, W).
Tensor dropout2d(const Tensor& x, double p, bool training);

/// The module of dropout2d.
class Dropout2d : public detail::tape::DropoutLayer<Dropout2d, dropout2d> {
 public:
  explicit Dropout2d(double p = 0.5) : DropoutLayer("Dropout2d", p) {}
};

}  // namespace reel::nn
