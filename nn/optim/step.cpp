#include "optimizers.hpp"

#include <cmath>
#include <unordered_set>

#include "../../autograd/compile/signature.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../backends/formulas/optimizers.hpp"
#include "../../tensor/program/recorder.hpp"
#include "../lineage.hpp"

namespace reel::optim {

using namespace detail;

namespace {

using backend::StepRule;
using core::Array;
using core::fail;

bool is_stepped(const Tensor& parameter) {
  const tape::State& state = parameter.state();
  return state.node && state.node->grad.defined() && state.array.count() > 0;
}

}  // namespace

Optimizer::Optimizer(const char* name) : name_(name), strays_(std::make_shared<StrayWatch>()) {}
Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) & noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::add(const Tensors& parameters, const Group& group) {
  if (parameters.empty()) fail("{}: the list of parameters is empty. Was each layer passed to add()?", name_);
  std::unordered_set<const tape::State*> seen;
  std::vector<Slot> added;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    if (!parameter.is_leaf() || parameter.array().is_expanded() || !is_float(parameter.dtype())) {
      fail(
          "{}: parameter {} cannot be trained. It must be a float, not expanded, and not the result of a recorded op:\n"
          "call set_requires_grad(true) after the last op that makes it.",
          name_, i);
    }
    if (!parameter.requires_grad() && !tape::was_frozen(parameter)) {
      fail("{}: parameter {} has never required a gradient. Call set_requires_grad(true) on it.", name_, i);
    }
    core::require_writable(name_, parameter.array());
    if (const auto known = group_of_.find(&parameter.state()); known != group_of_.end()) {
      fail("{}: parameter {} is already in group {}", name_, i, known->second);
    }
    if (seen.insert(&parameter.state()).second) added.push_back({parameter, groups_.size(), 0, {}});
  }
  if (const std::size_t count = slots_.size() + added.size(); batch_.capacity() < count) batch_.reserve(2 * count);
  groups_.push_back(group);
  for (Slot& slot : added) {
    group_of_.emplace(&slot.parameter.state(), slot.group);
    strays_->hold(slots_.emplace_back(std::move(slot)).parameter);
  }
}

void Optimizer::zero_grad() {
  for (const Slot& slot : slots_) slot.parameter.zero_grad();
}

/// The state follows its parameter to another dtype or device.
void Optimizer::prepare_state(Slot& slot) const {
  const Array& values = slot.parameter.array();
  for (Array& state : std::span(slot.state, formula::state_count(groups_[slot.group].rule))) {
    if (!state.defined()) state = core::full(values.shape(), 0, values.dtype(), values.backend());
    if (state.dtype() != values.dtype() || &state.backend() != &values.backend()) {
      state = core::contiguous(core::moved(state, values.backend()), values.dtype());
    }
  }
}

backend::StepSettings<double> Optimizer::next_settings(std::size_t slot) {
  const Group& group = groups_[slots_[slot].group];
  backend::StepSettings<double> settings = group.settings;
  const int64_t steps = ++slots_[slot].steps;
  if (group.rule != StepRule::adam) return settings;
  if (corrections_.group != slots_[slot].group || corrections_.steps != steps) {
    corrections_ = {slots_[slot].group, steps, 1 - std::pow(settings.beta1, static_cast<double>(steps)),
                    1 / std::sqrt(1 - std::pow(settings.beta2, static_cast<double>(steps)))};
  }
  settings.decay = settings.lr * group.decoupled_decay;
  settings.lr /= corrections_.first;
  settings.correction = corrections_.second;
  return settings;
}

void Optimizer::add_to(program::Signature& signature) const {
  signature.optimizers.push_back(this);
  signature.add_address(this);
  signature.add_identity(strays_);
  for (const Slot& slot : slots_) {
    signature.add_parameter(slot.parameter);
    for (const Array& state : slot.state) signature.add_fixed(state);
  }
}

void Optimizer::step() {
  if (strays_) strays_->check(name_);
  const auto has_been_used = [](const Slot& slot) { return slot.steps > 0 || slot.parameter.grad().defined(); };
  const auto trains = [](const Slot& slot) { return slot.parameter.requires_grad(); };
  if (!has_stepped_ && std::ranges::none_of(slots_, has_been_used) && std::ranges::any_of(slots_, trains)) {
    fail(
        "{}: no parameter has a gradient, and none ever had, so step() would do nothing.\n"
        "Call backward() on the loss first, and zero_grad() before that, not after it.",
        name_);
  }
  has_stepped_ = true;
  // All memory is taken first, so that running out of it changes nothing.
  struct DenseCopy {
    const Slot* slot;
    Array values, gradient;
  };
  std::vector<DenseCopy, core::pool::Allocator<DenseCopy>> copies;
  for (Slot& slot : slots_) {
    if (!is_stepped(slot.parameter)) continue;
    prepare_state(slot);
    const Array &values = slot.parameter.array(), &gradient = slot.parameter.state().node->grad.array();
    if (values.is_contiguous() && gradient.is_contiguous()) continue;
    copies.push_back({&slot, core::clone(values), core::contiguous(gradient)});
  }

  // Neighbours of one rule, dtype and device go to the kernel together.
  backend::StepCall call{};
  const core::Backend* on = nullptr;
  batch_.clear();
  const auto flush = [&] {
    call.tensors = batch_.data();
    call.count = std::ssize(batch_);
    if (call.count > 0) core::launch(*on, &core::Backend::step, call);
    batch_.clear();
  };
  for (auto copy = copies.begin(); Slot & slot : slots_) {
    if (!is_stepped(slot.parameter)) continue;
    const Array &values = slot.parameter.array(), &gradient = slot.parameter.state().node->grad.array();
    const StepRule rule = groups_[slot.group].rule;
    if (rule != call.rule || values.dtype() != call.dtype || &values.backend() != on) flush();
    call.rule = rule;
    call.dtype = values.dtype();
    on = &values.backend();
    values.storage().note_whole_write();
    const bool is_copied = copy != copies.end() && copy->slot == &slot;
    const std::size_t index = &slot - slots_.data();
    backend::StepTensor& entry = batch_.emplace_back();
    entry.parameter = (is_copied ? copy->values : values).address();
    entry.gradient = (is_copied ? copy->gradient : gradient).address();
    entry.state[0] = slot.state[0].address(), entry.state[1] = slot.state[1].address();
    entry.count = values.count();
    entry.settings = next_settings(index);
    constexpr auto kNext = [](void* self, std::size_t i) { return static_cast<Optimizer*>(self)->next_settings(i); };
    if (program::recorder) program::recorder->note_settings({kNext, this, index});
    if (is_copied) ++copy;
  }
  flush();
  for (const DenseCopy& copy : copies) core::copy_into(copy.slot->parameter.array(), copy.values);
}

void Optimizer::require_group(std::size_t group) const {
  if (group >= groups_.size()) fail("{}: there is no group {} among {}", name_, group, groups_.size());
}

double Optimizer::lr(std::size_t group) const {
  require_group(group);
  program::forbid_replay("it reads an optimizer's rate");
  return groups_[group].settings.lr;
}

void Optimizer::set_lr(double new_lr, std::size_t group) {
  require_group(group);
  if (!(new_lr >= 0 && std::isfinite(new_lr))) fail("{}: lr must be finite and not negative, got {}", name_, new_lr);
  program::forbid_replay("it sets an optimizer's rate");
  groups_[group].settings.lr = new_lr;
}

void Optimizer::set_lr(double new_lr) {
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(new_lr, group);
}

}  // namespace reel::optim
