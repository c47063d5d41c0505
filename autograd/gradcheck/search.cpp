#include "search.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "../../tensor/fail.hpp"

namespace reel::detail::check {
namespace {

using std::abs;

/// A tensor gets a call of the function per element while these calls touch no more elements than this.
constexpr std::size_t kWorkPerTensor = 2'000'000;
/// The same for the blocks that a direction is cut into, each of which takes some 20 calls.
constexpr std::size_t kWorkInBlocks = 30'000'000, kMostBlocks = 512;
/// Each band of small entries lies this far below the one before.
constexpr double kBandRatio = 100;
constexpr int kMostBands = 4;
/// The rows that weigh all outputs. They come first.
constexpr std::size_t kDenseRows = 2;
/// After this many disagreements have come to nothing, the rest are only doubts.
constexpr int kMostFalseAlarms = 12;

const char* explain(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::precision: return "rounding hides the change that a step makes: precision is lost";
    case Obstacle::roughness: return "finite differences do not settle: the function jumps, or is too steep or noisy";
    case Obstacle::domain: return "a step leaves the function's domain, or the gradient is not finite";
    case Obstacle::kink: return "the function has a kink or a tie";
    case Obstacle::kink_outside: return "the function has a kink, and the gradient is not between its two slopes";
  }
  return "";
}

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

class Search {
 public:
  explicit Search(Point& point) : point_(point), random_(point.problem.seed) {}

  Outcome run() {
    if (point_.x.empty() || point_.y.empty()) {
      outcome_.doubt = point_.x.empty() ? "no float input has an element" : "no float output has an element";
      return outcome_;
    }
    add_rows();
    find_sizes();
    for (const Part& part : point_.inputs) add_probes(part);
    // The worst first. Their order is settled before any is examined, which takes far more calls.
    std::multimap<double, Probe*, std::greater<>> order;
    for (Probe& probe : probes_) order.emplace(probe.ladder->discrepancy() / unit(probe.direction), &probe);
    for (const auto& [discrepancy, probe] : order) {
      examine(*probe);
      if (proven()) return outcome_;
    }
    for (const Part& part : point_.inputs) check_small_entries(part);
    for (std::size_t i = 0; i < order.size(); ++i) {
      if (!sharpen(probes_[i])) break;
    }
    if (!proven()) find_doubts();
    return outcome_;
  }

 private:
  struct Probe {
    Sparse direction;
    bool needed;  ///< Whether a pass rests on it. The others only look for faults.
    std::optional<Ladder> ladder;
    std::vector<Finding> findings;
  };

  struct Narrowed {
    std::optional<Fault> fault = {};  ///< If the element is wrong by itself.
    double share = 0;                 ///< Its share of the disagreement.
  };

  static double unit(const Sparse& direction) { return direction.values.size() == 1 ? direction.values[0] : 1; }
  bool affordable(std::size_t count, std::size_t most) const {
    return count <= 2 || (count <= most && count * point_.work <= kWorkPerTensor);
  }
  bool proven() const { return outcome_.fault && !outcome_.fault->isolated; }
  std::size_t input_of(const Sparse& direction) const {
    return &point_.input_at(direction.first) - point_.inputs.data();
  }
  /// The error in a slope that a pass allows: a few tolerances of the input's largest entry. It is the same along a
  /// direction, where one wrong entry must still show, though it may move by only half its scale.
  double allowed(const Sparse& direction) const {
    const bool is_column = direction.values.size() == 1 && direction.values[0] == point_.scale[direction.first];
    return (is_column ? 5 : 2.5) * point_.problem.tolerance * sizes_[input_of(direction)];
  }
  /// The rows that must be resolved for a pass.
  std::size_t first_needed_row() const { return rows_.size() > kDenseRows ? kDenseRows : 0; }
  void doubt(std::string reason) {
    if (outcome_.doubt.empty()) outcome_.doubt = std::move(reason);
  }
  std::string place(const Sparse& direction) const {
    if (direction.values.size() == 1) return point_.input_element(direction.first);
    return point_.problem.inputs[point_.input_at(direction.first).index].label;
  }

