#include "lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <unordered_set>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/products.hpp"
#include "../../autograd/tape/node.hpp"
#include "../../tensor/fail.hpp"
#include "../parameters.hpp"

namespace reel::optim {

using namespace detail;

namespace {

using core::fail;

/// The loss at some length along the direction of a search. Vectors are f64, whatever the parameters are.
struct Trial {
  double length, loss, slope;
  Tensor gradient;
};

/// The minimum of the cubic through two trials' losses and slopes, within bounds.
double cubic_minimum(const Trial& a, const Trial& b, double low, double high) {
  const double mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::copysign(std::sqrt(mixed * mixed - a.slope * b.slope), b.length - a.length);
  const double length = b.length - (b.length - a.length) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root);
  return std::isfinite(length) ? std::clamp(length, low, high) : (low + high) / 2;
}

/// A length at which the loss has fallen enough and the slope has flattened, or else the best one found.
Trial search_line(const std::function<Trial(double)>& evaluate, const Trial& start, double length, double resolution) {
  constexpr double kDecrease = 1e-4, kFlattening = 0.9;
  constexpr int kMostTrials = 25;
  // `best` has the lowest loss so far. Once there is a `beyond`, an acceptable length lies between the two.
  Trial best = start;
  std::optional<Trial> beyond;
  for (int count = 0; count < kMostTrials; ++count) {
    const Trial trial = evaluate(length), before = best;
    const bool has_fallen = trial.loss <= start.loss + kDecrease * length * start.slope && trial.loss < best.loss;
    if (!has_fallen || !std::isfinite(trial.slope)) {
      beyond = trial;
    } else if (std::abs(trial.slope) <= -kFlattening * start.slope) {
      return trial;
    } else {
      if (trial.slope * (beyond ? beyond->length - best.length : 1) >= 0) beyond = best;
      best = trial;
    }
    if (!beyond) {
      length = cubic_minimum(before, best, 1.1 * length, 10 * length);
      continue;
    }
    const auto [low, high] = std::minmax(best.length, beyond->length);
    if (high - low < resolution) break;
    length = cubic_minimum(best, *beyond, std::lerp(low, high, 0.1), std::lerp(low, high, 0.9));
  }
  return best;
}

double largest(const Tensor& vector) { return abs(vector).max().item(); }

}  // namespace

LBFGS::LBFGS(const Tensors& parameters, const LBFGSOptions& options) : options_(options) {
  if (parameters.empty()) fail("LBFGS: the list of parameters is empty. Was each layer passed to add()?");
  if (!(options.lr > 0 && std::isfinite(options.lr)) || options.max_iter < 1 || options.history_size < 1) {
    fail("LBFGS: lr, max_iter and history_size must be positive, got {}, {} and {}", options.lr, options.max_iter,
         options.history_size);
  }
  std::unordered_set<const tape::State*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_leaf() || (!parameters[i].requires_grad() && !tape::was_frozen(parameters[i]))) {
      fail(
          "LBFGS: parameter {} is not a leaf that requires a gradient. Call set_requires_grad(true) after the last op "
          "that makes it.",
          i);
    }
    if (seen.insert(&parameters[i].state()).second) parameters_.push_back(parameters[i]);
  }
}

void LBFGS::zero_grad() {
  for (const Tensor& parameter : parameters_) parameter.zero_grad();
}

StateDict LBFGS::shared_state(const core::StateNames& names) const {
  StateDict state{{"LBFGS.changes", full({}, std::ssize(history_))}};
  for (int k = 0; const auto& [s, y, curvature] : history_) {
    int64_t start = 0;
    for (std::size_t i = 0; i < parameters_.size(); start += parameters_[i++].numel()) {
      const auto piece = [&](const Tensor& all) {
        return all.slice(0, start, start + parameters_[i].numel()).reshape(parameters_[i].shape());
      };
      state[core::text("{}.s{}", names[i], k)] = piece(s);
      state[core::text("{}.y{}", names[i], k)] = piece(y);
    }
    state[core::text("LBFGS.curvature{}", k++)] = full({}, curvature, {DType::f64});
  }
  return names.with_checksums(std::move(state));
}

StateDict LBFGS::state_dict() const { return core::cloned(shared_state(core::StateNames(parameters_))); }

void LBFGS::load_state_dict(const StateDict& state) {
  core::Changes changes;
  stage_load(core::as_saved(state), core::StateNames(parameters_), changes);
  changes.commit();
}

