#include "fault.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace reel::detail::check {
namespace {

using std::abs;

/// A difference gives the mean slope over its step, which says nothing of a gradient that swings within that step. A
/// wrong gradient is as wrong all through the step, or else right everywhere but at the point.
bool spans_ripple(const Point& point, const Fault& fault) {
  constexpr double kShrink = 1.7;
  const auto claimed_at = [&](double step) {
    Values values = point.x;
    for (std::size_t i = 0; i < fault.direction.values.size(); ++i) {
      values[fault.direction.first + i] += step * fault.direction.values[i];
    }
    try {
      Point nearby(point.problem, std::move(values));
      return nearby.y.size() == point.y.size() ? fault.direction.dot(nearby.row(fault.weights).gradient) : kNan;
    } catch (const std::exception&) {
      return kNan;  // Outside the domain.
    }
  };
  double coarse = kNan;
  for (int i = 0; i < 6; ++i) {
    const double step = fault.measured.finest * std::pow(kShrink, -i);
    const double fine = (claimed_at(step) + claimed_at(-step)) / 2;
    const double without_curvature = fine + (fine - coarse) / (kShrink * kShrink - 1);
    const double share = (without_curvature - fault.measured.slope) / (fault.claimed - fault.measured.slope);
    if (abs(share) > 0.15 && abs(share - 1) > 0.15) return true;
    coarse = fine;
  }
  return false;
}

/// A forward that is solved to a tolerance is a sawtooth around the true function: smooth pieces of a slightly wrong
/// slope, and jumps that make up for it. This closes in on the roughest place nearby. As the grid gets finer, a sixth
/// difference keeps its size only across a jump.
bool has_small_jumps(Point& point, const Fault& fault, const Row& row) {
  constexpr double kSixth[] = {1, -6, 15, -20, 15, -6, 1};
  constexpr std::size_t kWidth = std::size(kSixth);
  const auto at = [&](double step) { return row.weights.dot(point.change(fault.direction, step)); };
  const double gap = abs(fault.claimed - fault.measured.slope);
  double start = -0.3, spacing = 0.02;
  Values samples;
  for (int i = 0; i <= 30; ++i) samples.push_back(at(start + i * spacing));
  while (true) {
    double roughest = 0;
    std::size_t first = 0;
    for (std::size_t i = 0; i + kWidth <= samples.size(); ++i) {
      const double size = abs(std::inner_product(kSixth, kSixth + kWidth, &samples[i], 0.0));
      if (!std::isfinite(size) || size <= roughest) continue;
      roughest = size;
      first = i;
    }
    const double* values = &samples[first];
    const double slope = std::min(abs(values[1] - values[0]), abs(values[6] - values[5])) / spacing;
    const double rounding = row.noise + point.epsilon * (abs(values[3]) + slope);
    // Teeth of this slope and a smaller jump would be so short that larger steps see past them.
    if (!(roughest > std::max(gap / 2000, 100 * rounding))) return false;
    if (spacing < std::max(1e-10, 100 * point.epsilon)) return roughest < 30 * gap;
    start += static_cast<double>(first) * spacing;
    Values finer{values[0]};
    for (std::size_t i = 1; i < kWidth; ++i) {
      finer.insert(finer.end(), {at(start + (static_cast<double>(i) - 0.5) * spacing), values[i]});
    }
    samples = std::move(finer);
    spacing /= 2;
  }
}

bool slopes_add_up(Point& point, std::mt19937_64& random, const Row& row) {
  Sparse directions[3];
  for (Sparse& direction : directions) direction = point.random_direction(random, 0, point.x.size());
  for (std::size_t j = 0; j < point.x.size(); ++j) {
    directions[2].values[j] = -directions[0].values[j] - directions[1].values[j];
  }
  double sum = 0, error = 0, size = 0;
  for (const Sparse& direction : directions) {
    const auto estimate = point.measure(direction, row);
    if (!estimate) return false;
    sum += estimate->slope;
    error += estimate->error;
    size += abs(estimate->slope);
  }
  return abs(sum) <= 4 * error && (size <= error || error <= 1e-3 * size);
}

}  // namespace

