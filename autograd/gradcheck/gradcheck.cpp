#include "gradcheck.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <ostream>

#include "../../tensor/fail.hpp"
#include "../derivatives/custom_op.hpp"
#include "../grad.hpp"
#include "../ops/creation.hpp"
#include "blame.hpp"

namespace reel {
namespace detail::check {
namespace {

using core::text;
using std::abs;

/// The same problem in another dtype, and maybe on another device.
Problem converted(Problem problem, DType dtype, std::optional<Device> device) {
  for (Input& input : problem.inputs) {
    if (holds_floats(input.value)) input.value = input.value.to(dtype);
    if (input.value.defined() && device) input.value = input.value.to(*device);
  }
  return problem;
}

std::string summary(const Outcome& outcome) {
  std::string checked = outcome.derivatives > 0 ? text("{} derivatives", outcome.derivatives) : "";
  if (outcome.directions > 0) checked += text("{}{} directions", checked.empty() ? "" : " and ", outcome.directions);
  checked += " agree with finite differences";
  if (outcome.bands > 0) checked += text("; no fault in {} bands of small entries", outcome.bands);
  if (outcome.kinks > 0) checked += text("; {} at a kink or tie lie between its two slopes", outcome.kinks);
  return checked;
}

GradcheckReport examine(Point& point);

/// Where the whole function is too coarse to judge, its custom ops seldom are: no loss blurs their outputs. If they are
/// all right, and only reel's own ops join them, the chain rule gives the rest.
GradcheckReport examine_ops(const Point& point, bool only_coarse, GradcheckReport whole) {
  bool intact = !point.trace.escaped;
  std::size_t count = 0;
  std::string doubt;
  for (const tape::Node* node : tape::nodes_in_order(point.results)) {
    intact = intact && !(node->extras && !node->extras->hooks.empty());
    const tape::Trace::Call* call = point.trace.call_of(node);
    const std::optional<Problem> problem = call ? op_alone(point, *call) : std::nullopt;
    if (!problem) continue;
    Point alone(*problem);
    GradcheckReport report = examine(alone);
    if (report.verdict == Verdict::fail) return report;
    if (!report && doubt.empty()) doubt = text("; in {} alone, {}", problem->alone, report.reason);
    ++count;
  }
  if (count > 0 && doubt.empty() && intact && only_coarse && point.epsilon >= FLT_EPSILON) {
    return {Verdict::pass,
            {},
            text("each custom op agrees with finite differences when checked alone ({} in all); the "
                 "whole function agrees as far as its rounding shows",
                 count)};
  }
  whole.reason += doubt;
  return whole;
}

GradcheckReport examine_whole(Point& point, const Outcome& outcome) {
  GradcheckReport report{outcome.doubt.empty() ? Verdict::pass : Verdict::inconclusive, {}, outcome.doubt};
  if (report) report.reason = summary(outcome);
  if (outcome.fault) report = blame(point, *outcome.fault);
  if (report.verdict == Verdict::fail || (report && outcome.kinks == 0) || point.x.empty()) return report;

  // A kink or an edge could hide a fault, which a point nearby will show.
  std::mt19937_64 random(point.problem.seed);
  std::optional<Point> nearby;
  try {
    nearby.emplace(point.problem, nudged(point, random, 0.01, 0, point.x.size()));
  } catch (const std::exception&) {
    return report;  // Outside the domain.
  }
  const Outcome there = search(*nearby);
  if (there.fault && !there.fault->isolated) return blame(*nearby, *there.fault);
  if (report && !there.doubt.empty()) return {Verdict::inconclusive, {}, "near a kink, " + there.doubt};
  // Between the two slopes of a whole direction there is room for any one entry to be wrong.
  if (report && there.kinks > 0 && there.directions > 0) {
    return {Verdict::inconclusive, {}, "steps cross kinks, both here and at a point nearby"};
  }
  return report;
}

GradcheckReport examine(Point& point) {
  const Outcome outcome = search(point);
  GradcheckReport report = examine_whole(point, outcome);
  if (report.verdict != Verdict::inconclusive || !point.problem.alone.empty() || point.trace.calls.size() < 2) {
    return report;
  }
  return examine_ops(point, outcome.only_coarse && !outcome.fault, std::move(report));
}

/// The gradient for weights on the outputs, as a function of the inputs and of those weights.
Problem gradient_problem(const Point& point) {
  Problem problem = point.problem;
  std::mt19937_64 random(problem.seed);
  for (Input& input : problem.inputs) input.may_be_unused = true;
  for (const Part& part : point.outputs) {
    const Tensor& result = point.results[part.index];
    const Tensor weights = from_data(point.random_weights(random, part.first, part.size).values, result.shape(),
                                     {.dtype = result.dtype(), .device = result.device()});
    problem.inputs.push_back({text("the gradient of output {}", part.index), weights, true, {}, true});
  }
  problem.function = [&point](const Tensors& all) {
    const Tensors results = point.problem.function(all);
    Tensors roots, targets;
    GradOptions options{.create_graph = true, .allow_unused = true};
    for (std::size_t i = 0; i < point.outputs.size(); ++i) {
      if (!results.at(point.outputs[i].index).requires_grad()) continue;
      roots.push_back(results[point.outputs[i].index]);
      options.grad_outputs.push_back(all[point.problem.inputs.size() + i]);
    }
    for (const Part& part : point.inputs) targets.push_back(all[part.index]);
    return grad(roots, targets, options);
  };
  return problem;
}

double largest_size(const double* values, std::size_t count) {
  double largest = 0;
  for (std::size_t i = 0; i < count; ++i) largest = std::max(largest, std::isfinite(values[i]) ? abs(values[i]) : 0);
  return largest;
}

/// Compares the gradients of another way to compute the function with those at `reference`, which have passed.
GradcheckReport compare(Point& reference, const Problem& problem) {
  Point point(problem);
  if (point.y.size() != reference.y.size()) return {Verdict::fail, {}, "the outputs have other shapes"};
  std::mt19937_64 random(problem.seed);
  const Sparse weights = reference.random_weights(random, 0, reference.y.size());
  const Row expected = reference.row(weights), got = point.row(weights);
  const double overall = largest_size(expected.gradient.data(), expected.gradient.size());
  std::string difference;
  double worst = 1;
  for (const Part& part : reference.inputs) {
    const double allowed = problem.tolerance * largest_size(expected.gradient.data() + part.first, part.size) +
                           100 * point.epsilon * overall;
    for (std::size_t j = part.first; j < part.first + part.size; ++j) {
      const double excess = abs(got.gradient[j] - expected.gradient[j]) / allowed;
      if (!std::isfinite(expected.gradient[j]) || excess <= worst) continue;
      worst = std::isnan(excess) ? kInfinity : excess;
      difference = text("the gradient of {} is {:.7g}, not {:.7g}", reference.input_element(j), got.gradient[j],
                        expected.gradient[j]);
    }
  }
  if (difference.empty()) return {Verdict::pass, {}, "the gradients are the same"};

  // Either a backward is wrong there, or the forward is another function, or rounding has moved both.
  if (GradcheckReport own = examine(point); own.verdict == Verdict::fail) return own;
  const double moved = abs(weights.dot(point.y) - weights.dot(reference.y));
  if (std::isfinite(moved) && moved > 100 * got.noise + problem.tolerance * weights.norm_of_terms(reference.y)) {
    return {Verdict::fail, {}, difference + ", and the outputs differ by more than rounding"};
  }
  return {Verdict::inconclusive, {}, difference + ", which rounding may explain"};
}

/// A backward that throws is a failure, not a mistake in the call.
template <class Check>
GradcheckReport guarded(Check check) {
  try {
    return check();
  } catch (const tape::BackwardError& error) {
    return {Verdict::fail, error.op.what(), error.what()};
  }
}

Point starting_point(const Problem& problem, const GradcheckOptions& options) {
  try {
    return Point(problem);
  } catch (const Error& error) {
    if (options.dtype != DType::f64 || std::string_view(error.what()).find("f64") == std::string_view::npos) throw;
    core::fail("{}\ngradcheck works on f64 copies. For a kernel that takes only float, pass {{.dtype = DType::f32}}.",
               error.what());
  }
}

GradcheckReport run_stages(const Problem& given, const GradcheckOptions& options) {
  const Problem problem =
      converted(given, options.dtype, options.compare_device ? Device::cpu() : options.compare_device);
  Point point = starting_point(problem, options);
  GradcheckReport report = guarded([&] { return examine(point); });
  const auto add_stage = [&](const std::string& title, auto check) {
    if (report.verdict == Verdict::fail || point.x.empty() || point.y.empty()) return;
    GradcheckReport stage = guarded(check);
    stage.reason = title + ", " + stage.reason;
    if (stage.verdict == Verdict::fail || (report && !stage)) {
      report = std::move(stage);
    } else if (report) {
      report.reason += "; " + stage.reason;
    }
  };
  if (options.order == 2) {
    Problem on_tape = problem;
    on_tape.create_graph = true;
    add_stage("with create_graph", [&] { return compare(point, on_tape); });
    add_stage("at second order", [&] {
      const Problem second = gradient_problem(point);
      Point at(second);
      return examine(at);
    });
  }
  if (options.compare_dtype || options.compare_device) {
    const DType dtype = options.compare_dtype.value_or(DType::f64);
    const std::string where = options.compare_device ? " on " + to_string(*options.compare_device) : "";
    add_stage(text("in {}{}", dtype, where),
              [&] { return compare(point, converted(given, dtype, options.compare_device)); });
  }
  return report;
}

void require_valid(const GradcheckOptions& options) {
  if (options.order != 1 && options.order != 2) core::fail("gradcheck: order must be 1 or 2, got {}", options.order);
  if (!(options.tolerance > 0 && options.tolerance < 0.1)) {
    core::fail("gradcheck: tolerance must be above 0 and below 0.1, got {}", options.tolerance);
  }
  for (const DType dtype : {options.dtype, options.compare_dtype.value_or(DType::f64)}) {
    if (!is_float(dtype)) core::fail("gradcheck: a dtype must be f32 or f64, got {}", dtype);
  }
  if (options.dtype != DType::f64 && (options.compare_dtype || options.compare_device)) {
    core::fail("gradcheck: a comparison is with f64, so it cannot go with dtype {}", options.dtype);
  }
}

}  // namespace

GradcheckReport run(const tape::Function& function, const Tensors& inputs, const Named& state,
                    const GradcheckOptions& options) {
  require_valid(options);
  const GradMode mode(true);
  const tape::Unobserved hidden;
  const auto on_arguments = [&](const Tensors& all) {
    return function({all.begin(), all.begin() + std::ssize(inputs)});
  };
  Problem problem{on_arguments, {}, options.seed, options.tolerance};
  const auto wants_grad = [](const Tensor& x) { return x.defined() && x.requires_grad(); };
  const bool chosen = std::any_of(inputs.begin(), inputs.end(), wants_grad);
  std::string constants;
  for (const Tensor& input : inputs) {
    const bool checked = chosen ? wants_grad(input) : holds_floats(input);
    const std::string label = text("input {}", problem.inputs.size());
    if (!checked && holds_floats(input)) constants += text("; {} requires no gradient", label);
    problem.inputs.push_back({label, input.defined() ? Tensor(input.array()) : input, checked});
  }
  for (const auto& [name, tensor] : state) {
    problem.inputs.push_back({name, Tensor(tensor.array()), tensor.requires_grad(), tensor});
  }
  GradcheckReport report = run_stages(problem, options);
  if (report) report.reason += constants;
  report.seed = options.seed;
  return report;
}

GradcheckReport run_plain(const CustomOp& op, const Tensor& x, GradcheckOptions options) {
  options.dtype = x.dtype();
  return run([&](const Tensors& in) { return Tensors{op(in)}; }, {x}, {}, options);
}

}  // namespace detail::check

std::ostream& operator<<(std::ostream& out, Verdict verdict) {
  constexpr const char* kNames[] = {"pass", "fail", "inconclusive"};
  return out << kNames[static_cast<int>(verdict)];
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << "gradcheck (seed " << report.seed << "): " << report.verdict << ": " << report.reason;
}

}  // namespace reel
