#pragma once

// How the tape viewer, the anomaly guard and gradcheck see ops. The tape works the same without them.

#include <cstdint>
#include <span>
#include <utility>

#include "node.hpp"

namespace reel::detail::tape {

/// A way in which a tensor's values go on without its history.
enum class Escape : uint8_t {
  detach,
  read,     ///< By `item`, `data` or `to_vector`.
  write,    ///< By `mutable_data`.
  restart,  ///< By `set_requires_grad`, which begins a history.
};

/// Sees each op of its thread, forward and backward. While it is set, no op reuses a buffer.
class Observer {
 public:
  virtual ~Observer() = default;
  /// After an op, recorded or not. An input may be null or absent. An elementwise op's plain number comes as a scalar.
  virtual void on_forward(const Op& op, std::span<const Tensor* const> inputs, const Tensor& result) = 0;
  /// After a node's backward. `given` has the gradient that each input got, or an absent tensor.
  virtual void on_backward(Node& node, const Tensor& grad, std::span<const Tensor> given) = 0;
  virtual void on_escape(const Tensor& /*x*/, Escape /*how*/) {}
};

struct ThreadState {
  bool grad_enabled = true;  ///< False under NoGrad.
  Observer* observer = nullptr;
  uint64_t latest_sequence = 0;  ///< The highest that this thread has given to a node.
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadState this_thread;

/// Gives a variable a value until the end of the scope.
template <class T>
class [[nodiscard]] Override {
 public:
  Override(T& variable, std::type_identity_t<T> value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

/// Hides this thread's ops from its observer until the end of the scope.
struct [[nodiscard]] Unobserved : Override<Observer*> {
  explicit Unobserved(bool hides = true) : Override(this_thread.observer, hides ? nullptr : this_thread.observer) {}
};

}  // namespace reel::detail::tape
