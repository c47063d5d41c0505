#include "blame.hpp"

#include <algorithm>
#include <cmath>

#include "../../tensor/fail.hpp"
#include "../derivatives/custom_op.hpp"
#include "../ops/elementwise.hpp"

namespace reel::detail::check {
namespace {

using core::text;
using std::abs;
using tape::Trace;

bool is_finite(const Tensor& x) {
  const Values values = x.defined() ? x.to_vector<double>() : Values();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

/// <weights, after - before>, without the terms that are not finite.
double weighted_change(const Tensor& weights, const Tensor& before, const Tensor& after) {
  if (!weights.defined() || !before.defined()) return 0;
  const Values w = weights.to_vector<double>(), from = before.to_vector<double>(), to = after.to_vector<double>();
  double sum = 0;
  for (std::size_t i = 0; i < w.size(); ++i) {
    if (const double term = w[i] * (to[i] - from[i]); std::isfinite(term)) sum += term;
  }
  return sum;
}

bool same_ops(const Trace& a, const Trace& b) {
  return std::equal(a.calls.begin(), a.calls.end(), b.calls.begin(), b.calls.end(), [](const auto& p, const auto& q) {
    return std::string_view(p.node->op->name) == q.node->op->name && p.node->shape == q.node->shape &&
           p.inputs.size() == q.inputs.size();
  });
}

struct Suspect {
  const Trace::Call* call = nullptr;
  int off_tape = -1;   ///< An input that changes, and yet has no history.
  bool faint = false;  ///< Whether rounding in a backward that subtracts could explain it.
  const Trace::Call* kinked = nullptr;
  double all_imbalance = 0;  ///< The sizes of all nodes' imbalances, added up.
};

/// An input of the call that differs between two runs, though the tape takes it for a constant; or -1.
int moving_constant(const Trace::Call& call, const Trace::Call& moved) {
  for (int i = 0; i < std::ssize(call.node->edges()); ++i) {
    if (call.node->edges()[i] || !call.inputs[i].defined() || !moved.inputs[i].defined()) continue;
    if (!is_float(call.inputs[i].dtype())) continue;
    const Values before = call.inputs[i].to_vector<double>(), after = moved.inputs[i].to_vector<double>();
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    if (!std::equal(before.begin(), before.end(), after.begin(), after.end(), same)) return i;
  }
  return -1;
}

/// The imbalance that rounding in a node's backward may cause. If its inputs are of an ordinary size, a tiny slope may
/// be a difference such as 1 - p, and so have the rounding error of 1.
double rounding_imbalance(const Point& point, const Trace::Step& step, const Trace::Call& call,
                          const Trace::Call& moved) {
  const auto largest = [](const Tensor& x) { return x.numel() == 0 ? 0 : where(isfinite(x), abs(x), 0).max().item(); };
  const double grad = largest(step.grad);
  double terms = grad * largest(moved.result - call.result);
  for (int i = 0; i < std::ssize(call.node->edges()); ++i) {
    if (!step.given[i].defined() || !call.inputs[i].defined()) continue;
    const double size = largest(call.inputs[i]);
    terms +=
        (largest(step.given[i]) + (size >= 1 && size <= 1e9 ? grad : 0)) * largest(moved.inputs[i] - call.inputs[i]);
  }
  return 30 * point.epsilon * terms;
}

/// Along any direction, a node must balance: <its gradient, the change of its result> is the sum over its inputs of
/// <the gradient that it gave, the change of that input>. The imbalances add up to the fault, so one must be large.
Suspect find_imbalance(Point& point, const Fault& fault, double step_size) {
  const double steps[] = {step_size * Ladder::kRatio, step_size};
  Trace runs[2][2];
  for (int size = 0; size < 2; ++size) {
    for (int side = 0; side < 2; ++side) {
      point.change(fault.direction, side == 0 ? steps[size] : -steps[size], &runs[size][side]);
      if (!same_ops(point.trace, runs[size][side])) return {};
    }
  }
  Suspect suspect;
  const double gap = abs(fault.claimed - fault.measured.slope);
  double largest = gap / 1000, largest_kink = gap / 10;
  for (const Trace::Step& step : point.trace.steps) {
    const Trace::Call* call = point.trace.call_of(step.node.get());
    if (!call) continue;
    const auto index = call - point.trace.calls.data();
    const auto imbalance = [&](const Trace::Call& moved) {
      double sum = weighted_change(step.grad, call->result, moved.result);
      for (std::size_t i = 0; i < step.given.size(); ++i) {
        sum -= weighted_change(step.given[i], call->inputs[i], moved.inputs[i]);
      }
      return sum;
    };
    double odd[2], even[2];
    for (int size = 0; size < 2; ++size) {
      const double ahead = imbalance(runs[size][0].calls[index]), behind = imbalance(runs[size][1].calls[index]);
      odd[size] = (ahead - behind) / (2 * steps[size]);
      even[size] = (ahead + behind) / (2 * steps[size]);
    }
    // Curvature shrinks with the step, and a kink looks different from its two sides. A wrong backward does neither.
    const double kink = abs(extrapolate_kink(even[0], even[1]));
    const double excess = abs(extrapolate(odd[0], odd[1])) - abs(odd[0] - odd[1]) / 2 - kink;
    suspect.all_imbalance += abs(extrapolate(odd[0], odd[1])) + abs(odd[0] - odd[1]);
    if (kink > largest_kink) {
      largest_kink = kink;
      suspect.kinked = call;
    }
    if (excess > largest) {
      largest = excess;
      suspect.call = call;
      suspect.faint = excess * steps[0] <= rounding_imbalance(point, step, *call, runs[0][0].calls[index]);
      suspect.off_tape = moving_constant(*call, runs[0][0].calls[index]);
    }
  }
  return suspect;
}

/// A step that suits the whole function may be too large for one of its ops. The best leaves no other imbalance.
Suspect find_imbalance(Point& point, const Fault& fault) {
  const auto misfit = [&](const Suspect& suspect) {
    return abs(std::log(suspect.all_imbalance / abs(fault.claimed - fault.measured.slope)));
  };
  Suspect best;
  for (double step = fault.measured.step; misfit(best) > 0.1 && step > fault.measured.step / 1e4; step /= 20) {
    const Suspect suspect = find_imbalance(point, fault, step);
    if (misfit(suspect) < misfit(best)) best = suspect;
  }
  return best;
}

/// The first node whose backward turned a finite gradient into one that is not.
Suspect find_overflow(const Point& point) {
  for (const Trace::Step& step : point.trace.steps) {
    if (is_finite(step.grad) && !std::all_of(step.given.begin(), step.given.end(), is_finite)) {
      return {point.trace.call_of(step.node.get())};
    }
  }
  return {};
}

/// "mul (#4 on the tape)", as `tape_table` numbers it.
std::string describe(const Point& point, const tape::Node& node) {
  if (!point.problem.alone.empty()) return point.problem.alone;
  const auto nodes = tape::nodes_in_order(point.results);
  const auto place = std::find(nodes.begin(), nodes.end(), &node);
  const std::string name = node.extras && !node.extras->name.empty() ? text(", '{}'", node.extras->name) : "";
  return place == nodes.end() ? node.op->name
                              : text("{} (#{} on the tape{})", node.op->name, place - nodes.begin(), name);
}

/// The derivative, and both its values.
std::string describe(const Point& point, const Fault& fault) {
  const bool one_input = fault.direction.values.size() == 1, one_output = fault.weights.values.size() == 1;
  const double unit = (one_input ? fault.direction.values[0] : 1) * (one_output ? fault.weights.values[0] : 1);
  const std::size_t element = fault.direction.first;
  return text("d {} / d {}: backward gives {:.7g}, finite differences give {:.7g} (+- {:.1g})",
              one_output ? point.output_element(fault.weights.first) : "(a weighted sum of the outputs)",
              one_input ? text("{} at {:.7g}", point.input_element(element), point.x[element])
                        : text("(a direction in {})", point.problem.inputs[point.input_at(element).index].label),
              fault.claimed / unit + 0.0, fault.measured.slope / unit + 0.0, abs(fault.measured.error / unit));
}

std::string likely_mistake(Point& point, const Fault& fault) {
  const std::string mistake = diagnose(point, fault);
  return mistake.empty() ? "" : "\n  likely mistake: " + mistake;
}

/// Checks a custom op by itself, on the inputs that it had. Empty if that finds nothing.
std::string check_alone(Problem problem, bool proven) {
  const auto is_large = [](const Input& input) {
    return input.checked && static_cast<std::size_t>(input.value.numel()) > kMostColumns;
  };
  problem.hasty = proven && std::ranges::any_of(problem.inputs, is_large);
  Point point(problem);
  const std::optional<Fault> fault = search(point).fault;
  return fault ? "\n  in the op:       " + describe(point, *fault) + likely_mistake(point, *fault) : "";
}

}  // namespace

std::optional<Problem> op_alone(const Point& point, const Trace::Call& call) {
  const Problem& whole = point.problem;
  Problem problem{tape::custom_function(*call.node->op), {}, whole.seed, whole.tolerance, whole.create_graph};
  if (!problem.function) return {};
  problem.alone = describe(point, *call.node);
  for (int i = 0; i < std::ssize(call.node->edges()); ++i) {
    const Tensor& value = call.inputs[i];
    problem.inputs.push_back({text("input {}", i),
                              value.defined() ? value.contiguous() : value,
                              static_cast<bool>(call.node->edges()[i]),
                              {},
                              true});
  }
  return problem;
}

GradcheckReport blame(Point& point, const Fault& fault) {
  point.row(fault.weights);
  const bool finite = std::isfinite(fault.claimed);
  const Suspect suspect = finite ? find_imbalance(point, fault) : find_overflow(point);
  const bool is_alone = !point.problem.alone.empty();
  const std::string symptom = (is_alone ? "\n  in the op:       " : "\n  in the function: ") + describe(point, fault);
  const auto without_culprit = [&](const std::string& reason) {
    return GradcheckReport{fault.isolated ? Verdict::inconclusive : Verdict::fail, {}, reason + symptom};
  };
  const char* const kCut = "through detach(), item(), a raw pointer or NoGrad";
  if (!suspect.call) {
    if (suspect.kinked) {
      return without_culprit(text("{} is at a kink, and the slope that it chooses there does not suit the function",
                                  describe(point, *suspect.kinked->node)));
    }
    return without_culprit(
        text("no single op is wrong. Values may leave the tape {}, or a hook may change a gradient", kCut));
  }

  const Trace::Call& call = *suspect.call;
  const std::string op = describe(point, *call.node);
  if (call.inside) {
    return {Verdict::fail, call.inside->op->name,
            text("the backward of {} has a wrong derivative, at {}{}", call.inside->op->name, op, symptom)};
  }
  if (suspect.off_tape >= 0) {
    return without_culprit(
        text("input {} of {} depends on the function's inputs, but has left the tape {}", suspect.off_tape, op, kCut));
  }
  // A large function that is nothing but the op would only be searched again.
  const bool searched = is_alone || (point.trace.calls.size() == 1 && point.x.size() > kMostColumns && !fault.isolated);
  const std::optional<Problem> alone = searched ? std::nullopt : op_alone(point, call);
  std::string details = alone ? check_alone(*alone, !fault.isolated) : "";
  if (details.empty() && fault.isolated && !searched) {
    return without_culprit(text("{} is at a kink, a tie or the edge of its domain", op));
  }
  if (details.empty()) details = likely_mistake(point, fault);
  if (suspect.faint && details.find(kWrongSign) == std::string::npos &&
      details.find(kWrongFactor) == std::string::npos) {
    return {Verdict::inconclusive, {}, text("the gradient through {} is lost in rounding{}", op, symptom)};
  }
  return {Verdict::fail, call.node->op->name,
          text("the backward of {} {}{}{}", op, finite ? "is wrong" : "gives NaN or an infinity", symptom, details)};
}

}  // namespace reel::detail::check