void LBFGS::stage_load(core::SavedState state, const core::StateNames& names, core::Changes& changes) {
  const auto read = [&](const std::string& key, const Shape& shape) {
    const auto found = state.find(key);
    if (found == state.end() || found->second.shape != shape) {
      fail(
          "LBFGS: the state has no '{}' of shape {}. It must come from an LBFGS over parameters of the same names "
          "(those without one in the same order).",
          key, shape);
    }
    return Tensor(found->second.read()).to(DType::f64).to(parameters_[0].device());
  };
  const auto joined = [&](char vector, int k) {
    Tensors pieces;
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      pieces.push_back(read(core::text("{}.{}{}", names[i], vector, k), parameters_[i].shape()));
    return nn::parameters_to_vector(pieces).clone();
  };
  const double count = read("LBFGS.changes", {}).item();
  state = names.checked("LBFGS", std::move(state), ".s0");
  const auto history = std::make_shared<std::deque<Change>>();
  for (int k = 0; k < count; ++k) {
    const double curvature = read(core::text("LBFGS.curvature{}", k), {}).item();
    if (!(curvature > 0)) fail("LBFGS: the state has the curvature {}", curvature);
    history->push_back({joined('s', k), joined('y', k), curvature});
    if (std::ssize(*history) > options_.history_size) history->pop_front();
  }
  if (1 + static_cast<double>(1 + 2 * parameters_.size()) * count != static_cast<double>(state.size())) {
    fail("LBFGS: the state has {} entries, which do not make its {} changes of {} parameters", state.size(), count,
         parameters_.size());
  }
  changes.add([this, history] { history_.swap(*history); });
}

/// The two-loop recursion: minus the gradient, times the inverse Hessian that the history suggests.
Tensor LBFGS::direction(const Tensor& gradient) const {
  Tensor d = -gradient;
  if (history_.empty()) return d;
  std::vector<double> shares(history_.size());
  for (std::size_t i = history_.size(); i-- > 0;) {
    shares[i] = dot(history_[i].s, d).item() / history_[i].curvature;
    d -= shares[i] * history_[i].y;
  }
  d *= history_.back().curvature / dot(history_.back().y, history_.back().y).item();
  for (std::size_t i = 0; const auto& [s, y, curvature] : history_)
    d += (shares[i++] - dot(y, d).item() / curvature) * s;
  return d;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  const NoGrad guard;
  int64_t calls = 0;
  Tensor first_loss;
  const auto measure = [&] {
    const GradMode mode(true);
    zero_grad();
    const Tensor loss = closure();
    const auto has_gradient = [](const Tensor& parameter) { return parameter.grad().defined(); };
    if (std::ranges::none_of(parameters_, has_gradient)) loss.backward();
    if (std::ranges::none_of(parameters_, has_gradient)) fail("LBFGS: the closure's loss depends on no parameter");
    Tensors gradients;
    for (const Tensor& parameter : parameters_)
      gradients.push_back(has_gradient(parameter) ? parameter.grad() : zeros_like(parameter));
    if (calls++ == 0) first_loss = loss.detach();
    return Trial{0, loss.item(), 0, nn::parameters_to_vector(gradients).to(DType::f64)};
  };

  Trial now = measure();
  if (!std::isfinite(now.loss) || !std::isfinite(largest(now.gradient)))
    fail("LBFGS: the loss, {}, or its gradient is not finite where the step starts", now.loss);
  const int64_t most_calls = options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4);
  for (int64_t i = 0; i < options_.max_iter && largest(now.gradient) > options_.tolerance_grad; ++i) {
    const Tensor origin = nn::parameters_to_vector(parameters_).to(DType::f64), d = direction(now.gradient);
    const auto move = [&](double length) { nn::vector_to_parameters(origin + length * d, parameters_); };
    const auto evaluate = [&](double length) {
      move(length);
      Trial trial = measure();
      return Trial{length, trial.loss, dot(trial.gradient, d).item(), trial.gradient};
    };
    const Trial start{0, now.loss, dot(now.gradient, d).item(), now.gradient};
    const double length = options_.lr * (history_.empty() ? std::min(1.0, 1 / abs(d).sum().item()) : 1);
    try {
      now = search_line(evaluate, start, length, options_.tolerance_change / largest(d));
    } catch (...) {
      move(0);
      throw;
    }
    move(now.length);
    if (now.length == 0) {
      // The history may have led astray, so the plain gradient gets one try.
      if (history_.empty()) break;
      history_.clear();
      continue;
    }
    Change change{now.length * d, now.gradient - start.gradient, now.length * (now.slope - start.slope)};
    const bool has_settled =
        largest(change.s) <= options_.tolerance_change || start.loss - now.loss < options_.tolerance_change;
    if (change.curvature > 0) history_.push_back(std::move(change));
    if (std::ssize(history_) > options_.history_size) history_.pop_front();
    if (has_settled || calls >= most_calls) break;
  }
  return first_loss;
}

}  // namespace reel::optim
