#include "search.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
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
    Values sizes(part.size);
    for (std::size_t i = 0; i < part.size; ++i)
      sizes[i] = point_.scale[part.first + i] == 0 ? kInfinity : entry_size(part.first + i, 0);
    int64_t previous = std::ssize(sizes);
    for (int band = 0; band < kMostBands && !proven(); ++band) {
      limit /= kBandRatio;
      const int64_t count = std::ranges::count_if(sizes, [&](double size) { return size < limit; });
      if (count == 0 || std::exchange(previous, count) == count) continue;
      Sparse direction = point_.random_direction(random_, part.first, part.size);
      for (std::size_t i = 0; i < part.size; ++i) direction.values[i] *= static_cast<double>(sizes[i] < limit);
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
    if (is_significant(point_, fault, *worst)) {
      doubt(core::text("at {} the gradient differs from the slope, but not at points nearby: a kink or a tie",
                       place(probe.direction)));
    }
  }

  /// Says whether it has found a fault that is also there at points nearby.
  bool pursue(Fault fault, const Row& row) {
    auto [element, share] = fault.direction.values.size() > 1 ? narrow(point_, fault, row) : Narrowed{};
    if (const char* reason = excuse(point_, element ? *element : fault, row)) {
      if (element || is_significant(point_, fault, row)) doubt(core::text("at {}, {}", place(fault.direction), reason));
      return false;
    }
    if (element && persists(point_, random_, *element)) {
      outcome_.fault = std::move(element);
      return true;
    }
    // An error that all elements share may show only in their sum. One element's error must show by itself.
    if (!(share > 0.25) && is_significant(point_, fault, row) && persists(point_, random_, fault)) {
      outcome_.fault = std::move(fault);
      return true;
    }
    if (element) fault = std::move(*element);
    const bool gross = !(abs(fault.claimed - fault.measured.slope) < abs(fault.measured.slope) / 10);
    if (!outcome_.fault && gross && is_significant(point_, fault, row) && is_differentiable(point_, random_, row)) {
      fault.isolated = true;
      outcome_.fault = std::move(fault);
    }
    return false;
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

}  // namespace reel::detail::check