Narrowed narrow(Point& point, const Fault& fault, const Row& row) {
  const auto gap = [&](const Sparse& direction) {
    return direction.dot(row.gradient) - point.slope_at(direction, row, fault.measured.step);
  };
  Sparse direction = fault.direction;
  double total = fault.claimed - fault.measured.slope;
  while (direction.values.size() > 1) {
    const auto middle = direction.values.begin() + std::ssize(direction.values) / 2;
    Sparse low{direction.first, {direction.values.begin(), middle}};
    Sparse high{direction.first + low.values.size(), {middle, direction.values.end()}};
    const double low_gap = gap(low);
    const bool is_low = !std::isfinite(low_gap) || abs(low_gap) >= abs(total - low_gap);
    total = is_low ? low_gap : total - low_gap;
    direction = std::move(is_low ? low : high);
  }
  direction.values = {point.scale[direction.first]};
  if (direction.values[0] == 0) return {};
  const auto contrary = point.ladder(direction, {&row, 1}).finish()[0].contrary;
  Narrowed narrowed{.share = abs(total / (fault.claimed - fault.measured.slope))};
  if (contrary) narrowed.fault = {direction, row.weights, direction.dot(row.gradient), *contrary};
  return narrowed;
}

const char* excuse(Point& point, const Fault& fault, const Row& row) {
  if (point.problem.hasty || !std::isfinite(fault.claimed)) return nullptr;
  if (spans_ripple(point, fault)) {
    return "the gradient swings within the smallest step that rounding allows: a ripple, or a kink";
  }
  if (has_small_jumps(point, fault, row)) {
    return "the forward looks noisy: it has small jumps, as from a solver's tolerance, that may explain its slope";
  }
  return nullptr;
}

bool is_significant(const Point& point, const Fault& fault, const Row& row) {
  const double size = std::max(abs(fault.measured.slope), fault.direction.norm_of_terms(row.gradient));
  return !(abs(fault.claimed - fault.measured.slope) <= point.problem.tolerance * size);
}

bool persists(const Point& point, std::mt19937_64& random, const Fault& fault) {
  const double leeway = fault.direction.values.size() == 1 ? 4 : 1.5;
  Problem problem = point.problem;
  problem.hasty = point.x.size() > kMostColumns;
  int seen = 0;
  for (int attempt = 0; attempt < 4 && seen < 2 && seen + 4 - attempt >= 2; ++attempt) {
    // Moving the other inputs breaks ties among them, but may also leave the domain.
    const bool all = attempt < 2;
    const double size = std::min(fault.measured.step * Ladder::kRatio, 0.01);
    Values values = nudged(point, random, size, all ? 0 : fault.direction.first,
                           all ? point.x.size() : fault.direction.values.size());
    try {
      Point nearby(problem, std::move(values));
      if (nearby.y.size() != point.y.size()) continue;
      const Row row = nearby.row(fault.weights);
      const auto contrary = nearby.ladder(fault.direction, {&row, 1}).finish()[0].contrary;
      if (!contrary) continue;
      const double claimed = fault.direction.dot(row.gradient);
      const double ratio = (claimed - contrary->slope) / (fault.claimed - fault.measured.slope);
      if (std::isfinite(fault.claimed) ? ratio > 1 / leeway && ratio < leeway : !std::isfinite(claimed)) ++seen;
    } catch (const std::exception&) {
      continue;  // Outside the domain.
    }
  }
  return seen == 2;
}

bool is_differentiable(Point& point, std::mt19937_64& random, const Row& row) {
  for (int trial = 0; trial < 10; ++trial) {
    if (!slopes_add_up(point, random, row)) return false;
  }
  return true;
}

Values nudged(const Point& point, std::mt19937_64& random, double size, std::size_t first, std::size_t count) {
  Values values = point.x;
  for (std::size_t j = first; j < first + count; ++j) {
    if (point.scale[j] == 0) continue;
    values[j] -= size * abs(random_signed(random, 0.2, 1)) * (values[j] == 0 ? -point.scale[j] : values[j]);
  }
  return values;
}

}  // namespace reel::detail::check
