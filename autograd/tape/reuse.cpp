#include "reuse.hpp"

#include "../../tensor/matmul.hpp"

namespace reel::detail::tape {

const core::Array* accumulator(Backward& pass, int input) {
  if (pass.builds_graph() || pass.given) return nullptr;
  const Tensor* total = pass.engine.pending.find(*pass.node.edges()[input]);
  const bool usable = total && total->dtype() == pass.node.dtype && total->is_contiguous() && is_exclusive(*total);
  return usable ? &total->array() : nullptr;
}

void give_product(Backward& pass, int input, const core::Array& a, const core::Array& b, bool transpose_a) {
  if (const core::Array* total = accumulator(pass, input)) {
    return core::matmul_into(*total, a, b, {.transpose_a = transpose_a, .accumulate = true, .zero_absorbs = true});
  }
  core::Array result(pass.input_shape(input), a.dtype(), a.backend());
  core::matmul_into(result, a, b, {.transpose_a = transpose_a, .zero_absorbs = true});
  pass.give(input, std::move(result));
}

}  // namespace reel::detail::tape
