#include "optim.hpp"

#include <cmath>
#include <unordered_map>

#include "../autograd/ops/creation.hpp"
#include "../autograd/record.hpp"
#include "../autograd/unlisted.hpp"
#include "../backends/formulas/optimizers.hpp"

namespace reel::optim {
namespace {

using backend::StepRule;
using core::Array;
using core::fail;

int state_count(StepRule rule) {
  return formula::with_rule(rule, []<class Rule>(Rule) { return Rule::kStates; });
}

std::string lr_key(const char* optimizer, std::size_t group) { return core::text("{}.lr.{}", optimizer, group); }
std::string steps_key(std::size_t slot) { return core::text("{}.steps", slot); }
std::string state_key(std::size_t slot, int state) { return core::text("{}.state{}", slot, state); }

}  // namespace

void Optimizer::add(const Tensors& parameters, const Group& group) {
  if (parameters.empty()) fail("{}: the list of parameters is empty. Was each layer passed to add()?", name_);
  std::unordered_map<const tape::State*, std::size_t> group_of;
  for (const Slot& slot : slots_) group_of.emplace(&slot.parameter.state(), slot.group);
  std::vector<Slot> added;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    if (!parameter.is_leaf() || parameter.array().is_expanded() || !is_float(parameter.dtype())) {
      fail(
          "{}: parameter {} cannot be trained. It must be a float, not expanded, and not the result of a recorded op:\n"
          "call set_requires_grad(true) after the last op that makes it.",
          name_, i);
    }
    if (!parameter.requires_grad() && !parameter.state().frozen_node) {
      fail("{}: parameter {} has never required a gradient. Call set_requires_grad(true) on it.", name_, i);
    }
    const auto [entry, is_new] = group_of.emplace(&parameter.state(), groups_.size());
    if (entry->second != groups_.size()) fail("{}: parameter {} is already in group {}", name_, i, entry->second);
    if (is_new) added.push_back({parameter, groups_.size(), 0, {}});
  }
  groups_.push_back(group);
  for (Slot& slot : added) tape::mark_listed(slots_.emplace_back(std::move(slot)).parameter);
}

void Optimizer::zero_grad() {
  for (const Slot& slot : slots_) slot.parameter.zero_grad();
}

backend::StepTensor Optimizer::prepare(Slot& slot, const Array& values, const Array& gradient) const {
  const Group& group = groups_[slot.group];
  backend::StepTensor entry{values.data(), gradient.data(), {}, values.count(), group.settings};
  for (int i = 0; i < state_count(group.rule); ++i) {
    // The state follows its parameter to another dtype or device.
    Array& state = slot.state[i];
    if (!state.defined()) state = core::full(values.shape(), 0, values.dtype(), values.backend());
    if (state.dtype() != values.dtype() || &state.backend() != &values.backend()) {
      state = core::contiguous(core::moved(state, values.backend()), values.dtype());
    }
    entry.state[i] = state.data();
  }
  const auto steps = static_cast<double>(++slot.steps);
  if (group.rule == StepRule::adam) {
    entry.settings.shrink = 1 - group.settings.lr * group.decoupled_decay;
    entry.settings.lr /= 1 - std::pow(group.settings.beta1, steps);
    entry.settings.correction = 1 / std::sqrt(1 - std::pow(group.settings.beta2, steps));
  }
  return entry;
}

void Optimizer::step() {
  if (const std::string name = tape::take_unlisted_parameter(); !name.empty()) {
    fail(
        "{}: a gradient reached the module parameter {}, which no optimizer holds and no parameters() call has "
        "listed.\n"
        "If its layer is a plain member, pass it to add(). If it should not train, freeze it with "
        "set_requires_grad(false).",
        name_, name);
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
  for (Slot& slot : slots_) {
    const tape::State& state = slot.parameter.state();
    if (!state.node || !state.node->grad.defined() || state.array.count() == 0) continue;
    const Array &values = state.array, &gradient = state.node->grad.array();
    const StepRule rule = groups_[slot.group].rule;
    if (rule != call.rule || values.dtype() != call.dtype || &values.backend() != on) flush();
    call.rule = rule;
    call.dtype = values.dtype();
    on = &values.backend();
    ++values.storage().version;
    if (values.is_contiguous() && gradient.is_contiguous()) {
      batch_.push_back(prepare(slot, values, gradient));
      continue;
    }
    const Array dense_values = core::clone(values), dense_gradient = core::contiguous(gradient);
    batch_.push_back(prepare(slot, dense_values, dense_gradient));
    flush();
    core::copy_into(values, dense_values);
  }
  flush();
}

void Optimizer::require_group(std::size_t group) const {
  if (group >= groups_.size()) fail("{}: there is no group {} among {}", name_, group, groups_.size());
}

double Optimizer::lr(std::size_t group) const {
  require_group(group);
  return groups_[group].settings.lr;
}

void Optimizer::set_lr(double new_lr, std::size_t group) {
  require_group(group);
  if (!(new_lr >= 0 && std::isfinite(new_lr))) fail("{}: lr must be finite and not negative, got {}", name_, new_lr);
  groups_[group].settings.lr = new_lr;
}

void Optimizer::set_lr(double new_lr) {
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(new_lr, group);
}

StateDict Optimizer::state_dict() const {
  StateDict state;
  for (std::size_t i = 0; i < groups_.size(); ++i) state[lr_key(name_, i)] = full({}, lr(i), {DType::f64});
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    state[steps_key(i)] = full({}, slot.steps);
    for (int k = 0; k < state_count(groups_[slot.group].rule); ++k) {
      state[state_key(i, k)] =
          slot.state[k].defined() ? Tensor(core::clone(slot.state[k])) : zeros_like(slot.parameter);
    }
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  std::size_t used = 0;
  const auto entry = [&](const std::string& key, const Shape& shape) -> const Tensor& {
    const auto found = state.find(key);
    if (found == state.end() || found->second.shape() != shape) {
      fail(
          "{}: the state has no '{}' of shape {}. It must come from the same kind of optimizer, over the same "
          "parameters.",
          name_, key, shape);
    }
    ++used;
    return found->second;
  };
  std::vector<Group> groups = groups_;
  std::vector<Slot> slots = slots_;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const double rate = groups[i].settings.lr = entry(lr_key(name_, i), {}).item();
    if (!(rate >= 0 && std::isfinite(rate))) fail("{}: the state has the learning rate {}", name_, rate);
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    slot.steps = entry(steps_key(i), {}).item<int64_t>();
    if (slot.steps < 0 || slot.steps == INT64_MAX) fail("{}: the state has the step count {}", name_, slot.steps);
    for (int k = 0; k < state_count(groups[slot.group].rule); ++k) {
      slot.state[k] = core::clone(entry(state_key(i, k), slot.parameter.shape()).array());
    }
  }
  if (used != state.size()) fail("{}: the state has {} entries, but this optimizer only {}", name_, state.size(), used);
  groups_ = std::move(groups);
  slots_ = std::move(slots);
}

}  // namespace reel::optim
