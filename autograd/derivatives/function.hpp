#pragma once

// One form for the functions that users pass to jacobian, recompute, gradcheck and the like.

#include <functional>
#include <type_traits>
#include <utility>

#include "../tensor.hpp"

namespace reel::detail::tape {

using Function = std::function<Tensors(const Tensors&)>;

/// The most plain tensors that a function may take.
inline constexpr std::size_t kMaxArguments = 8;

[[noreturn]] void throw_argument_count(const char* op, std::size_t count);

template <std::size_t>
using Argument = const Tensor&;

/// Calls `f` with the tensors as its arguments, if they are as many as `kIndex` and it takes that many.
template <class F, std::size_t... kIndex>
auto call_spread(const char* op, F& f, const Tensors& in, std::index_sequence<kIndex...> /*indices*/) {
  constexpr std::size_t kCount = sizeof...(kIndex);
  if constexpr (std::is_invocable_v<F&, Argument<kIndex>...>) {
    if (in.size() != kCount) throw_argument_count(op, in.size());
    return f(in[kIndex]...);
  } else if constexpr (kCount < kMaxArguments) {
    return call_spread(op, f, in, std::make_index_sequence<kCount + 1>());
  } else {
    static_assert(kCount < kMaxArguments, "the function must take a const Tensors&, or 1 to 8 const Tensor&");
  }
}

/// Whether `f` is called with a list. X is what the user gave as its input, which decides for a generic lambda.
template <class F, class X>
concept TakesList = (std::same_as<X, Tensors> || !std::is_invocable_v<F&, const Tensor&>) &&
                    requires(F& f, const Tensors& in) { f(in); };

/// Calls `f`, which takes one `Tensors` or plain tensors.
template <class X, class F>
auto call(const char* op, F& f, const Tensors& in) {
  if constexpr (TakesList<F, X>) {
    return f(in);
  } else {
    return call_spread(op, f, in, std::make_index_sequence<1>());
  }
}

/// What `f` returns: a Tensor or Tensors.
template <class F, class X>
using ResultOf = std::conditional_t<std::is_convertible_v<decltype(call<X>("", std::declval<F&>(), Tensors())), Tensor>,
                                    Tensor, Tensors>;

/// `f`, or a reference to it, as a Function.
template <class X = Tensors, class F>
Function as_function(const char* op, F f) {
  return [op, f = std::move(f)](const Tensors& in) mutable { return Tensors{call<X>(op, f, in)}; };
}

}  // namespace reel::detail::tape