  void add_rows() {
    const std::size_t count = point_.y.size();
    rows_.push_back(point_.row(point_.random_weights(random_, 0, count)));
    // Each output gets a weight of each sign.
    Sparse opposite = point_.random_weights(random_, 0, count);
    for (std::size_t i = 0; i < count; ++i) {
      opposite.values[i] = std::copysign(opposite.values[i], -rows_[0].weights.values[i]);
    }
    rows_.push_back(point_.row(std::move(opposite)));
    if (count == 1 || !affordable(count, kMostRows)) return;
    for (std::size_t i = 0; i < count; ++i) {
      if (std::isfinite(point_.y[i])) rows_.push_back(point_.row(point_.random_weights(random_, i, 1)));
    }
  }

  /// The size of an element's entries in the rows from `first_row` on, times its scale.
  double entry_size(std::size_t element, std::size_t first_row) const {
    double largest = 0;
    for (std::size_t i = first_row; i < rows_.size(); ++i) {
      const double size = abs(rows_[i].gradient[element]) * point_.scale[element];
      if (std::isfinite(size)) largest = std::max(largest, size);
    }
    return largest;
  }

  void find_sizes() {
    for (const Part& part : point_.inputs) {
      double& size = sizes_.emplace_back(0);
      for (std::size_t i = 0; i < part.size; ++i) size = std::max(size, entry_size(part.first + i, first_needed_row()));
    }
    // A gradient that cancels to zero, as a bias before a normalisation does, has no size of its own.
    const double largest = std::ranges::max(sizes_);
    for (double& size : sizes_) {
      if (size <= 1000 * point_.epsilon * largest) size = largest;
    }
  }

  Probe& add_probe(Sparse direction, bool needed = true) {
    Probe& probe = probes_.emplace_back();
    probe.direction = std::move(direction);
    probe.needed = needed;
    const bool capped = needed && probe.direction.values.size() > 1 && allowed(probe.direction) > 0;
    probe.ladder = point_.ladder(probe.direction, rows_, capped ? allowed(probe.direction) : kInfinity);
    return probe;
  }

  void add_probes(const Part& part) {
    if (affordable(part.size, kMostColumns)) {
      for (std::size_t j = part.first; j < part.first + part.size; ++j) {
        if (point_.scale[j] == 0) continue;
        add_probe({j, {point_.scale[j]}});
        outcome_.derivatives += rows_.size() > kDenseRows ? rows_.size() - kDenseRows : 1;
      }
      return;
    }
    add_probe(point_.random_direction(random_, part.first, part.size));
    // Uphill, the terms add up rather than cancel, so an error that they share stands far above the noise.
    Sparse uphill = point_.random_direction(random_, part.first, part.size);
    for (std::size_t i = 0; i < part.size; ++i) {
      const double slope = rows_[0].gradient[part.first + i];
      if (slope != 0) uphill.values[i] = std::copysign(uphill.values[i], slope);
    }
    add_probe(std::move(uphill), false);
    outcome_.directions += 2;
  }

  /// Large entries drown the errors of small ones. So these directions move only the elements with small entries.
  void check_small_entries(const Part& part) {
    if (affordable(part.size, kMostColumns)) return;
    double limit = sizes_[&part - point_.inputs.data()];
    std::size_t previous = part.size;
    for (int band = 0; band < kMostBands && !proven(); ++band) {
      limit /= kBandRatio;
      Sparse direction = point_.random_direction(random_, part.first, part.size);
      std::size_t count = 0;
      for (std::size_t i = 0; i < part.size; ++i) {
        if (entry_size(part.first + i, 0) >= limit) direction.values[i] = 0;
        count += direction.values[i] != 0 ? 1 : 0;
      }
      if (count == 0 || std::exchange(previous, count) == count) continue;
      Probe& probe = add_probe(std::move(direction), false);
      examine(probe);
      ++outcome_.bands;
      if (!(probe.findings[0].bound < limit / kBandRatio)) return;  // The next band would be lost in rounding.
    }
  }

