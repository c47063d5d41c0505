// Jacobians, Hessians and their products, all through backward passes.

#include "../compile/vmap.hpp"
#include "../grad.hpp"
#include "../ops/creation.hpp"
#include "../ops/op.hpp"
#include "../ops/shape.hpp"
#include "derivatives.hpp"

namespace reel::detail::tape {
namespace {

/// The function's own handles on its inputs: what it captures stays a constant, even if that is an input too.
Tensors own_inputs(const char* op, const Tensors& inputs, bool keeps_history) {
  Tensors own;
  for (const Tensor& input : inputs) {
    if (!is_float(input.dtype())) core::fail("{}: input {} must be f32 or f64, got {}", op, own.size(), input.dtype());
    own.push_back(keeps_history && input.requires_grad() ? input.clone() : Tensor(input.array()).set_requires_grad());
  }
  return own;
}

/// The gradients, with zeros where an output does not depend on an input.
Tensors pull_back(const Tensors& outputs, const Tensors& weights, const Tensors& inputs, bool create_graph) {
  return grad(outputs, inputs,
              {.grad_outputs = weights, .retain_graph = true, .create_graph = create_graph, .materialize_grads = true});
}

void require_like(const char* op, const Tensors& v, const char* what, const Tensors& models) {
  if (v.size() != models.size())
    core::fail("{}: {} {}s need as many vectors, got {}", op, models.size(), what, v.size());
  for (std::size_t i = 0; i < v.size(); ++i) {
    if (v[i].shape() == models[i].shape()) continue;
    core::fail("{}: {} {} of shape {} needs a vector of that shape, got {}", op, what, i, models[i].shape(),
               v[i].shape());
  }
}

/// Without `create_graph`, nothing that is returned has history.
Products finished(Products products, DerivativeOptions options) {
  for (Tensor& output : products.output) output = options.create_graph ? output : output.detach();
  return products;
}

Tensors gradient_of_scalar(const char* op, const Tensors& outputs, const Tensors& inputs, bool create_graph = true) {
  if (outputs.size() != 1) core::fail("{}: the function must return one tensor, got {}", op, outputs.size());
  if (outputs[0].numel() != 1) {
    core::fail("{}: the function must return a scalar, got shape {}. Reduce it with sum().", op, outputs[0].shape());
  }
  return pull_back(outputs, {ones_like(outputs[0])}, inputs, create_graph);
}

/// One backward pass for each element of each output, mapped over the rows of an identity matrix.
std::vector<Tensors> blocks_of(const Tensors& outputs, const Tensors& inputs, bool create_graph) {
  constexpr int64_t kMostUnitElements = 1 << 20;
  std::vector<Tensors> blocks;
  for (const Tensor& output : outputs) {
    const int64_t count = output.numel();
    const auto units = [&](int64_t first, int64_t size) -> Tensors {
      const core::Array rows = core::full({size, count}, 0, output.dtype(), output.array().backend());
      core::fill(rows.view({size}, {count + 1}, first), 1);
      return {Tensor(rows)};
    };
    const auto row = [&](const Tensors& unit) {
      Tensors gradients = pull_back({output}, {unit[0].reshape(output.shape())}, inputs, create_graph);
      for (Tensor& gradient : gradients) gradient = gradient.flatten();
      return gradients;
    };
    const Tensors rows =
        count == 0 ? Tensors()
                   : program::map_samples(std::cref(row), count, std::cref(units), kMostUnitElements / count + 1);
    Tensors& block = blocks.emplace_back();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Shape shape = output.shape();
      for (const int64_t size : inputs[i].shape()) shape.push_back(size);
      block.push_back(count == 0 ? zeros(shape, {inputs[i].dtype(), inputs[i].device()}) : rows[i].reshape(shape));
    }
  }
  return blocks;
}

/// Stand-ins for the outputs' gradients. The inputs' gradients are linear in them, so a backward pass from those to
/// these multiplies by the Jacobian from the other side.
Tensors dual_gradients(const Tensors& outputs) {
  Tensors u;
  for (const Tensor& output : outputs) u.push_back(zeros_like(output, {.requires_grad = true}));
  return u;
}

/// The same blocks with one pass for each element of each input.
std::vector<Tensors> blocks_by_columns(const Tensors& outputs, const Tensors& inputs, bool create_graph) {
  const Tensors u = dual_gradients(outputs);
  const std::vector<Tensors> turned = blocks_of(pull_back(outputs, u, inputs, true), u, create_graph);
  std::vector<Tensors> blocks(outputs.size());
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Axes order;
      for (int axis = 0; axis < turned[i][o].ndim(); ++axis)
        order.push_back((axis + inputs[i].ndim()) % turned[i][o].ndim());
      blocks[o].push_back(permute(turned[i][o], order).to(inputs[i].dtype()).contiguous());
    }
  }
  return blocks;
}

