#pragma once

#include "../tape/observer.hpp"

namespace reel::detail::tape {

/// Shows this thread's ops to `observer` until the end of the scope, and then to whoever was watching before.
/// The observer's own ops are seen by nobody.
class Watch final : Observer {
 public:
  [[nodiscard]] explicit Watch(Observer& observer)
      : observer_(observer), outer_(std::exchange(this_thread.observer, static_cast<Observer*>(this))) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() override {
    // A guard in a std::optional may end before one that began after it.
    Observer** link = &this_thread.observer;
    while (*link && *link != this) link = &static_cast<Watch*>(*link)->outer_;
    if (*link) *link = outer_;
  }

 private:
  template <class Tell>
  void tell_both(Tell tell) {
    const Unobserved hidden;
    tell(observer_);
    if (outer_) tell(*outer_);
  }
  void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override {
    tell_both([&](Observer& to) { to.on_forward(op, inputs, result); });
  }
  void on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) override {
    tell_both([&](Observer& to) { to.on_backward(node, grad, given); });
  }
  void on_escape(const Tensor& x, Escape how) override {
    tell_both([&](Observer& to) { to.on_escape(x, how); });
  }

  Observer& observer_;
  Observer* outer_;
};

}  // namespace reel::detail::tape