  /// How many times too coarse the probe is for a pass. A kink is judged otherwise.
  double excess(const Probe& probe) const {
    double worst = 0;
    for (std::size_t i = first_needed_row(); i < rows_.size(); ++i) {
      const Finding& finding = probe.findings[i];
      if (finding.obstacle != Obstacle::kink) worst = std::max(worst, finding.bound / allowed(probe.direction));
    }
    return worst;
  }

  /// Replaces a direction that is too coarse by blocks of it. Says whether a pass is still possible.
  bool sharpen(Probe& probe) {
    const double over = excess(probe);
    if (proven() || !probe.needed || over <= 1) return !proven();
    // Independent errors grow with the square root of their number.
    const std::size_t size = probe.direction.values.size();
    const double wanted = std::min(std::ceil(3 * over * over), static_cast<double>(size));
    const std::size_t most = std::min(kMostBlocks, kWorkInBlocks / point_.work);
    if (size == 1 || !std::isfinite(over) || blocks_ >= most || !outcome_.doubt.empty()) return false;
    const std::size_t count = std::min(static_cast<std::size_t>(wanted), std::max<std::size_t>(2, most / 4));
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t from = size * i / count, to = size * (i + 1) / count;
      Probe& block = add_probe(point_.random_direction(random_, probe.direction.first + from, to - from));
      ++blocks_;
      examine(block);
      // Where every element moves the same few outputs, a block is as coarse as the whole.
      const bool no_gain = excess(block) > std::max(2.0, i == 0 ? 0.6 * over : over);
      if (no_gain || !sharpen(block)) return false;
    }
    outcome_.directions += count - 1;
    probe.needed = false;
    return true;
  }

