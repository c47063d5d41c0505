#pragma once

// `compile` records a function's kernel calls, and replays them without the tape.

#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <type_traits>

#include "signature.hpp"

namespace reel {

namespace detail::program {

/// The recordings of one function.
class Cache {
 public:
  using Describe = std::function<void(Signature&)>;
  using Body = std::function<Tensors()>;

  Cache();
  /// A copy starts with none, so that it can go to another thread.
  Cache(const Cache& /*other*/) : Cache() {}
  Cache& operator=(const Cache& other);
  ~Cache();

  Tensors call(const Describe& describe, const Body& body) const;
  std::string text() const;
  int64_t replays() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Tensors are passed on as const, since a replay could not assign to the caller's variable.
template <class T>
using Passed = std::conditional_t<requires(T& x, Signature& s) { x.add_to(s); }, T&, const T&>;

template <class... Args>
inline constexpr char kArgumentTypes = 0;

}  // namespace detail::program

/// What `compile` returns. Each thread needs its own.
template <class F>
class Compiled {
 public:
  explicit Compiled(F function) : function_(function) {}

  /// Equal to calling the function, but the results have no history.
  template <class... Args>
  auto operator()(Args&&... args) const {
    return call<detail::program::Passed<std::remove_reference_t<Args>>...>(args...);
  }

  /// The calls that the latest call replayed, one per line, or else why it did not replay.
  std::string program() const { return cache_.text(); }
  /// How many calls have been replays.
  int64_t replays() const { return cache_.replays(); }

 private:
  template <class... Args>
  auto call(Args... args) const {
    static_assert(
        std::is_invocable_v<const F&, Args...>,
        "the compiled function cannot be called with these arguments. It must take tensors as const Tensor&.");
    using Result = std::remove_cvref_t<std::invoke_result_t<const F&, Args...>>;
    static_assert(std::is_void_v<Result> || std::derived_from<Result, Tensor> || std::same_as<Result, Tensors>,
                  "a compiled function must return a Tensor, Tensors or nothing");
    const auto describe = [&](detail::program::Signature& signature) {
      signature.add_address(&detail::program::kArgumentTypes<Args...>);
      (signature.add(args), ...);
    };
    const auto body = [&]() -> Tensors {
      if constexpr (std::is_void_v<Result>) {
        function_(args...);
        return {};
      } else {
        return Tensors{function_(args...)};
      }
    };
    Tensors results = cache_.call(std::cref(describe), std::cref(body));
    if constexpr (std::derived_from<Result, Tensor>) return Tensor(std::move(results[0]));
    if constexpr (std::same_as<Result, Tensors>) return results;
  }

  F function_;
  detail::program::Cache cache_;
};

/// A function that is equal to `function`, and after a few calls faster. `function` must capture nothing, so that all
/// it depends on is an argument: tensors, modules, optimizers, plain numbers, and lists of those.
template <class F>
Compiled<F> compile(F function) {
  static_assert(std::is_empty_v<F> || std::is_function_v<std::remove_pointer_t<F>>,
                "compile takes a function that captures nothing. Pass what it captures as an argument.");
  return Compiled<F>(function);
}

}  // namespace reel
