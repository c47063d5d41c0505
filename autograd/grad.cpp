#include "grad.hpp"

#include "ops/creation.hpp"
#include "ops/op.hpp"

namespace reel {

using namespace detail;

namespace {

using core::fail;

/// Checks where a pass starts, and returns its first gradient.
Tensor seed(const char* op, const Tensor& output, const Tensor& gradient, bool builds_graph) {
  if (!output.requires_grad()) {
    fail("{}: the tensor has no history. It was made under NoGrad, or from no tensor that requires a gradient.{}", op,
         std::string_view(op) == "grad" ? " For zeros, pass {.materialize_grads = true}." : "");
  }
  if (!gradient.defined()) {
    if (output.numel() != 1) {
      fail("{}: expected a scalar, got shape {}. Reduce it with sum() or mean(), or give its gradient.", op,
           output.shape());
    }
    return Tensor(core::full(output.shape(), 1, output.dtype(), output.array().backend()));
  }
  tape::require_one_device(op, {&output, &gradient});
  if (gradient.shape() != output.shape()) {
    fail("{}: a result of shape {} needs a gradient of that shape, got {}", op, output.shape(), gradient.shape());
  }
  const GradMode mode(builds_graph);
  return (builds_graph ? gradient : gradient.detach()).to(output.dtype());
}

}  // namespace

bool is_grad_enabled() { return tape::this_thread.grad_enabled; }

GradMode::GradMode(bool enabled) : before_(std::exchange(tape::this_thread.grad_enabled, enabled)) {}
GradMode::~GradMode() { tape::this_thread.grad_enabled = before_; }

void Tensor::backward(BackwardOptions options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& gradient, BackwardOptions options) const {
  Tensor first = seed("backward", *this, gradient, false);
  const core::Ref<tape::Node> root = state().node;
  tape::Engine engine{.retains_graph = options.retain_graph};
  engine.give(*root, std::move(first));
  engine.run_into_leaves();
}

Tensors grad(const Tensor& output, const Tensors& inputs, const GradOptions& options) {
  return grad({&output, 1}, inputs, options);
}

Tensors grad(std::span<const Tensor> outputs, const Tensors& inputs, const GradOptions& options) {
  const Tensors& given = options.grad_outputs;
  if (!given.empty() && given.size() != outputs.size()) {
    fail("grad: {} outputs need as many grad_outputs, got {}", outputs.size(), given.size());
  }
  std::vector<core::Ref<tape::Node>> wanted, roots;
  for (const Tensor& input : inputs) {
    if (!input.requires_grad()) {
      fail("grad: input {} does not require a gradient. Call set_requires_grad(true) before using it.", wanted.size());
    }
    wanted.push_back(input.state().node);
  }
  const GradMode mode(options.create_graph);
  Tensors results;
  {
    tape::Engine engine{options.create_graph, options.retain_graph.value_or(options.create_graph)};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (options.materialize_grads && !outputs[i].requires_grad()) continue;
      Tensor first = seed("grad", outputs[i], given.empty() ? Tensor() : given[i], options.create_graph);
      engine.give(*roots.emplace_back(outputs[i].state().node), std::move(first));
    }
    tape::Targets targets(wanted, roots);
    engine.targets = &targets;
    engine.run_to_targets();
    for (const auto& node : wanted) results.push_back(*targets.gradient_of(*node));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() && options.materialize_grads) results[i] = zeros_like(inputs[i]);
    if (!results[i].defined() && !options.allow_unused) {
      fail(
          "grad: the result does not depend on input {}. If that is meant, pass {{.materialize_grads = true}} for "
          "zeros, or {{.allow_unused = true}}.",
          i);
    }
    // Two inputs can be handed one gradient, or the caller's own; a write to one must not show in the other.
    if (results[i].defined() && !(tape::is_exclusive(results[i]) && results[i].is_contiguous())) {
      results[i] = results[i].clone();
    }
    if (results[i].defined()) results[i].state().history.leave();
  }
  return results;
}

}  // namespace reel
