#include "linear.hpp"

#include <cmath>

#include "../../autograd/ops/apply.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../tensor/matmul.hpp"
#include "../../tensor/reduce.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::Array;
using tape::Backward;

constexpr core::AxisSet kFirstAxis = 1U << 0;

Shape as_rows(const Shape& shape) { return {shape.product(0, shape.rank() - 1), shape.back()}; }

/// `x` as a matrix. `holder` keeps it, if it has to be made.
const Array& matrix_of(const Array& x, Array& holder) {
  return x.rank() == 2 ? x : (holder = core::reshaped(x, as_rows(x.shape())));
}

void linear_backward(Backward& pass) {
  if (pass.builds_graph()) {
    const auto rows = [](const Tensor& x) { return x.ndim() == 2 ? x : x.reshape(as_rows(x.shape())); };
    const Tensor grad = rows(pass.grad());
    if (pass.wants(0)) pass.give(0, absorbing_matmul(grad, pass.input(1)).reshape(pass.input_shape(0)));
    if (pass.wants(1)) pass.give(1, absorbing_matmul(grad.transpose(0, 1), rows(pass.input(0))));
    if (pass.wants(2)) pass.give(2, pass.grad());
    return;
  }
  Array grad_holder, x_holder;
  const Array& grad = matrix_of(pass.grad().array(), grad_holder);
  if (pass.wants(2)) pass.give(2, core::reduce(core::ReduceOp::sum, grad, kFirstAxis, false));
  if (pass.wants(0)) give_product(pass, 0, grad, pass.saved(1), false);
  if (pass.wants(1)) give_product(pass, 1, grad, matrix_of(pass.saved(0), x_holder), true);
}

constexpr tape::Op kLinear{"linear", linear_backward};

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = tape::common_float("linear", {&x, &weight, &bias});
  if (weight.ndim() != 2) core::fail("linear: the weight must have shape (out, in), got {}", weight.shape());
  const int64_t out = weight.shape()[0], in = weight.shape()[1];
  if (x.ndim() == 0 || x.shape().back() != in) {
    core::fail("linear: a weight of shape {} needs an input of shape (..., {}), got {}.{}", weight.shape(), in,
               x.shape(), x.ndim() > 2 && x.shape().product(1, x.ndim()) == in ? "\nFlatten it with flatten(1)." : "");
  }
  if (bias.defined() && (bias.ndim() != 1 || bias.numel() != out)) {
    core::fail("linear: a weight of shape {} needs a bias of shape ({}), got {}", weight.shape(), out, bias.shape());
  }
  if (x.dtype() != dtype || weight.dtype() != dtype ||
      (bias.defined() && (bias.dtype() != dtype || !bias.is_contiguous()))) {
    return linear(x.to(dtype), weight.to(dtype), tape::dense_as(bias, dtype));
  }
  Array holder;
  Array result(x.shape().with(x.ndim() - 1, out), dtype, x.array().backend());
  core::matmul_into(result, matrix_of(x.array(), holder), weight.array(),
                    {.transpose_b = true, .bias = tape::array_or_null(bias)});
  const uint64_t kept = tape::input_bit(0, weight.requires_grad()) | tape::input_bit(1, x.requires_grad());
  return tape::record(kLinear, std::move(result), {&x, &weight, &bias}, {.inputs = kept});
}

Tensor default_weights(const Shape& shape, int64_t fan_in, const TensorOptions& options) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return (2 * rand(shape, options) - 1) * bound;
}

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options)
    : weight(parameter("weight", default_weights({out, in}, in, {options.dtype, options.device}))),
      bias(options.bias ? parameter("bias", default_weights({out}, in, {options.dtype, options.device})) : Tensor()) {}

Linear::Linear(const Tensor& weight_value, const Tensor& bias_value)
    : weight(parameter("weight", weight_value)), bias(bias_value.defined() ? parameter("bias", bias_value) : Tensor()) {
  if (weight.ndim() != 2) core::fail("Linear: the weight must have shape (out, in), got {}", weight.shape());
}

std::string Linear::describe() const {
  return core::text("{}, {}{}", weight.size(1), weight.size(0), bias.defined() ? "" : ", no bias");
}

}  // namespace reel::nn
