// Saves and loads an optimizer's state. docs/files.md lists its keys.

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../backends/formulas/optimizers.hpp"
#include "../../tensor/fail.hpp"
#include "optimizers.hpp"

namespace reel::optim {

using namespace detail;

namespace {

bool is_root(backend::StepRule rule, int state) {
  return formula::with_rule(rule, [&]<class Rule>(Rule) { return (Rule::kRoots >> state & 1) != 0; });
}

std::string state_key(const std::string& parameter, int state, bool root) {
  return core::text("{}.{}{}", parameter, root ? "root" : "state", state);
}

/// A group's options, but for its rate, under the names that users give them. Adam's betas come first.
std::vector<std::pair<const char*, double>> options_of(const Group& group) {
  using enum backend::StepRule;
  const backend::StepSettings<double>& given = group.settings;
  const std::pair decay{"weight_decay", given.weight_decay + group.decoupled_decay};
  if (group.rule == adam) return {{"beta1", given.beta1}, {"beta2", given.beta2}, {"eps", given.eps}, decay};
  if (group.rule == rmsprop) return {{"momentum", given.beta1}, {"alpha", given.beta2}, {"eps", given.eps}, decay};
  if (group.rule == adadelta) return {{"rho", given.beta2}, {"eps", given.eps * given.eps}, decay};
  return {{"momentum", given.beta1}, {"nesterov", given.nesterov}, decay};
}

/// Adam's averages start at 0, so after t steps they have grown to 1 - beta^t of their full size, which a step divides
/// out. This factor gives an average the size that another beta expects. Without it, steps could be many times too
/// long.
double regrowth(double saved_beta, double beta, int64_t steps) {
  const auto t = static_cast<double>(steps);
  return steps == 0 ? 1 : (1 - std::pow(beta, t)) / (1 - std::pow(saved_beta, t));
}

}  // namespace

Tensors Optimizer::parameter_list() const {
  Tensors parameters;
  for (const Slot& slot : slots_) parameters.push_back(slot.parameter);
  return parameters;
}

StateDict Optimizer::shared_state(const core::StateNames& names) const {
  StateDict state;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    state[core::text("{}.lr.{}", name_, i)] = full({}, lr(i), {DType::f64});
    for (const auto& [option, value] : options_of(groups_[i]))
      state[core::text("{}.{}.{}", name_, option, i)] = full({}, value, {DType::f64});
  }
  for (std::size_t i = 0; const Slot& slot : slots_) {
    const std::string& name = names[i++];
    const backend::StepRule rule = groups_[slot.group].rule;
    state[name + ".group"] = full({}, slot.group);
    state[name + ".steps"] = full({}, slot.steps);
    for (int k = 0; k < formula::state_count(rule); ++k) {
      state[state_key(name, k, is_root(rule, k))] =
          slot.state[k].defined() ? Tensor(slot.state[k])
                                  : zeros({}, {slot.parameter.dtype()}).expand(slot.parameter.shape());
    }
  }
  return names.with_checksums(std::move(state));
}

StateDict Optimizer::state_dict() const { return core::cloned(shared_state(core::StateNames(parameter_list()))); }

void Optimizer::load_state_dict(const StateDict& state) {
  core::Changes changes;
  stage_load(core::as_saved(state), core::StateNames(parameter_list()), changes);
  changes.commit();
}

void Optimizer::stage_load(core::SavedState state, const core::StateNames& names, core::Changes& changes) {
  std::size_t used = 0;
  const auto entry = [&](const std::string& key, const Shape& shape) -> const core::SavedTensor& {
    const auto found = state.find(key);
    if (found == state.end() || found->second.shape != shape) {
      core::fail(
          "{}: the state has no '{}' of shape {}. It must come from the same kind of optimizer, over parameters of the "
          "same names (those without one in the same order), and have a momentum if this one does.",
          name_, key, shape);
    }
    ++used;
    return found->second;
  };
  const auto number = [&](const std::string& key) { return Tensor(entry(key, {}).read()); };
  std::vector<std::vector<double>> saved_options(groups_.size());
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const double rate = number(core::text("{}.lr.{}", name_, i)).item();
    if (!(rate >= 0 && std::isfinite(rate))) core::fail("{}: the state has the learning rate {}", name_, rate);
    changes.add([this, i, rate] { groups_[i].settings.lr = rate; });
    for (const auto& [option, value] : options_of(groups_[i])) {
      const std::string key = core::text("{}.{}.{}", name_, option, i);
      // Older states do not have the options.
      const double saved = saved_options[i].emplace_back(state.contains(key) ? number(key).item() : value);
      if (saved == value) continue;
      if (key.find(".beta") != std::string::npos && !(saved >= 0 && saved < 1))
        core::fail("{}: the state has the {} {}", name_, option, saved);
      // A run may go on with other options on purpose, so this cannot be an error.
      const std::string note = core::text("reel: {}'s group {} was saved with {} = {:.15g}, and goes on with {:.15g}\n",
                                          name_, i, option, saved, value);
      changes.add([note] { std::fputs(note.c_str(), stderr); });
    }
  }
  // Format 1 numbers the parameters, says nothing of their groups, and has averages of squares in place of their roots.
  const bool is_format_1 =
      std::ranges::none_of(state, [](const auto& saved) { return saved.first.ends_with(".group"); });
  if (!is_format_1) state = names.checked(name_, std::move(state), ".group");
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    const std::string name = is_format_1 ? std::to_string(i) : names[i];
    if (const auto group = is_format_1 ? slot.group : number(name + ".group").item<std::size_t>();
        group != slot.group) {
      core::fail("{}: '{}' was saved in group {}, but is now in group {}. Add the groups in the same order.", name_,
                 name, group, slot.group);
    }
    const auto steps = number(name + ".steps").item<int64_t>();
    if (steps < 0 || steps == INT64_MAX) core::fail("{}: the state has the step count {}", name_, steps);
    changes.add([&slot, steps] { slot.steps = steps; });
    prepare_state(slot);
    const backend::StepRule rule = groups_[slot.group].rule;
    for (int k = 0; k < formula::state_count(rule); ++k) {
      core::SavedTensor saved = entry(state_key(name, k, is_root(rule, k) && !is_format_1), slot.parameter.shape());
      if (is_root(rule, k) && is_format_1) {
        saved = {saved.shape, saved.dtype, [read = saved.read] { return sqrt(Tensor(read())).array(); }};
      }
      const backend::StepSettings<double>& settings = groups_[slot.group].settings;
      const double saved_beta = saved_options[slot.group][k], beta = k == 0 ? settings.beta1 : settings.beta2;
      if (rule == backend::StepRule::adam && saved_beta != beta) {
        const double growth = regrowth(saved_beta, beta, steps), factor = is_root(rule, k) ? std::sqrt(growth) : growth;
        saved = {saved.shape, saved.dtype, [read = saved.read, factor] { return (Tensor(read()) * factor).array(); }};
      }
      saved.stage(slot.state[k], changes);
    }
  }
  if (used != state.size())
    core::fail(
        "{}: the state has {} entries, but this optimizer only {}. It needs the same groups and parameters, and a "
        "momentum if that had one.",
        name_, state.size(), used);
}

}  // namespace reel::optim
