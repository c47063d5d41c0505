#include "schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/subscript.hpp"
#include "../../tensor/fail.hpp"

namespace reel::optim {

using namespace detail;

namespace {

using core::fail;

bool is_rate(double value) { return value >= 0 && std::isfinite(value); }

void require_rate(const char* op, const char* name, double value) {
  if (!is_rate(value)) fail("{}: {} must be finite and not negative, got {}", op, name, value);
}

void require_steps(const char* op, const char* name, int64_t value) {
  if (value < 1) fail("{}: {} must be at least 1, got {}", op, name, value);
}

double ratio(int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

auto step_rate(int64_t step_size, StepLROptions options) {
  require_steps("StepLR", "step_size", step_size);
  require_rate("StepLR", "gamma", options.gamma);
  return [=](double base, int64_t step) {
    const int64_t drops = step / step_size;
    return base * std::pow(options.gamma, drops);
  };
}

auto cosine_rate(int64_t total_steps, CosineOptions options) {
  require_steps("CosineAnnealingLR", "total_steps", total_steps);
  require_rate("CosineAnnealingLR", "eta_min", options.eta_min);
  if (options.warmup < 0 || options.warmup >= total_steps) {
    fail("CosineAnnealingLR: warmup must be at least 0 and below the {} steps in all, got {}", total_steps,
         options.warmup);
  }
  return [=](double base, int64_t step) {
    if (step < options.warmup) return base * ratio(step + 1, options.warmup + 1);
    const double angle = std::numbers::pi * ratio(step - options.warmup, total_steps - options.warmup);
    return std::lerp(options.eta_min, base, (1 + std::cos(angle)) / 2);
  };
}

auto linear_rate(LinearLROptions options) {
  require_rate("LinearLR", "start_factor", options.start_factor);
  require_rate("LinearLR", "end_factor", options.end_factor);
  require_steps("LinearLR", "total_iters", options.total_iters);
  return [=](double base, int64_t step) {
    return base * std::lerp(options.start_factor, options.end_factor, std::min(ratio(step, options.total_iters), 1.0));
  };
}

}  // namespace

Schedule::Schedule(const char* name, Optimizer& optimizer, Rate rate)
    : name_(name), optimizer_(&optimizer), rate_(std::move(rate)) {
  move_to(0, {});
}

/// Groups that `bases` lacks join it with their present rates.
std::vector<double> Schedule::rates_at(int64_t step, std::vector<double>& bases) const {
  while (bases.size() < optimizer_->group_count()) bases.push_back(optimizer_->lr(bases.size()));
  std::vector<double> rates;
  for (const double base : bases) {
    rates.push_back(rate_(base, step));
    if (!is_rate(rates.back())) fail("{}: the learning rate at step {} would be {}", name_, step, rates.back());
  }
  return rates;
}

void Schedule::move_to(int64_t step, std::vector<double> bases) {
  std::vector<double> rates = rates_at(step, bases);
  for (std::size_t group = 0; group < rates.size(); ++group) optimizer_->set_lr(rates[group], group);
  steps_ = step;
  bases_ = std::move(bases);
  rates_ = std::move(rates);
}

void Schedule::step() {
  for (std::size_t group = 0; group < rates_.size(); ++group) {
    if (optimizer_->lr(group) == rates_[group]) continue;
    fail(
        "{}: something else has changed the learning rate from {} to {}, and this step would undo that.\n"
        "Schedules do not chain: use one LambdaLR, or the cosine's warmup. On resuming, load the schedule's state too.",
        name_, rates_[group], optimizer_->lr(group));
  }
  move_to(steps_ + 1, bases_);
}

StateDict Schedule::state_dict() const {
  return {{core::text("{}.steps", name_), full({}, steps_)}, {"base_lrs", from_data(bases_, {bases_.size()})}};
}

void Schedule::load_state_dict(const StateDict& state) {
  core::Changes changes;
  stage_load(core::as_saved(state), changes);
  changes.commit();
}

void Schedule::stage_load(const core::SavedState& state, core::Changes& changes) {
  const auto steps = state.find(core::text("{}.steps", name_)), saved = state.find("base_lrs");
  if (state.size() != 2 || steps == state.end() || saved == state.end() || !steps->second.shape.empty() ||
      saved->second.shape.rank() != 1 || static_cast<std::size_t>(saved->second.shape[0]) > optimizer_->group_count()) {
    fail("{0}: the state must come from a {0} over the same parameter groups", name_);
  }
  const auto step = Tensor(steps->second.read()).item<int64_t>();
  if (step < 0 || step == INT64_MAX) fail("{}: the state has the step count {}", name_, step);
  const auto bases = Tensor(saved->second.read()).to_vector<double>();
  std::vector<double> checked = bases;
  rates_at(step, checked);
  // The rates of groups that it lacks are known only once the optimizer has loaded too.
  changes.add([this, step, bases] { move_to(step, bases); });
}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, const StepLROptions& options)
    : Schedule("StepLR", optimizer, step_rate(step_size, options)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t total_steps, const CosineOptions& options)
    : Schedule("CosineAnnealingLR", optimizer, cosine_rate(total_steps, options)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : Schedule("LinearLR", optimizer, linear_rate(options)) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor)
    : Schedule("LambdaLR", optimizer, [factor = std::move(factor)](double base, int64_t step) {
        if (!factor) fail("LambdaLR: the function is empty");
        return base * factor(step);
      }) {}

void Schedule::step_to(const std::function<double(double)>& change) {
  std::vector<double> rates(optimizer_->group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = change(optimizer_->lr(group));
  move_to(steps_ + 1, std::move(rates));
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options)
    : Schedule("ReduceLROnPlateau", optimizer, [](double base, int64_t) { return base; }),
      options_(options),
      best_(HUGE_VAL) {
  if (!(options.factor >= 0 && options.factor < 1))
    fail("ReduceLROnPlateau: factor must be from 0 to below 1, got {}", options.factor);
  require_rate("ReduceLROnPlateau", "threshold", options.threshold);
  require_rate("ReduceLROnPlateau", "min_lr", options.min_lr);
}

void ReduceLROnPlateau::step(double metric) {
  const double value = options_.mode == Goal::min ? metric : -metric;
  const bool is_best = value < (std::isinf(best_) ? best_ : best_ - options_.threshold * std::abs(best_));
  if (is_best) best_ = value;
  bad_steps_ = is_best || cooling_ > 0 ? 0 : bad_steps_ + 1;
  cooling_ = std::max<int64_t>(cooling_ - 1, 0);
  const bool drops = bad_steps_ > options_.patience;
  if (drops) bad_steps_ = 0, cooling_ = options_.cooldown;
  step_to(
      [&](double rate) { return drops ? std::min(rate, std::max(rate * options_.factor, options_.min_lr)) : rate; });
}

StateDict ReduceLROnPlateau::state_dict() const {
  StateDict state = Schedule::state_dict();
  state["plateau"] = tensor({best_, bad_steps_, cooling_}, {DType::f64});
  return state;
}

void ReduceLROnPlateau::stage_load(const core::SavedState& state, core::Changes& changes) {
  core::SavedState rest = state;
  const auto own = rest.extract("plateau");
  if (!own || own.mapped().shape != Shape{3}) fail("ReduceLROnPlateau: the state must come from a ReduceLROnPlateau");
  const Tensor values(own.mapped().read());
  Schedule::stage_load(rest, changes);
  changes.add([this, best = values[0].item(), counts = values.to_vector<int64_t>()] {
    best_ = best;
    bad_steps_ = std::clamp<int64_t>(counts[1], 0, INT64_MAX - 1);
    cooling_ = std::max<int64_t>(counts[2], 0);
  });
}

}  // namespace reel::optim
