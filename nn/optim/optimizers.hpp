#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "state_names.hpp"

namespace reel::detail {
class StrayWatch;
namespace program {
class Signature;
}  // namespace program
namespace core {
struct Checkpointing;
}  // namespace core
}  // namespace reel::detail

namespace reel::optim {

/// A group's options, in the terms of the step kernel.
struct Group {
  detail::backend::StepRule rule;
  detail::backend::StepSettings<double> settings;
  double decoupled_decay = 0;
};

/// What all optimizers share. A step is one fused pass over each parameter that has a gradient.
class Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) & noexcept;
  virtual ~Optimizer();

  /// Drops the gradients. Without it, the next backward pass adds to them.
  void zero_grad();
  /// Updates each parameter that has a gradient. It throws if a backward pass has also reached a layer that nothing
  /// trains, such as one that was never passed to `add`; and if it is the first step and there is no gradient at all.
  void step();

  /// The parameters given at construction are group 0.
  std::size_t group_count() const { return groups_.size(); }
  /// A group's learning rate.
  double lr(std::size_t group = 0) const;
  /// Changes it.
  void set_lr(double lr, std::size_t group);
  /// For every group.
  void set_lr(double lr);

  /// A copy of the options, and of the step counts and running averages under the parameters' names.
  StateDict state_dict() const;
  /// Takes them from an optimizer of the same kind over parameters of the same names, shapes and groups, or changes
  /// nothing. Options other than the rates stay as they are, and each that differs is noted on stderr.
  void load_state_dict(const StateDict& state);

  /// Tells `compile` what a program depends on, for the library's own use.
  void add_to(detail::program::Signature& signature) const;

 protected:
  explicit Optimizer(const char* name);
  void add(const Tensors& parameters, const Group& group);

 private:
  friend detail::core::Checkpointing;
  struct Slot {
    Tensor parameter;
    std::size_t group;
    int64_t steps = 0;
    detail::core::Array state[2];
  };
  void require_group(std::size_t group) const;
  void prepare_state(Slot& slot) const;
  /// Counts a step of one parameter, and gives its settings.
  detail::backend::StepSettings<double> next_settings(std::size_t slot);

  Tensors parameter_list() const;
  /// `state_dict` without the copies.
  StateDict shared_state(const detail::core::StateNames& names) const;
  void stage_load(detail::core::SavedState state, const detail::core::StateNames& names,
                  detail::core::Changes& changes);

  const char* name_;
  bool has_stepped_ = false;
  /// Adam's bias corrections for one group and step count, which most parameters share.
  struct {
    std::size_t group = 0;
    int64_t steps = 0;
    double first = 1, second = 1;
  } corrections_;
  std::vector<Group> groups_;
  std::vector<Slot> slots_;
  std::unordered_map<const detail::tape::State*, std::size_t> group_of_;
  std::shared_ptr<detail::StrayWatch> strays_;
  std::vector<detail::backend::StepTensor> batch_;  ///< Kept so that a step allocates nothing.
};

/// What a group most often changes. Whatever is left out is as it was given to the optimizer's constructor.
struct GroupOptions {
  std::optional<double> lr = {};
  std::optional<double> weight_decay = {};
};

/// An optimizer with its options.
template <class Options>
class Configured : public Optimizer {
 public:
  explicit Configured(const Tensors& parameters, const Options& options = {})
      : Optimizer(Options::kName), options_(options) {
    add(parameters, options.checked());
  }
  /// More parameters, with a rate or a decay of their own. No parameter may be in two groups.
  void add_group(const Tensors& parameters, const GroupOptions& changes = {}) {
    Options options = options_;
    options.lr = changes.lr.value_or(options.lr);
    options.weight_decay = changes.weight_decay.value_or(options.weight_decay);
    add_group(parameters, options);
  }
  /// The same, with a whole set of options, such as an `AdamOptions`.
  void add_group(const Tensors& parameters, const std::same_as<Options> auto& options) {
    add(parameters, options.checked());
  }

 private:
  Options options_;
};

struct SGDOptions {
  static constexpr const char* kName = "SGD";
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;

 private:
  friend Configured<SGDOptions>;
  Group checked() const;
};

struct AdamOptions {
  static constexpr const char* kName = "Adam";
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Added to the gradient, times the parameter.
  double weight_decay = 0;

 private:
  friend Configured<AdamOptions>;
  Group checked() const;
};

struct AdamWOptions {
  static constexpr const char* kName = "AdamW";
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Shrinks the parameter directly.
  double weight_decay = 1e-2;

 private:
  friend Configured<AdamWOptions>;
  Group checked() const;
};

struct RMSpropOptions {
  static constexpr const char* kName = "RMSprop";
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;

 private:
  friend Configured<RMSpropOptions>;
  Group checked() const;
};

struct AdadeltaOptions {
  static constexpr const char* kName = "Adadelta";
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;

 private:
  friend Configured<AdadeltaOptions>;
  Group checked() const;
};

// The updates and defaults are PyTorch's.
using SGD = Configured<SGDOptions>;
using Adam = Configured<AdamOptions>;
using AdamW = Configured<AdamWOptions>;
using RMSprop = Configured<RMSpropOptions>;
using Adadelta = Configured<AdadeltaOptions>;

}  // namespace reel::optim