int64_t total_size(const Tensors& tensors) {
  int64_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.numel();
  return total;
}

}  // namespace

std::vector<Tensors> jacobians(const Function& f, const Tensors& inputs, DerivativeOptions options) {
  const GradMode mode(true);
  const Tensors own = own_inputs("jacobian", inputs, options.create_graph), outputs = f(own);
  // A column costs about twice what a row does, and setting up for columns about two passes.
  const bool are_floats = std::ranges::all_of(outputs, [](const Tensor& y) { return is_float(y.dtype()); });
  if (are_floats && 2 * total_size(own) + 2 < total_size(outputs)) {
    try {
      return blocks_by_columns(outputs, own, options.create_graph);
    } catch (const BackwardError&) {
      return blocks_of(outputs, own, options.create_graph);  // A custom op has no second derivative.
    }
  }
  return blocks_of(outputs, own, options.create_graph);
}

std::vector<Tensors> hessians(const Function& f, const Tensors& inputs, DerivativeOptions options) {
  const GradMode mode(true);
  const Tensors own = own_inputs("hessian", inputs, options.create_graph);
  return blocks_of(gradient_of_scalar("hessian", f(own), own), own, options.create_graph);
}

Products vector_jacobian(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options) {
  const GradMode mode(true);
  const Tensors own = own_inputs("vjp", inputs, options.create_graph), outputs = f(own);
  require_like("vjp", v, "output", outputs);
  return finished({outputs, pull_back(outputs, v, own, options.create_graph)}, options);
}

Products jacobian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options) {
  require_like("jvp", v, "input", inputs);
  const GradMode mode(true);
  const Tensors own = own_inputs("jvp", inputs, options.create_graph), outputs = f(own);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_float(outputs[i].dtype())) core::fail("jvp: output {} must be f32 or f64, got {}", i, outputs[i].dtype());
  }
  const Tensors u = dual_gradients(outputs);
  return finished({outputs, pull_back(pull_back(outputs, u, own, true), v, u, options.create_graph)}, options);
}

Products value_and_gradient(const Function& f, const Tensors& inputs, DerivativeOptions options) {
  const GradMode mode(true);
  const Tensors own = own_inputs("value_and_grad", inputs, options.create_graph), outputs = f(own);
  return finished({outputs, gradient_of_scalar("value_and_grad", outputs, own, options.create_graph)}, options);
}

// The Hessian is symmetric, so the product from the left will do.
Products hessian_vector(const Function& f, const Tensors& inputs, const Tensors& v, DerivativeOptions options) {
  require_like("hvp", v, "input", inputs);
  const GradMode mode(true);
  const Tensors own = own_inputs("hvp", inputs, options.create_graph), outputs = f(own);
  return finished({outputs, pull_back(gradient_of_scalar("hvp", outputs, own), v, own, options.create_graph)}, options);
}

}  // namespace reel::detail::tape
