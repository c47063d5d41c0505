#pragma once

// Tests claimed slopes against finite differences, over a ladder of steps. It knows nothing of tensors.

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

namespace reel::detail::check {

using Values = std::vector<double>;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// What the tape says of one curve at step 0.
struct Claim {
  double slope;
  double tolerance;  ///< A smaller difference is no fault.
  double enough;     ///< No need to look further once the slope is known to be this close.
  double noise;      ///< The rounding error of a value of the curve, as far as the tape shows it.
  double rounding;   ///< The part of it that comes from rounding the result.
  double faint;      ///< A curve that hardly moves may have lost a slope this small to rounding, as 1 + erf(x) does.
  double faint_in_float;  ///< One that does not move at all may be computed in float, with nothing to show it.
};

/// A slope by finite differences.
struct Estimate {
  double slope, error, step;
  double finest = step;  ///< The smallest step that gives the same slope.
};

/// What kept a claim from being tested more closely.
enum class Obstacle { precision, roughness, domain, kink, kink_outside };

struct Finding {
  /// The claim is wrong by no more than this.
  double bound = kInfinity;
  Obstacle obstacle = Obstacle::domain;
  /// Set if the curve is smooth, and its slope is clearly another.
  std::optional<Estimate> contrary;
};

struct Steps {
  double first, smallest, largest;
  bool hasty = false;  ///< Whether the first estimate against a claim is enough.
};

/// Several curves that are sampled together. Any one step size can mislead: a large one spans kinks and ripples, and a
/// small one drowns in rounding. So each run of four steps gives an estimate with an error of its own, and a claim is
/// contradicted only if one of them is clearly against it and none is clearly for it.
class Ladder {
 public:
  static constexpr double kRatio = 2.718281828459045;  ///< Irrational, so that no period fits all steps.

  /// `change(step)` is how far each curve moves from its value at 0. This takes the first step, which settles most.
  Ladder(std::function<Values(double)> change, std::vector<Claim> claims, Steps steps);

  /// How far the first step is from the claims, to tell where to look first.
  double discrepancy() const { return discrepancy_; }
  /// Takes as many more steps as it needs.
  std::vector<Finding> finish();

 private:
  struct Rung {
    Values ahead, behind;
  };
  struct Window;
  struct Curve {
    Claim claim;
    bool settled = false;
    Finding finding = {};
    std::optional<Obstacle> kink = {};
    std::vector<Estimate> against = {};
  };

  double step(int level) const;
  const Rung& rung(int level);
  Window window(int level, std::size_t curve);
  static void weigh(Curve& curve, const Window& window);

  std::function<Values(double)> change_;
  Steps steps_;
  std::vector<Curve> curves_;
  std::map<int, Rung> rungs_;  ///< Level 0 is the first step, and higher levels are smaller.
  double discrepancy_ = 0;
};

/// Removes the error of order 2 from the central differences at a step and at the next smaller one.
constexpr double extrapolate(double coarse, double fine) {
  return fine + (fine - coarse) / (Ladder::kRatio * Ladder::kRatio - 1);
}

/// Half the jump in slope at 0, from half the difference of the one-sided slopes at the same two steps.
constexpr double extrapolate_kink(double coarse, double fine) { return fine + (fine - coarse) / (Ladder::kRatio - 1); }

}  // namespace reel::detail::check