  void examine(Probe& probe) {
    probe.findings = probe.ladder->finish();
    probe.ladder.reset();
    const bool all_finite = std::all_of(point_.y.begin(), point_.y.end(), [](double y) { return std::isfinite(y); });
    const Row* worst = nullptr;
    Fault fault{};
    double worst_gap = -1;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const auto& measured = probe.findings[i].contrary;
      if (!measured) continue;
      const double claimed = probe.direction.dot(rows_[i].gradient);
      // A zero weight times another output's infinite slope is NaN, and nobody's fault.
      if (!std::isfinite(claimed) && (i >= kDenseRows || !all_finite)) continue;
      // One output says more than a sum of all.
      const double gap = i < kDenseRows ? 0 : abs((claimed - measured->slope) / rows_[i].weights.values[0]);
      if (gap <= worst_gap) continue;
      worst_gap = gap;
      worst = &rows_[i];
      fault = {probe.direction, worst->weights, claimed, *measured};
    }
    if (!worst) return;
    if (false_alarms_ < kMostFalseAlarms && pursue(fault, *worst)) return;
    ++false_alarms_;
    if (is_significant(fault, *worst)) {
      doubt(core::text("at {} the gradient differs from the slope, but not at points nearby: a kink or a tie",
                       place(probe.direction)));
    }
  }

  /// Says whether it has found a fault that is also there at points nearby.
  bool pursue(Fault fault, const Row& row) {
    auto [element, share] = fault.direction.values.size() > 1 ? narrow(fault, row) : Narrowed{};
    if (const char* reason = excuse(element ? *element : fault, row)) {
      if (element || is_significant(fault, row)) doubt(core::text("at {}, {}", place(fault.direction), reason));
      return false;
    }
    if (element && persists(*element)) {
      outcome_.fault = std::move(element);
      return true;
    }
    // An error that all elements share may show only in their sum. One element's error must show by itself.
    if (!(share > 0.25) && is_significant(fault, row) && persists(fault)) {
      outcome_.fault = std::move(fault);
      return true;
    }
    if (element) fault = std::move(*element);
    const bool gross = !(abs(fault.claimed - fault.measured.slope) < abs(fault.measured.slope) / 10);
    if (!outcome_.fault && gross && is_significant(fault, row) && is_differentiable(row)) {
      fault.isolated = true;
      outcome_.fault = std::move(fault);
    }
    return false;
  }

  /// Why finite differences may be wrong here, and the gradient right; or null.
  const char* excuse(const Fault& fault, const Row& row) {
    if (point_.problem.hasty || !std::isfinite(fault.claimed)) return nullptr;
    if (spans_ripple(point_, fault)) {
      return "the gradient swings within the smallest step that rounding allows: a ripple, or a kink";
    }
    if (has_small_jumps(point_, fault, row)) {
      return "the forward looks noisy: it has small jumps, as from a solver's tolerance, that may explain its slope";
    }
    return nullptr;
  }

  /// Along a direction, many errors within the tolerance can add up to more than that of one element.
  bool is_significant(const Fault& fault, const Row& row) const {
    const double size = std::max(abs(fault.measured.slope), fault.direction.norm_of_terms(row.gradient));
    return !(abs(fault.claimed - fault.measured.slope) <= point_.problem.tolerance * size);
  }

  /// Halves the direction down to one element, keeping the half that disagrees more.
  Narrowed narrow(const Fault& fault, const Row& row) {
    const auto gap = [&](const Sparse& direction) {
      return direction.dot(row.gradient) - point_.slope_at(direction, row, fault.measured.step);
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
    direction.values = {point_.scale[direction.first]};
    if (direction.values[0] == 0) return {};
    const auto contrary = point_.ladder(direction, {&row, 1}).finish()[0].contrary;
    Narrowed narrowed{.share = abs(total / (fault.claimed - fault.measured.slope))};
    if (contrary) narrowed.fault = {direction, row.weights, direction.dot(row.gradient), *contrary};
    return narrowed;
  }

  /// A wrong backward is about as wrong nearby. A tie, or a freak of rounding, is not.
  bool persists(const Fault& fault) {
    const double leeway = fault.direction.values.size() == 1 ? 4 : 1.5;
    Problem problem = point_.problem;
    problem.hasty = point_.x.size() > kMostColumns;
    int seen = 0;
    for (int attempt = 0; attempt < 4 && seen < 2 && seen + 4 - attempt >= 2; ++attempt) {
      // Moving the other inputs breaks ties among them, but may also leave the domain.
      const bool all = attempt < 2;
      const double size = std::min(fault.measured.step * Ladder::kRatio, 0.01);
      Values values = nudged(point_, random_, size, all ? 0 : fault.direction.first,
                             all ? point_.x.size() : fault.direction.values.size());
      try {
        Point nearby(problem, std::move(values));
        if (nearby.y.size() != point_.y.size()) continue;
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

  /// The median of equal values is smooth along each axis. But its slopes along two directions seldom add up.
  bool is_differentiable(const Row& row) {
    for (int trial = 0; trial < 10; ++trial) {
      if (!slopes_add_up(row)) return false;
    }
    return true;
  }

  bool slopes_add_up(const Row& row) {
    Sparse directions[3];
    for (Sparse& direction : directions) direction = point_.random_direction(random_, 0, point_.x.size());
    for (std::size_t j = 0; j < point_.x.size(); ++j) {
      directions[2].values[j] = -directions[0].values[j] - directions[1].values[j];
    }
    double sum = 0, error = 0, size = 0;
    for (const Sparse& direction : directions) {
      const auto estimate = point_.measure(direction, row);
      if (!estimate) return false;
      sum += estimate->slope;
      error += estimate->error;
      size += abs(estimate->slope);
    }
    return abs(sum) <= 4 * error && (size <= error || error <= 1e-3 * size);
  }

  /// Tied elements that move together stay tied, so their gradients must add up.
  void check_ties(const Part& part) {
    Sparse together{part.first, Values(part.size)};
    const double size = *std::max_element(&point_.scale[part.first], &point_.scale[part.first] + part.size);
    for (std::size_t i = 0; i < part.size; ++i) together.values[i] = point_.scale[part.first + i] > 0 ? size : 0;
    for (const Finding& finding : point_.ladder(together, rows_).finish()) {
      // Kinks that nearly cancel leave a larger error.
      if (!finding.contrary || finding.contrary->error > point_.problem.tolerance * abs(finding.contrary->slope))
        continue;
      doubt(core::text("the gradients of tied elements of {} do not add up", place(together)));
    }
  }

  /// A pass says that each input's gradient is right to a few tolerances of its largest entry.
  void find_doubts() {
    for (std::size_t i = 0; i < point_.inputs.size(); ++i) {
      const Input& input = point_.problem.inputs[point_.inputs[i].index];
      if (!rows_[0].reached[i] && !input.may_be_unused && point_.inputs[i].size > 0) {
        doubt(core::text("the function does not use {}. Does it capture the tensor, in place of taking its argument?",
                         input.label));
      }
    }
    const auto nan = std::find_if(point_.y.begin(), point_.y.end(), [](double y) { return std::isnan(y); });
    if (nan != point_.y.end()) doubt(point_.output_element(nan - point_.y.begin()) + " is NaN: outside the domain");

    std::vector<bool> kinked(sizes_.size());
    std::string coarse;
    for (const Probe& probe : probes_) {
      for (std::size_t i = first_needed_row(); probe.needed && i < rows_.size(); ++i) {
        const Finding& finding = probe.findings[i];
        if (finding.bound <= allowed(probe.direction)) continue;
        const std::string reason = core::text("at {}, {}", place(probe.direction), explain(finding.obstacle));
        if (finding.obstacle == Obstacle::kink) {
          ++outcome_.kinks;
          kinked[input_of(probe.direction)] = true;
        } else if (finding.obstacle != Obstacle::precision && finding.obstacle != Obstacle::roughness) {
          doubt(reason);
        } else if (coarse.empty()) {
          const double hidden = 5 * point_.problem.tolerance * finding.bound / allowed(probe.direction);
          coarse = reason;
          if (hidden < 1) coarse += core::text(". An error of {:.2g}% of the largest entry could hide", 100 * hidden);
        }
      }
    }
    for (std::size_t i = 0; i < kinked.size(); ++i) {
      if (kinked[i]) check_ties(point_.inputs[i]);
    }
    const bool flat = std::ranges::max(sizes_) == 0;
    outcome_.only_coarse = outcome_.doubt.empty() && !coarse.empty() && !flat;
    doubt(coarse);
    if (flat) doubt("every derivative is zero here, as it would be with any wrong factor");
  }

  Point& point_;
  std::mt19937_64 random_;
  std::vector<Row> rows_;
  std::deque<Probe> probes_;  ///< They never move, since each ladder refers to its direction.
  Values sizes_;              ///< Per input, its largest entry.
  std::size_t blocks_ = 0;
  int false_alarms_ = 0;
  Outcome outcome_;
};

}  // namespace

Outcome search(Point& point) { return Search(point).run(); }

Values nudged(const Point& point, std::mt19937_64& random, double size, std::size_t first, std::size_t count) {
  Values values = point.x;
  for (std::size_t j = first; j < first + count; ++j) {
    if (point.scale[j] == 0) continue;
    values[j] -= size * abs(random_signed(random, 0.2, 1)) * (values[j] == 0 ? -point.scale[j] : values[j]);
  }
  return values;
}

}  // namespace reel::detail::check
