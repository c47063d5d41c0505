#pragma once

#include <memory>
#include <string>

#include "function.hpp"

namespace reel {
namespace detail::tape {

struct Op;
struct CustomDefinition;
using CustomForward = std::function<Tensor(const Tensors& in, Tensors& saved)>;
using CustomBackward =
    std::function<Tensors(const Tensors& in, const Tensor& out, const Tensor& grad, const Tensors& saved)>;
using MultiForward = std::function<Tensors(const Tensors& in, Tensors& saved)>;
using MultiBackward =
    std::function<Tensors(const Tensors& in, const Tensors& out, const Tensors& grad, const Tensors& saved)>;

/// Calls a forward or a backward, with `saved` if it takes that.
template <class F, class Saved, class... Arguments>
auto call_saving(F& f, Saved& saved, const Arguments&... arguments) {
  if constexpr (std::is_invocable_v<F&, const Arguments&..., Saved&>) {
    return f(arguments..., saved);
  } else {
    return f(arguments...);
  }
}

/// A custom op's backward broke a rule.
struct BackwardError : Error {
  BackwardError(const std::string& message, const std::string& op_name) : Error(message), op(op_name) {}
  Error op;  ///< Its `what` is the op's name. Unlike a string, it is copied without throwing.
};

/// The op as a function that can be called again, or empty if it is not a custom op.
Function custom_function(const Op& op);

}  // namespace detail::tape

/// An op that `custom_op` made. The tape keeps it alive for as long as it needs it.
class CustomOp {
 public:
  CustomOp(std::string name, detail::tape::CustomForward forward, detail::tape::CustomBackward backward);

  /// Runs the forward, and records it if an input needs a gradient.
  Tensor operator()(const Tensors& inputs) const;

 private:
  std::shared_ptr<const detail::tape::CustomDefinition> definition_;
};

/// An op with several outputs that `custom_op` made. On the tape it is one node, and its float outputs are views of
/// that node's result.
class MultiOutputOp {
 public:
  MultiOutputOp(std::string name, detail::tape::MultiForward forward, detail::tape::MultiBackward backward);

  Tensors operator()(const Tensors& inputs) const;

 private:
  std::shared_ptr<const detail::tape::CustomDefinition> definition_;
};

/// An op with a backward of your own, written with tensors or on raw pointers.
///   forward(in) or forward(in, saved) returns the result, and may append to `saved`, a Tensors& of this call's own.
///   backward(in, out, grad) or backward(in, out, grad, saved) returns a gradient in the shape of each input. An absent
///   one counts as zero.
/// All these tensors are contiguous. Only `in` gets gradients: the forward must not capture a tensor that needs one.
/// If the forward returns Tensors, so does the op, and `out` and `grad` are Tensors too.
template <class Forward, class Backward>
auto custom_op(std::string name, Forward forward, Backward backward) {
  using detail::tape::call_saving;
  using Result = decltype(call_saving(forward, std::declval<Tensors&>(), Tensors()));
  constexpr bool kSeveral = std::is_same_v<Result, Tensors>;
  using Out = std::conditional_t<kSeveral, Tensors, Tensor>;
  return std::conditional_t<kSeveral, MultiOutputOp, CustomOp>(
      std::move(name),
      [forward = std::move(forward)](const Tensors& in, Tensors& saved) mutable -> Out {
        return call_saving(forward, saved, in);
      },
      [backward = std::move(backward)](const Tensors& in, const Out& out, const Out& grad,
                                       const Tensors& saved) mutable {
        return Tensors{call_saving(backward, saved, in, out, grad)};
      });
}

}  // namespace reel
