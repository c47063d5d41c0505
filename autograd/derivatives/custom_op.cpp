#include "custom_op.hpp"

#include <algorithm>
#include <numeric>

#include "../inspect/watch.hpp"
#include "../ops/creation.hpp"
#include "../ops/op.hpp"
#include "../ops/shape.hpp"
#include "../tape/engine.hpp"

namespace reel {

using namespace detail;

namespace detail::tape {

struct CustomDefinition : Op, std::enable_shared_from_this<CustomDefinition> {
  std::string label;
  CustomForward user_forward;
  CustomBackward user_backward;
};

namespace {

using core::Array;

/// A node's attributes.
struct Kept {
  const char* name;
  int saved_count;
};

std::vector<const Tensor*> addresses(const Tensors& tensors) {
  std::vector<const Tensor*> result;
  for (const Tensor& tensor : tensors) result.push_back(&tensor);
  return result;
}

/// Records an op whose descriptor, or whose attributes, point into `definition`.
Tensor record_owning(const CustomDefinition& definition, const Op& op, Array&& result, const Tensors& inputs,
                     const Keep& keep) {
  const Kept attributes{definition.name, static_cast<int>(keep.extras.size())};
  Tensor output = record(op, std::move(result), Inputs(addresses(inputs)), keep, attributes);
  if (output.requires_grad()) output.state().node->need_extras().owned = definition.shared_from_this();
  return output;
}

void refuse_second_derivative(Backward& pass) {
  const char* name = pass.attributes<Kept>().name;
  throw BackwardError(
      core::text("{}: it has no second derivative, since its backward left the tape: it used data(), item(), "
                 "to_vector(), detach(), NoGrad, or a float tensor that its forward saved or kept.\n"
                 "Write the backward with ops on its inputs, its output and the gradient, or as another custom_op.",
                 name),
      name);
}

constexpr Op kOffTape{"off_tape", refuse_second_derivative};

/// `values` with a history that leads to `sources`, and that throws if a gradient comes through it.
Tensor dead_end(const CustomDefinition& definition, const Array& values, const Tensors& sources) {
  return record_owning(definition, kOffTape, Array(values), sources, {});
}

/// Notices when values that have history go on without it.
struct EscapeDetector : Observer {
  bool escaped = false;
  void on_escape(const Tensor& x, Escape /*how*/) override {
    escaped = escaped || x.requires_grad() || x.state().from_custom_forward;
  }
  void on_forward(const Op& /*op*/, std::span<const Tensor* const> inputs, const Tensor& result) override {
    for (const Tensor* input : inputs) {
      if (!input || !input->defined() || !is_float(result.dtype())) continue;
      escaped = escaped || input->state().from_custom_forward || (!this_thread.grad_enabled && input->requires_grad());
    }
  }
  void on_backward(Node& /*node*/, const Tensor& /*grad*/, std::span<const Tensor> /*given*/) override {
    escaped = escaped || !this_thread.grad_enabled;
  }
};

/// Watches a forward that will be recorded. It marks what that computes, which a captured variable may keep for the
/// backward, and refuses a captured tensor that would get no gradient.
class ForwardWatcher : public Observer {
 public:
  ForwardWatcher(const char* name, const Tensors& inputs) : name_(name), inputs_(inputs) {}

  void on_forward(const Op& /*op*/, std::span<const Tensor* const> inputs, const Tensor& result) override {
    for (const Tensor* input : inputs) {
      if (!input || !input->defined() || !is_float(result.dtype())) continue;
      if (depends_on_inputs(*input)) result.state().from_custom_forward = true;
      if (!this_thread.grad_enabled) refuse_if_captured(*input);
    }
  }
  void on_escape(const Tensor& x, Escape how) override {
    if (how == Escape::read) refuse_if_captured(x);
    const bool becomes_own = how == Escape::write || how == Escape::restart;
    if (becomes_own && is_float(x.dtype()) && !x.requires_grad()) x.state().from_custom_forward = true;
  }
  void on_backward(Node& /*node*/, const Tensor& /*grad*/, std::span<const Tensor> /*given*/) override {}

 private:
  bool depends_on_inputs(const Tensor& x) const {
    return x.state().from_custom_forward ||
           (x.requires_grad() && std::ranges::any_of(inputs_, [&](const Tensor& input) { return input.is(x); }));
  }
  void refuse_if_captured(const Tensor& x) const {
    if (!x.requires_grad() || depends_on_inputs(x)) return;
    core::fail(
        "{}: its forward uses a captured tensor of shape {}, which requires a gradient but would get none.\n"
        "Pass it as an input, or capture its detach().",
        name_, x.shape());
  }

