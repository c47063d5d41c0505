#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "../../autograd/tensor.hpp"
#include "state_names.hpp"

namespace reel::detail::core {
struct Checkpointing;
}

namespace reel::optim {

struct LBFGSOptions {
  /// The first step length that each line search tries.
  double lr = 1;
  /// Iterations in one `step`.
  int64_t max_iter = 20;
  /// No iteration starts after so many calls of the closure in one `step`. By default 1.25 times `max_iter`.
  std::optional<int64_t> max_eval = {};
  /// A step ends once no entry of the gradient is larger.
  double tolerance_grad = 1e-7;
  /// Or once the loss, or every parameter, changes by less.
  double tolerance_change = 1e-9;
  int64_t history_size = 100;
};

/// Limited-memory BFGS with a strong Wolfe line search (Nocedal and Wright, 2006, algorithms 7.4, 3.5 and 3.6). It
/// suits a smooth loss that is the same on every call, such as that of a whole data set.
class LBFGS {
 public:
  explicit LBFGS(const Tensors& parameters, const LBFGSOptions& options = {});

  /// Drops the gradients.
  void zero_grad();
  /// Runs up to `max_iter` iterations, and returns the loss from before them. `closure` computes the loss and returns
  /// it; it may call `backward` itself. If it throws, the parameters stay at the last point that was accepted.
  Tensor step(const std::function<Tensor()>& closure);

  /// A copy of the history of changes, under the parameters' names.
  StateDict state_dict() const;
  /// Takes it from an `LBFGS` over parameters of the same names and sizes, or changes nothing.
  void load_state_dict(const StateDict& state);

 private:
  friend detail::core::Checkpointing;
  /// What one iteration changed: the parameters by `s`, and the gradient by `y`.
  struct Change {
    Tensor s, y;
    double curvature;
  };
  Tensor direction(const Tensor& gradient) const;
  Tensors parameter_list() const { return parameters_; }
  StateDict shared_state(const detail::core::StateNames& names) const;
  void stage_load(detail::core::SavedState state, const detail::core::StateNames& names,
                  detail::core::Changes& changes);

  Tensors parameters_;
  LBFGSOptions options_;
  std::deque<Change> history_;
};

}  // namespace reel::optim
