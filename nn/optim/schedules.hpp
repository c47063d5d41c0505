#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "optimizers.hpp"

namespace reel::optim {

/// Sets the learning rates of an optimizer, which must outlive it and stay where it is, from a count of steps. Making
/// one sets the rates for step 0.
class Schedule {
 public:
  Schedule(Schedule&&) = default;
  Schedule& operator=(Schedule&&) & = default;
  virtual ~Schedule() = default;

  /// Moves on by one step, after an optimizer's step or after an epoch. It throws if something else has changed a rate.
  void step();
  /// How often `step` has been called.
  int64_t steps() const { return steps_; }

  /// The count of steps, and the rate that each group started with.
  virtual StateDict state_dict() const;
  /// Takes them from a schedule of the same kind and sets the optimizer's rates, or changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  /// The rate at `step` of a group that started with `base`.
  using Rate = std::function<double(double base, int64_t step)>;
  Schedule(const char* name, Optimizer& optimizer, Rate rate);
  virtual void stage_load(const detail::core::SavedState& state, detail::core::Changes& changes);
  /// Counts a step in which each rate is replaced by `change(rate)`.
  void step_to(const std::function<double(double)>& change);

 private:
  friend detail::core::Checkpointing;
  std::vector<double> rates_at(int64_t step, std::vector<double>& bases) const;
  void move_to(int64_t step, std::vector<double> bases);

  const char* name_;
  Optimizer* optimizer_;
  Rate rate_;
  int64_t steps_ = 0;
  std::vector<double> bases_, rates_;
};

struct StepLROptions {
  double gamma = 0.1;
};
/// Multiplies the rate by gamma every `step_size` steps.
struct StepLR : Schedule {
  StepLR(Optimizer& optimizer, int64_t step_size, const StepLROptions& options = {});
};

struct CosineOptions {
  /// The rate at the end.
  double eta_min = 0;
  /// For this many of the steps the rate first rises, in a straight line from 1 / (warmup + 1) of its full value.
  int64_t warmup = 0;
};
/// Lowers the rate along half a cosine, which ends at step `total_steps`. As in PyTorch, it then rises again.
struct CosineAnnealingLR : Schedule {
  CosineAnnealingLR(Optimizer& optimizer, int64_t total_steps, const CosineOptions& options = {});
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};
/// A warm-up, or a decay: a factor on the rate moves in a straight line for `total_iters` steps, and then stays.
struct LinearLR : Schedule {
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Any other schedule: the rate at each step is the first rate times `factor(step)`.
struct LambdaLR : Schedule {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor);
};

enum class Goal : uint8_t { min, max };

struct PlateauOptions {
  Goal mode = Goal::min;
  double factor = 0.1;
  /// How many steps without a new best are put up with.
  int64_t patience = 10;
  /// A new best must beat the old one by this share of its size.
  double threshold = 1e-4;
  /// How many steps after a drop do not count.
  int64_t cooldown = 0;
  double min_lr = 0;
};

/// Multiplies the rate by `factor` when a metric, such as the validation loss, has stopped improving.
class ReduceLROnPlateau : public Schedule {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {});
  /// Takes the metric of one epoch.
  void step(double metric);
  /// Also the best metric, and the counts since.
  StateDict state_dict() const override;

 private:
  void stage_load(const detail::core::SavedState& state, detail::core::Changes& changes) override;

  PlateauOptions options_;
  double best_;  ///< Negated if the goal is a maximum.
  int64_t bad_steps_ = 0, cooling_ = 0;
};

}  // namespace reel::optim