  const char* name_;
  const Tensors& inputs_;
};

/// Whether this thread is within a watched forward, whose inner custom ops must be watched too.
thread_local bool is_in_watched_forward = false;

/// Once the forward has returned, no pointer is left to write through to a tensor that it alone held.
Array handed_over(const Tensor& x) {
  if (!is_exclusive(x) || !x.is_contiguous()) return core::clone(x.array());
  x.array().storage().exposed = false;
  return x.array();
}

void require_fit(const char* name, const Tensors& inputs, const Tensors& gradients) {
  const auto refuse = [&](const std::string& fault) {
    throw BackwardError(core::text("{}: its backward {}", name, fault), name);
  };
  if (gradients.size() != inputs.size()) {
    refuse(core::text("returned {} gradients for {} inputs. Return an absent Tensor() for an input that has none.",
                      gradients.size(), inputs.size()));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor &input = inputs[i], &gradient = gradients[i];
    if (!gradient.defined() || !input.defined() || !is_float(input.dtype())) continue;
    if (gradient.shape() != input.shape()) {
      const bool unsummed = gradient.numel() > input.numel() && core::broadcasts_to(input.shape(), gradient.shape());
      const bool transposed = input.ndim() > 1 && gradient.shape() == input.transpose(-1, -2).shape();
      const char* advice = transposed ? " It may be transposed." : "";
      refuse(core::text("gave a gradient of shape {} for input {} of shape {}.{}", gradient.shape(), i, input.shape(),
                        unsummed ? " That looks like a missing sum over the axes that were broadcast." : advice));
    }
    if (!is_float(gradient.dtype()) || gradient.device() != input.device()) {
      refuse(core::text("gave a gradient of {} on {} for input {}, which is {} on {}.", gradient.dtype(),
                        gradient.device(), i, input.dtype(), input.device()));
    }
  }
}

void custom_backward(Backward& pass) {
  const auto& definition = static_cast<const CustomDefinition&>(pass.op());
  Tensors inputs, saved;
  for (int i = 0; i < pass.input_count(); ++i) inputs.push_back(pass.input(i));
  for (int i = 0; i < pass.attributes<Kept>().saved_count; ++i) {
    const Array& values = pass.saved(Saved::extra(i));
    saved.push_back(pass.builds_graph() ? dead_end(definition, values, inputs) : Tensor(values));
  }
  // The backward may write to the gradient, so it must be nobody else's.
  const bool usable = owns_grad(pass) && pass.grad().is_contiguous();
  const Tensor grad = usable ? Tensor(pass.take_grad()) : pass.grad().clone();

  EscapeDetector detector;
  Tensors gradients;
  {
    std::optional<Watch> watch;
    if (pass.builds_graph()) watch.emplace(detector);
    gradients = definition.user_backward(inputs, pass.result(), grad, saved);
  }
  require_fit(definition.name, inputs, gradients);
  inputs.push_back(grad);
  for (int i = 0; i < pass.input_count(); ++i) {
    if (!pass.wants(i) || !gradients[i].defined()) continue;
    // The backward may keep the tensor, and use it again in the call for another node.
    if (!is_exclusive(gradients[i])) gradients[i] = gradients[i].clone();
    pass.give(i, detector.escaped ? dead_end(definition, gradients[i].array(), inputs) : std::move(gradients[i]));
  }
}

/// Runs the user's forward as one op, whose inner ops are hidden from the tape and its observers.
Array run_forward(const CustomDefinition& definition, const Tensors& inputs, std::vector<Array>& extras) {
  const Unobserved hidden;
  ForwardWatcher watcher(definition.name, inputs);
  std::optional<Watch> watch;
  const Override nested(is_in_watched_forward, is_in_watched_forward || this_thread.grad_enabled);
  if (is_in_watched_forward) watch.emplace(watcher);
  const Override mode(this_thread.grad_enabled, false);
  Tensors plain, saved;
  std::vector<uint64_t> versions;
  for (const Tensor& input : inputs) {
    plain.push_back(input.defined() ? input.detach() : input);
    if (input.defined()) plain.back().state().from_custom_forward = watch && input.requires_grad();
    versions.push_back(input.defined() ? input.array().storage().version : 0);
  }
  const Tensor result = definition.user_forward(plain, saved);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && inputs[i].array().storage().version != versions[i]) {
      core::fail("{}: its forward wrote to input {}. Read with data(), and write to a clone().", definition.name, i);
    }
  }
  if (!result.defined()) core::fail("{}: its forward returned an absent tensor", definition.name);
  for (const Tensor& tensor : saved) {
    if (!tensor.defined()) core::fail("{}: its forward saved an absent tensor", definition.name);
    extras.push_back(is_exclusive(tensor) ? handed_over(tensor) : core::contiguous(tensor.array()));
  }
  // An input, or a buffer that the forward uses again, cannot be the result itself.
  return handed_over(result);
}

Tensor run(const CustomDefinition& definition, Tensors inputs, std::vector<Array>& extras) {
  for (Tensor& input : inputs) {
    if (input.defined()) input = input.contiguous();
  }
  Array result = run_forward(definition, inputs, extras);
  return record_owning(definition, definition, std::move(result), inputs,
                       {.inputs = Keep::kAll, .result = true, .extras = extras});
}

Tensor run(const CustomDefinition& definition, const Tensors& inputs) {
  std::vector<Array> extras;
  return run(definition, inputs, extras);
}

std::shared_ptr<const CustomDefinition> define(std::string name, CustomForward forward, CustomBackward backward) {
  const auto definition = std::make_shared<CustomDefinition>();
  definition->label = std::move(name);
  definition->name = definition->label.c_str();
  definition->backward = custom_backward;
  definition->user_forward = std::move(forward);
  definition->user_backward = std::move(backward);
  return definition;
}

/// A node has one result, so the float outputs go end to end into one. The others are appended to `saved`, and then the
/// layout: each output's rank and sizes, or -1 for one that was saved, and last the number of those.
Tensor pack(const std::string& name, const Tensors& outputs, Tensors& saved) {
  Tensors flat;
  std::vector<int64_t> layout;
  for (const Tensor& output : outputs) {
    if (!output.defined()) core::fail("{}: its forward returned an absent tensor", name);
    if (!is_float(output.dtype())) {
      layout.push_back(-1);
      saved.push_back(output.clone());
      continue;
    }
    if (!flat.empty() && (output.dtype() != flat[0].dtype() || output.device() != flat[0].device())) {
      core::fail("{}: its float outputs must have one dtype and device, got {} on {} and {} on {}", name,
                 flat[0].dtype(), flat[0].device(), output.dtype(), output.device());
    }
    layout.push_back(output.ndim());
    layout.insert(layout.end(), output.shape().begin(), output.shape().end());
    flat.push_back(output.reshape({output.numel()}));
  }
  if (flat.empty()) core::fail("{}: its forward returned no float tensor", name);
  layout.push_back(std::ssize(outputs) - std::ssize(flat));
  saved.push_back(from_data(layout, {layout.size()}, {.dtype = DType::i64, .device = Device::cpu()}));
  return cat(flat);
}

/// Undoes `pack`, and takes what that appended off `saved`.
Tensors unpack(const Tensor& packed, Tensors& saved) {
  const auto layout = saved.back().to_vector<int64_t>();
  const auto appended = saved.end() - 1 - layout.back();
  auto other = appended;
  Tensors outputs;
  int64_t start = 0;
  for (auto next = layout.begin(); next + 1 != layout.end();) {
    const int64_t rank = *next++;
    if (rank < 0) {
      outputs.push_back(*other++);
      continue;
    }
    const std::vector<int64_t> sizes(next, next + rank);
    const int64_t count = std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
    outputs.push_back(packed.slice(0, start, start + count).reshape(sizes));
    start += count;
    next += rank;
  }
  saved.erase(appended, saved.end());
  return outputs;
}

}  // namespace

