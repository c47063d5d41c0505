#include "dropout.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../backends/formulas/sequence.hpp"
#include "fused.hpp"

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

std::string Dropout::describe() const { return core::text("{}", p_); }

}  // namespace reel::nn
