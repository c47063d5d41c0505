#include "activations.hpp"

#include "../autograd/ops/apply.hpp"
#include "../tensor/fail.hpp"

namespace reel {

using namespace detail;

using nn::sigmoid;  // For the formulas that call it on tensors.

namespace nn {

using tape::apply;

Tensor relu(TensorArg x) { return apply<formula::Relu>(x); }
Tensor sigmoid(TensorArg x) { return apply<formula::Sigmoid>(x); }

Tensor& relu_(Tensor& x) {
  tape::apply_in_place<formula::Relu>("relu_", x);
  return x;
}

Tensor& sigmoid_(Tensor& x) {
  tape::apply_in_place<formula::Sigmoid>("sigmoid_", x);
  return x;
}

Tensor gelu(TensorArg x, GeluOptions options) {
  return options.approximate ? apply<formula::GeluTanh>(x) : apply<formula::Gelu>(x);
}

Tensor silu(TensorArg x) { return apply<formula::Silu>(x); }

Tensor softplus(TensorArg x, SoftplusOptions options) {
  if (options.beta == 0) core::fail("softplus: beta must not be 0");
  return options.beta == 1 ? apply<formula::Softplus>(x) : apply<formula::Softplus>(x * options.beta) / options.beta;
}

Tensor leaky_relu(TensorArg x, LeakyReluOptions options) {
  return apply<formula::LeakyRelu>(x, options.negative_slope);
}
Tensor elu(TensorArg x, EluOptions options) { return apply<formula::Elu>(x, options.alpha); }

Tensor ReLU::forward(TensorArg x) const {
  if (!options_.inplace) return relu(x);
  Tensor same = *x;
  return relu_(same);
}

Tensor Sigmoid::forward(TensorArg x) const {
  if (!options_.inplace) return sigmoid(x);
  Tensor same = *x;
  return sigmoid_(same);
}

}  // namespace nn
}  // namespace reel