void throw_argument_count(const char* op, std::size_t count) {
  core::fail("{}: the function does not take {} tensors. Give one input for each of its arguments.", op, count);
}

Function custom_function(const Op& op) {
  if (op.backward != custom_backward) return {};
  return [definition = static_cast<const CustomDefinition&>(op).shared_from_this()](const Tensors& inputs) {
    return Tensors{run(*definition, inputs)};
  };
}

}  // namespace detail::tape

CustomOp::CustomOp(std::string name, tape::CustomForward forward, tape::CustomBackward backward)
    : definition_(tape::define(std::move(name), std::move(forward), std::move(backward))) {}

Tensor CustomOp::operator()(const Tensors& inputs) const {
  if (!definition_) core::fail("custom_op: this one has been moved from");
  return tape::run(*definition_, inputs);
}

MultiOutputOp::MultiOutputOp(std::string name, tape::MultiForward forward, tape::MultiBackward backward) {
  auto packing = [name, forward = std::move(forward)](const Tensors& in, Tensors& saved) {
    return tape::pack(name, forward(in, saved), saved);
  };
  auto unpacking = [backward = std::move(backward)](const Tensors& in, const Tensor& out, const Tensor& grad,
                                                    const Tensors& saved) {
    Tensors own = saved, again = saved, grads = tape::unpack(grad, again);
    for (Tensor& one : grads) {
      if (!is_float(one.dtype())) one = Tensor();
    }
    const Tensors outputs = tape::unpack(out, own);
    return backward(in, outputs, grads, own);
  };
  definition_ = tape::define(std::move(name), std::move(packing), std::move(unpacking));
}

Tensors MultiOutputOp::operator()(const Tensors& inputs) const {
  if (!definition_) core::fail("custom_op: this one has been moved from");
  std::vector<core::Array> extras;
  const Tensor packed = tape::run(*definition_, inputs, extras);
  Tensors saved;
  for (const core::Array& extra : extras) saved.emplace_back(extra);
  return tape::unpack(packed, saved);
}

}  // namespace reel
