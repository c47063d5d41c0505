#include "standardize.hpp"

#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/subscript.hpp"
#include "../../backends/formulas/norms.hpp"
#include "../../tensor/reduce.hpp"

namespace reel::detail::tape {

using Standardizer = formula::Standardizer<Tensor>;

core::Array new_standardizers(int64_t count, DType dtype, const core::Backend& on) {
  return {{Standardizer::kFields, count}, dtype, on};
}

Tensor Standardizing::operator()(const Tensor& x, const core::Array& standardizers) const {
  const Shape kept = core::reduced_shape(x.shape(), core::resolve_axes("normalisation", axes, x.shape()), true);
  const auto saved = Standardizer::read([&](int field) { return Tensor(standardizers)[field].reshape(kept); });
  Tensor normal = (x * saved.unit - saved.centre) * saved.inverse + saved.shift;
  if (!measured) return normal;
  if (centred) normal = normal - normal.mean(axes, true);
  return normal * rsqrt(square(normal).mean(axes, true) + square(std::sqrt(eps) * saved.inverse * saved.unit));
}

}  // namespace reel::detail::tape
