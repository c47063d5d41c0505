// The function's nodes stay on the tape, emptied of what they saved. A gate after them, which the backward pass reaches
// first, runs the function again and refills them. So captured tensors, hooks and higher derivatives need nothing more.

#include <algorithm>
#include <mutex>
#include <string_view>
#include <unordered_set>

#include "../../tensor/random.hpp"
#include "../../tensor/side_effects.hpp"
#include "../grad.hpp"
#include "../inspect/trace.hpp"
#include "../inspect/watch.hpp"
#include "../ops/elementwise.hpp"
#include "../ops/op.hpp"
#include "../ops/reductions.hpp"
#include "derivatives.hpp"

namespace reel::detail::tape {
namespace {

/// An array as it was when the function read it.
struct Read {
  core::Array array;
  uint64_t version;

  explicit Read(const Tensor& x) : array(x.array()), version(core::watch(array)) {}
  bool changed() const { return core::changed_since(array, version); }
};

Tensor lasting_values(const core::Array& array) {
  return Tensor(array.storage().may_change_unseen() ? core::clone(array) : array);
}

/// One call of the function.
struct Run : Observer {
  std::vector<core::Ref<Node>> nodes;  ///< Those that it made, in order.
  std::vector<Read> captured;          ///< The tensors with history that came from outside.
  Tensors outputs;

  Run(const Function& function, const Tensors& inputs) {
    const Watch watch(*this);
    outputs = function(inputs);
  }

  void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override {
    if (!was_recorded(op, result)) return;
    const core::Ref<Node>& node = result.state().node;
    nodes.push_back(node);
    for (const Tensor* input : inputs) {
      const Node* from = input && input->defined() ? input->state().node.get() : nullptr;
      const bool is_older = from && from->sequence <= start_;
      if (is_older && known_.insert(from).second) captured.emplace_back(*input);
    }
  }
  void on_backward(Node& /*node*/, const Tensor& /*grad*/, std::span<const Tensor> /*given*/) override {}

  /// Numbers that another result would hardly share.
  Tensors fingerprint() const {
    const NoGrad guard;
    const Unobserved hidden;
    Tensors norms;
    for (const Tensor& output : outputs) {
      if (!output.defined() || !output.requires_grad() || output.numel() == 0) continue;
      // The norm alone would miss a change of signs or of order. These weights take nothing from the user's stream.
      const core::Array weights(output.shape(), output.dtype(), output.array().backend());
      core::launch(weights.backend(), &core::Backend::random,
                   backend::RandomCall{backend::Distribution::uniform, weights.dtype(), 1, 0, 0, weights.count(),
                                       weights.address()});
      // In logarithms, so that the huge or infinite entries of masked scores do not drown the others.
      const Tensor sizes = log1p(where(isfinite(output), abs(output), 0));
      norms.push_back(norm(sizes) * 4 + sum((Tensor(weights) - 0.5) * where(output < 0, -sizes, sizes)));
    }
    return norms;
  }

 private:
  const uint64_t start_ = this_thread.latest_sequence;
  std::unordered_set<const Node*> known_;
};

class Segment {
 public:
  Segment(Function function, const Tensors& inputs) : function_(std::move(function)) {
    for (const Tensor& input : inputs) {
      // Without history, or a long chain of segments would be freed by recursion.
      inputs_.push_back({input.defined() ? lasting_values(input.array()) : input,
                         input.defined() && input.requires_grad(),
                         std::ranges::find_if(inputs, [&](const Tensor& x) { return x.is(input); }) - inputs.begin()});
      if (input.defined()) reads_.emplace_back(input);
    }
  }

  /// Calls the function, and empties the nodes that lead to its outputs.
  Tensors run_and_empty(const Tensors& inputs) {
    const core::Replay replay(draws_);
    const uint64_t start = this_thread.latest_sequence;
    // Both runs get handles of their own, so that an argument never turns out to be a captured tensor in only one.
    Tensors own;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      own.push_back(inputs[i].defined() ? Tensor(inputs[i].array()) : Tensor());
      if (inputs_[i].had_history) own[i].state().node = inputs[i].state().node;
      own[i] = own[inputs_[i].first_place];
    }
    Run run(function_, own);
    if (std::any_of(reads_.begin(), reads_.end(), std::mem_fn(&Read::changed))) {
      core::fail("recompute: the function changed its input in place, so it cannot run again. Write to a clone().");
    }
    reads_.insert(reads_.end(), run.captured.begin(), run.captured.end());
    fingerprint_ = run.fingerprint();
    const std::vector<Node*> leading = nodes_in_order(run.outputs, start);
    const std::unordered_set<const Node*> needed(leading.begin(), leading.end());
    for (const core::Ref<Node>& node : run.nodes) {
      emptied_.push_back({needed.contains(node.get()) ? node.get() : nullptr, node->saved().size()});
    }
    for (const auto& [node, saved_count] : emptied_) {
      if (!node || saved_count == 0) continue;
      node->release_saved();
      node->saved_is_gone = true;
    }
    return std::move(run.outputs);
  }

