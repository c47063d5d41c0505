// Checks each optimizer's options, and maps them onto the rules of formulas/optimizers.hpp.

#include <cmath>

#include "../../tensor/fail.hpp"
#include "optimizers.hpp"

namespace reel::optim {

using namespace detail;

namespace {

using backend::StepRule;

template <class Options>
struct Checker {
  static double not_negative(const char* name, double value) {
    if (!(value >= 0 && std::isfinite(value))) {
      core::fail("{}: {} must be finite and not negative, got {}", Options::kName, name, value);
    }
    return value;
  }

  static double fraction(const char* name, double value) {
    if (!(value >= 0 && value < 1))
      core::fail("{}: {} must be at least 0 and below 1, got {}", Options::kName, name, value);
    return value;
  }

  static Group group(StepRule rule, const Options& options, double beta1, double beta2, double eps) {
    return {rule,
            {.lr = not_negative("lr", options.lr),
             .beta1 = beta1,
             .beta2 = beta2,
             .rest1 = 1 - beta1,
             .rest2 = 1 - beta2,
             .eps = not_negative("eps", eps),
             .weight_decay = not_negative("weight_decay", options.weight_decay),
             .decay = 0,
             .correction = 1,
             .nesterov = false}};
  }

  static Group adam(const Options& options) {
    const double beta1 = fraction("beta1", options.beta1);
    return group(StepRule::adam, options, beta1, fraction("beta2", options.beta2), options.eps);
  }
};

}  // namespace

Group SGDOptions::checked() const {
  using Check = Checker<SGDOptions>;
  if (nesterov && momentum == 0) core::fail("SGD: nesterov needs a momentum above 0");
  Group group = Check::group(momentum == 0 ? StepRule::sgd : StepRule::sgd_momentum, *this,
                             Check::not_negative("momentum", momentum), 0, 0);
  group.settings.nesterov = nesterov;
  return group;
}

Group AdamOptions::checked() const { return Checker<AdamOptions>::adam(*this); }

Group AdamWOptions::checked() const {
  Group group = Checker<AdamWOptions>::adam(*this);
  std::swap(group.decoupled_decay, group.settings.weight_decay);
  return group;
}

Group RMSpropOptions::checked() const {
  using Check = Checker<RMSpropOptions>;
  return Check::group(StepRule::rmsprop, *this, Check::not_negative("momentum", momentum),
                      Check::fraction("alpha", alpha), eps);
}

Group AdadeltaOptions::checked() const {
  using Check = Checker<AdadeltaOptions>;
  return Check::group(StepRule::adadelta, *this, 0, Check::fraction("rho", rho),
                      std::sqrt(Check::not_negative("eps", eps)));
}

}  // namespace reel::optim
