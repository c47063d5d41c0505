// Recognises the common mistakes in a backward by the gradients that they give.

#include <algorithm>
#include <cmath>

#include "../../tensor/fail.hpp"
#include "blame.hpp"

namespace reel::detail::check {
namespace {

using std::abs;

constexpr std::size_t kSampleSize = 24;

/// Whether `a` is `factor` times `b`, which is not all zero.
bool matches(const Values& a, const Values& b, double factor = 1, double slack = 2e-4) {
  double largest = 0;
  for (const double value : b) largest = std::max(largest, abs(factor * value));
  const auto near = [&](double p, double q) { return abs(p - factor * q) <= slack * largest; };
  return largest > 0 && std::equal(a.begin(), a.end(), b.begin(), b.end(), near);
}

/// The tape's gradient and the true one, at some elements of the faulty input.
struct Sample {
  std::vector<std::size_t> elements;
  Values claimed, measured;
};

Sample take_sample(Point& point, const Row& row, const Part& part, const Fault& fault) {
  Sample sample;
  // A large op gets fewer elements, and only the step that showed the fault.
  const bool large = point.x.size() > kMostColumns;
  const auto measure = [&](const Sparse& direction) -> std::optional<Estimate> {
    if (!large) return point.measure(direction, row);
    const double slope = point.slope_at(direction, row, fault.measured.step);
    return std::isfinite(slope) ? std::optional(Estimate{slope, 0, fault.measured.step}) : std::nullopt;
  };
  const std::size_t count = std::min(part.size, large ? kSampleSize / 3 : kSampleSize), worst = fault.direction.first;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t element = part.first + (worst - part.first + i * part.size / count) % part.size;
    const double scale = point.scale[element];
    const auto estimate = scale > 0 ? measure({element, {scale}}) : std::nullopt;
    if (!estimate) continue;
    sample.elements.push_back(element);
    sample.claimed.push_back(row.gradient[element]);
    sample.measured.push_back(estimate->slope / scale);
  }
  return sample;
}

/// The slope of each output.
Values slopes_along(Point& point, const Sparse& direction, double step) {
  Values slopes = point.change(direction, step);
  const Values behind = point.change(direction, -step);
  for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - behind[i]) / (2 * step);
  return slopes;
}

/// Whether the gradient is the true one with its last two axes swapped.
bool is_transposed(const Sample& sample, const Row& row, const Part& part, const Shape& shape) {
  if (shape.rank() < 2) return false;
  const auto columns = static_cast<std::size_t>(shape.back()), rows = static_cast<std::size_t>(shape[shape.rank() - 2]);
  Values swapped;
  for (const std::size_t element : sample.elements) {
    const std::size_t inner = (element - part.first) % (rows * columns);
    swapped.push_back(row.gradient[element - inner + inner % columns * rows + inner / columns]);
  }
  return matches(swapped, sample.measured);
}

}  // namespace

std::string diagnose(Point& point, const Fault& fault) {
  if (!std::isfinite(fault.claimed)) {
    return "a division by zero, or zero times infinity";
  }
  std::mt19937_64 random(point.problem.seed);
  const Row row = point.row(point.random_weights(random, 0, point.y.size()));
  const Row other = point.row(point.random_weights(random, 0, point.y.size()));
  const std::size_t worst = fault.direction.first;
  const Part& part = point.input_at(worst);
  const auto of_input = [&](const Row& from) {
    return Values(from.gradient.data() + part.first, from.gradient.data() + part.first + part.size);
  };
  const Values gradient = of_input(row);
  if (std::all_of(gradient.begin(), gradient.end(), [](double value) { return value == 0; })) {
    return "this input gets no gradient";
  }
  if (gradient == of_input(other)) return "the upstream gradient is ignored: multiply by it";

  const Sample sample = take_sample(point, row, part, fault);
  if (matches(sample.claimed, sample.measured)) return {};  // Too slight for a pattern.
  if (matches(sample.claimed, sample.measured, -1)) return kWrongSign;
  if (is_transposed(sample, row, part, point.problem.inputs[part.index].value.shape())) {
    return "the gradient is transposed";
  }
  const double step = std::cbrt(point.epsilon);
  if (part.size == point.y.size() && part.size > 1 &&
      matches(gradient, slopes_along(point, {part.first, row.weights.values}, step * point.scale[worst]))) {
    return "the backward applies the same map as the forward, where it needs the transposed one";
  }

  // What each output adds to the gradient of the worst element.
  Values terms = slopes_along(point, {worst, {1}}, step * point.scale[worst]);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] *= row.weights.values[i];
  std::erase(terms, 0.0);
  const auto is_gradient = [&](double term) { return matches({row.gradient[worst]}, {term}); };
  if (terms.size() > 1 && std::any_of(terms.begin(), terms.end(), is_gradient)) {
    return core::text("a missing sum: {} outputs use this element, and only one of them adds to its gradient",
                      terms.size());
  }

  const Sparse measured{0, sample.measured};
  const double factor = measured.dot(sample.claimed) / measured.dot(sample.measured);
  const double slack = std::min(2e-4, abs(factor - 1) / 10);
  if (sample.elements.size() > 1 && matches(sample.claimed, sample.measured, factor, slack)) {
    const bool is_mean = terms.size() > 1 && matches({factor * static_cast<double>(terms.size())}, {1});
    return core::text("{}: the gradient is {:.5g} times what it should be{}", kWrongFactor, factor,
                      is_mean ? ", as with a mean in place of a sum" : "");
  }
  return {};
}

}  // namespace reel::detail::check