  /// The first gate that a backward pass reaches does it for all.
  void refill() {
    const std::lock_guard lock(mutex_);
    if (!function_) return;
    if (std::any_of(reads_.begin(), reads_.end(), std::mem_fn(&Read::changed))) {
      core::fail(
          "recompute: an input or a parameter of the function has been changed in place since it ran.\n"
          "Write to a clone(), or only after the backward pass. An optimizer's step() is such a write.");
    }
    const GradMode mode(true);
    const Unobserved hidden;
    const core::Replay replay(draws_);
    const core::NoSideEffects again;
    Tensors inputs;
    for (const auto& [values, had_history, first_place] : inputs_) {
      inputs.push_back(had_history ? Tensor(values.array()).set_requires_grad() : values);
      inputs.back() = inputs[first_place];
    }
    const Run run(function_, inputs);
    require_repeat(run);
    for (std::size_t i = 0; i < emptied_.size(); ++i) {
      Node* node = emptied_[i].node;
      if (!node || emptied_[i].saved_count == 0) continue;
      for (const Saved& entry : run.nodes[i]->saved()) {
        node->save(entry.source, entry.array);
        node->saved().back().version = entry.version;
      }
      node->saved_is_gone = false;
    }
    function_ = nullptr;
    inputs_.clear();
    reads_.clear();
  }

 private:
  struct Argument {
    Tensor values;
    bool had_history;
    std::ptrdiff_t first_place;  ///< One tensor may be given twice, and self-attention looks for that.
  };
  struct Emptied {
    Node* node;  ///< Every gate leads to it, and so keeps it alive. Null if no output depends on it.
    std::size_t saved_count;
  };

  void require_repeat(const Run& run) const {
    constexpr const char* kDiffers =
        "recompute: the function gave another result when it ran again. It must depend only on its inputs, reel's "
        "random numbers and things that stay as they are until the backward pass, such as a module's train() mode.";
    const auto same_node = [](const Emptied& first, const core::Ref<Node>& again) {
      return !first.node || (std::string_view(first.node->op->name) == again->op->name &&
                             first.node->shape == again->shape && first.node->dtype == again->dtype &&
                             first.node->backend == again->backend && first.saved_count == again->saved().size());
    };
    const Tensors norms = run.fingerprint();
    if (norms.size() != fingerprint_.size() || !std::ranges::equal(emptied_, run.nodes, same_node))
      throw Error(kDiffers);
    for (std::size_t i = 0; i < norms.size(); ++i) {
      // Not exactly, since the thread count may have changed.
      const Tensor &first = fingerprint_[i], again = norms[i].to(first.device());
      core::require((abs(again - first) <= 1e-5 * abs(first)).array(), kDiffers);
    }
  }

  Function function_;
  std::vector<Argument> inputs_;
  std::vector<Read> reads_;
  std::vector<RandomState> draws_;
  std::vector<Emptied> emptied_;
  Tensors fingerprint_;
  std::mutex mutex_;
};

struct Gate {
  Segment* segment;
  int output;
};

constexpr Op kRecompute{"recompute", [](Backward& pass) {
                          const auto [segment, output] = pass.attributes<Gate>();
                          if (!pass.wants(output)) return;
                          segment->refill();
                          pass.give(output, pass.take_grad());
                        }};

}  // namespace

Tensors run_recomputed(Function f, const Tensors& inputs) {
  if (!this_thread.grad_enabled) return f(inputs);
  const auto segment = std::make_shared<Segment>(std::move(f), inputs);
  const Tensors outputs = segment->run_and_empty(inputs);
  std::vector<const Tensor*> all;
  for (const Tensor& output : outputs) all.push_back(&output);
  Tensors gated(outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!needs_grad(outputs[i])) {
      gated[i] = outputs[i];
      continue;
    }
    // A write to a view would lead around the gate, so the result shares its elements with nothing.
    const core::Array& values = outputs[i].array();
    gated[i] = record(kRecompute, is_exclusive(outputs[i]) ? core::Array(values) : core::clone(values), Inputs(all), {},
                      Gate{segment.get(), i});
    gated[i].state().node->need_extras().owned = segment;
  }
  return gated;
}

}  // namespace reel::detail::tape
