#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "../autograd/tensor.hpp"

namespace reel::optim {

/// A group's options, in the terms of the step kernel.
struct Group {
  backend::StepRule rule;
  backend::StepSettings<double> settings;
  double decoupled_decay = 0;
};

/// What all optimizers share. A step is one fused pass over each parameter that has a gradient.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) & = default;
  virtual ~Optimizer() = default;

  /// Drops the gradients. Without it, the next backward pass adds to them.
  void zero_grad();
  /// Updates each parameter that has a gradient. It throws if a backward pass has reached a module's parameter that
  /// nothing has listed, as happens to a layer that was never passed to `add`.
  void step();

  /// The parameters given at construction are group 0.
  std::size_t group_count() const { return groups_.size(); }
  /// A group's learning rate.
  double lr(std::size_t group = 0) const;
  /// Changes it.
  void set_lr(double lr, std::size_t group);
  /// For every group.
  void set_lr(double lr);

  /// A copy of the learning rates, step counts and running averages.
  StateDict state_dict() const;
  /// Takes them from an optimizer of the same kind over parameters of the same shapes, or changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  explicit Optimizer(const char* name) : name_(name) {}
  void add(const Tensors& parameters, const Group& group);

 private:
  struct Slot {
    Tensor parameter;
    std::size_t group;
    int64_t steps = 0;
    core::Array state[2];
  };
  void require_group(std::size_t group) const;
  backend::StepTensor prepare(Slot& slot, const core::Array& values, const core::Array& gradient) const;

  const char* name_;
  std::vector<Group> groups_;
  std::vector<Slot> slots_;
  std::vector<backend::StepTensor> batch_;  ///< Kept so that a step allocates nothing.
};

inline constexpr struct ByDefault {
} kByDefault;

/// Acts as a T, and knows whether the user gave it.
template <class T>
struct Option {
  Option(T chosen) : value(chosen), is_given(true) {}
  Option(ByDefault /*mark*/, T usual) : value(usual), is_given(false) {}
  operator T() const { return value; }

  T value;
  bool is_given;
};

/// An optimizer with its options.
template <class Options>
class Configured : public Optimizer {
 public:
  explicit Configured(const Tensors& parameters, const Options& options = {})
      : Optimizer(Options::kName), options_(options) {
    add(parameters, options.checked());
  }
  /// More parameters, with options of their own. Those left out are the constructor's. No parameter may be in two
  /// groups.
  void add_group(const Tensors& parameters, Options options = {}) {
    const auto inherit = [&](auto&... own) {
      std::apply([&](auto&... first) { ((own = own.is_given ? own : first), ...); }, options_.all());
    };
    std::apply(inherit, options.all());
    add(parameters, options.checked());
  }

 private:
  Options options_;
};

struct SGDOptions {
  static constexpr const char* kName = "SGD";
  Option<double> lr = {kByDefault, 1e-3};
  Option<double> momentum = {kByDefault, 0};
  Option<double> weight_decay = {kByDefault, 0};
  Option<bool> nesterov = {kByDefault, false};

 private:
  friend Configured<SGDOptions>;
  auto all() { return std::tie(lr, momentum, weight_decay, nesterov); }
  Group checked() const;
};

struct AdamOptions {
  static constexpr const char* kName = "Adam";
  Option<double> lr = {kByDefault, 1e-3};
  Option<double> beta1 = {kByDefault, 0.9};
  Option<double> beta2 = {kByDefault, 0.999};
  Option<double> eps = {kByDefault, 1e-8};
  /// Added to the gradient, times the parameter.
  Option<double> weight_decay = {kByDefault, 0};

 private:
  friend Configured<AdamOptions>;
  auto all() { return std::tie(lr, beta1, beta2, eps, weight_decay); }
  Group checked() const;
};

struct AdamWOptions {
  static constexpr const char* kName = "AdamW";
  Option<double> lr = {kByDefault, 1e-3};
  Option<double> beta1 = {kByDefault, 0.9};
  Option<double> beta2 = {kByDefault, 0.999};
  Option<double> eps = {kByDefault, 1e-8};
  /// Shrinks the parameter directly.
  Option<double> weight_decay = {kByDefault, 1e-2};

 private:
  friend Configured<AdamWOptions>;
  auto all() { return std::tie(lr, beta1, beta2, eps, weight_decay); }
  Group checked() const;
};

struct RMSpropOptions {
  static constexpr const char* kName = "RMSprop";
  Option<double> lr = {kByDefault, 1e-2};
  Option<double> alpha = {kByDefault, 0.99};
  Option<double> eps = {kByDefault, 1e-8};
  Option<double> weight_decay = {kByDefault, 0};
  Option<double> momentum = {kByDefault, 0};

 private:
  friend Configured<RMSpropOptions>;
  auto all() { return std::tie(lr, alpha, eps, weight_decay, momentum); }
  Group checked() const;
};

struct AdadeltaOptions {
  static constexpr const char* kName = "Adadelta";
  Option<double> lr = {kByDefault, 1};
  Option<double> rho = {kByDefault, 0.9};
  Option<double> eps = {kByDefault, 1e-6};
  Option<double> weight_decay = {kByDefault, 0};

 private:
  friend Configured<AdadeltaOptions>;
  auto all() { return std::tie(lr, rho, eps, weight_decay); }
  Group checked() const;
};

// The updates and defaults are PyTorch's.
using SGD = Configured<SGDOptions>;
using Adam = Configured<AdamOptions>;
using AdamW = Configured<AdamWOptions>;
using RMSprop = Configured<RMSpropOptions>;
using Adadelta = Configured<AdadeltaOptions>;

}  // namespace reel::optim
