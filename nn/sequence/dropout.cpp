#include "dropout.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/record.hpp"
#include "../../backends/formulas/sequence.hpp"

void reel::tape::require_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) core::fail("{}: the dropout probability must be from 0 to 1, got {}", op, p);
}

namespace reel::nn {

Tensor dropout(const Tensor& x, double p, bool training) {
  tape::common_float("dropout", {&x});
  tape::require_probability("dropout", p);
  if (!training || p == 0) return x;
  // Always f32, so that a seed drops the same elements in both dtypes.
  const Tensor kept = rand(x.shape(), {DType::f32, x.device()}) >= p;
  return where(kept, x, 0) * backend::dropout_gain(p);
}

Dropout::Dropout(double p) : p_(p) { tape::require_probability("Dropout", p); }

Tensor Dropout::forward(const Tensor& x) const {
  // It has no parameters, so no optimizer would notice that it was left out.
  if (!tape::this_thread.grad_enabled && missed_eval()) {
    core::fail(
        "Dropout: eval() has not reached it, since it is part of no module.\n"
        "If it is a plain member, pass it to add(). If it should go on dropping, call its train().");
  }
  return dropout(x, p_, is_training());
}

std::string Dropout::describe() const { return core::text("{}", p_); }

}  // namespace reel::nn
