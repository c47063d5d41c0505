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

/// An op with a backward of your own, written with tensors or on raw pointers.
///   forward(in) or forward(in, saved) returns the result, and may append to `saved`, a Tensors& of this call's own.
///   backward(in, out, grad) or backward(in, out, grad, saved) returns a gradient in the shape of each input. An absent
///   one counts as zero.
/// All these tensors are contiguous. Only `in` gets gradients: the forward must not capture a tensor that needs one.
template <class Forward, class Backward>
CustomOp custom_op(std::string name, Forward forward, Backward backward) {
  return {
      std::move(name),
      [forward = std::move(forward)](const Tensors& in, Tensors& saved) mutable -> Tensor {
        if constexpr (std::is_invocable_v<Forward&, const Tensors&, Tensors&>) {
          return forward(in, saved);
        } else {
          return forward(in);
        }
      },
      [backward = std::move(backward)](const Tensors& in, const Tensor& out, const Tensor& grad,
                                       const Tensors& saved) mutable {
        if constexpr (std::is_invocable_v<Backward&, const Tensors&, const Tensor&, const Tensor&, const Tensors&>) {
          return Tensors{backward(in, out, grad, saved)};
        } else {
          return Tensors{backward(in, out, grad)};
        }
      }};
}

}  // namespace reel
