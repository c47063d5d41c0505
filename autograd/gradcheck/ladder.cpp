#include "ladder.hpp"

#include <algorithm>
#include <cmath>

namespace reel::detail::check {
namespace {

using std::abs;

constexpr int kWindow = 4;
constexpr int kMostLevels = 64;
/// An estimate is against a claim only if it is this many of its own errors away.
constexpr double kMargin = 4;

/// A claim that is NaN is infinitely far from everything.
double distance(double claimed, double slope) { return std::isfinite(claimed) ? abs(claimed - slope) : kInfinity; }

}  // namespace

/// What four neighbouring steps say of one curve.
struct Ladder::Window {
  double slope, step;
  double spread;  ///< Between the extrapolations.
  double kink;    ///< Half the jump in slope.
  double kink_spread;
  double noise;
  double swing;  ///< The largest one-sided slope.

  double error() const { return spread + kink + noise; }
};

Ladder::Ladder(std::function<Values(double)> change, std::vector<Claim> claims, Steps steps)
    : change_(std::move(change)), steps_(steps) {
  const auto& [ahead, behind] = rung(0);
  for (std::size_t i = 0; i < claims.size(); ++i) {
    Curve& curve = curves_.emplace_back(Curve{claims[i]});
    const Claim& claim = curve.claim;
    const bool still = claim.slope == 0 && ahead[i] == 0 && behind[i] == 0;
    const double off = distance(claim.slope, (ahead[i] - behind[i]) / (2 * step(0)));
    const double noise = still ? 0 : claim.noise / step(0);
    // One difference has no error estimate, so it must agree too closely for chance.
    curve.settled = off <= claim.tolerance / 10 + noise && off + noise <= claim.enough / 10;
    if (curve.settled) curve.finding = {off + noise, Obstacle::precision, {}};
    if (!curve.settled && off > discrepancy_) discrepancy_ = off;
  }
}

double Ladder::step(int level) const { return steps_.first * std::pow(kRatio, -level); }

const Ladder::Rung& Ladder::rung(int level) {
  const auto found = rungs_.find(level);
  return found != rungs_.end() ? found->second : rungs_[level] = {change_(step(level)), change_(-step(level))};
}

Ladder::Window Ladder::window(int level, std::size_t curve) {
  double odd[kWindow], even[kWindow], swing = 0, size = step(level);
  for (int i = 0; i < kWindow; ++i, size /= kRatio) {
    const Rung& samples = rung(level + i);
    const double right = samples.ahead[curve] / size, left = -samples.behind[curve] / size;
    odd[i] = right / 2 + left / 2;
    even[i] = right / 2 - left / 2;
    swing = std::max({swing, abs(right), abs(left)});
  }
  const double slope = extrapolate(odd[1], odd[2]), middle = step(level + 2);
  const double kink = extrapolate_kink(even[1], even[2]), finer_kink = extrapolate_kink(even[2], even[3]);
  return {.slope = slope,
          .step = middle,
          .spread = abs(extrapolate(odd[0], odd[1]) - slope) + abs(extrapolate(odd[2], odd[3]) - slope),
          .kink = std::max(abs(kink), abs(finer_kink)),
          .kink_spread = abs(kink - finer_kink),
          .noise = curves_[curve].claim.noise / middle,
          .swing = swing};
}

void Ladder::weigh(Curve& curve, const Window& window) {
  const Claim& claim = curve.claim;
  const double error = window.error(), off = distance(claim.slope, window.slope);
  if (!std::isfinite(error)) return;
  const bool lost = window.swing == 0 ? off <= std::max(claim.faint, claim.faint_in_float)
                                      : off <= claim.faint && 8 * abs(window.slope) <= off;
  if (off + error < curve.finding.bound) {
    curve.finding.bound = off + error;
    curve.finding.obstacle = lost || 10 * window.noise >= error ? Obstacle::precision : Obstacle::roughness;
  }
  curve.settled = off <= claim.tolerance + error && off + error <= claim.enough;

  if (const double blur = window.spread + window.kink_spread + window.noise; window.kink > 20 * blur) {
    curve.kink = off <= window.kink + claim.tolerance + kMargin * blur ? Obstacle::kink : Obstacle::kink_outside;
  }
  // Samples of a ripple that is finer than the steps lie on no smooth curve, however small their slope.
  const bool smooth = window.spread + window.kink <= 0.02 * window.swing + kMargin * claim.rounding / window.step;
  if (smooth && !lost && (off == kInfinity || off > claim.tolerance + kMargin * error)) {
    curve.against.push_back({window.slope, error, window.step});
  }
}

std::vector<Finding> Ladder::finish() {
  // Says whether a curve could still gain from a further step in the same direction.
  const auto visit = [&](int level, auto promising) {
    bool more = false;
    for (std::size_t i = 0; i < curves_.size(); ++i) {
      if (curves_[i].settled || (steps_.hasty && !curves_[i].against.empty())) continue;
      const Window seen = window(level, i);
      weigh(curves_[i], seen);
      more = more || (!curves_[i].settled && promising(curves_[i], seen));
    }
    return more;
  };
  for (int level = 0; level < kMostLevels && step(level + kWindow - 1) >= steps_.smallest; ++level) {
    if (!visit(level, [](const Curve& curve, const Window& seen) { return seen.noise < curve.finding.bound; })) break;
  }
  for (int level = -1; level > -kMostLevels && step(level) <= steps_.largest; --level) {
    const auto promising = [](const Curve& curve, const Window& seen) {
      return !curve.against.empty() || seen.error() <= 30 * curve.finding.bound;
    };
    if (!visit(level, promising)) break;
  }

  std::vector<Finding> findings;
  for (const Curve& curve : curves_) {
    Finding& finding = findings.emplace_back(curve.finding);
    if (curve.settled) continue;
    if (curve.kink) finding.obstacle = *curve.kink;
    // The most precise wins, and among the very precise the largest step. A slope of 0 may be rounding's.
    const auto rank = [](const Estimate& estimate) {
      return std::pair(estimate.slope == 0 ? 1 : std::max(estimate.error / abs(estimate.slope), 1e-10), -estimate.step);
    };
    for (const Estimate& estimate : curve.against) {
      const bool overruled = 2 * finding.bound < distance(curve.claim.slope, estimate.slope);
      if (!overruled && (!finding.contrary || rank(estimate) < rank(*finding.contrary))) finding.contrary = estimate;
    }
    if (!finding.contrary) continue;
    Estimate& best = *finding.contrary;
    for (const Estimate& estimate : curve.against) {
      const bool same = 2 * abs(estimate.slope - best.slope) < distance(curve.claim.slope, best.slope);
      if (same) best.finest = std::min(best.finest, estimate.step);
    }
  }
  return findings;
}

}  // namespace reel::detail::check
