#pragma once

// Checks gradients against finite differences, and names the op whose backward is wrong. See docs/gradcheck.md.

#include <iosfwd>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../derivatives/custom_op.hpp"
#include "../ops/creation.hpp"
#include "../ops/elementwise.hpp"

namespace reel {

enum class Verdict { pass, fail, inconclusive };
std::ostream& operator<<(std::ostream& out, Verdict verdict);

struct GradcheckOptions {
  /// Chooses the directions, and the function's own random numbers.
  uint64_t seed = 0;
  /// 2 checks second derivatives too.
  int order = 1;
  /// The dtype of the copies that are checked. f32 is for a kernel that takes nothing else.
  DType dtype = DType::f64;
  /// Also compares the gradients in this dtype, or on this device, with those in f64 on the CPU.
  std::optional<DType> compare_dtype = {};
  std::optional<Device> compare_device = {};
  /// A relative error below this is not a failure.
  double tolerance = 1e-4;
};

struct GradcheckReport {
  Verdict verdict = Verdict::inconclusive;
  /// The name of the op whose backward is wrong, or empty.
  std::string culprit;
  /// What was checked, or what is wrong, or why nothing can be said.
  std::string reason;
  uint64_t seed = 0;

  /// True only on a pass.
  operator bool() const { return verdict == Verdict::pass; }
};
/// The verdict, the reason and the seed.
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

namespace detail::check {

using Named = std::vector<std::pair<std::string, Tensor>>;

template <class M>
concept Module = requires(const M& module) {
  module.named_parameters();
  module.named_buffers();
};

/// `state` is what the function reads from a module.
GradcheckReport run(const tape::Function& function, const Tensors& inputs, const Named& state,
                    const GradcheckOptions& options);

/// Checks an op on one input, in that input's dtype.
GradcheckReport run_plain(const CustomOp& op, const Tensor& x, GradcheckOptions options);

template <class Values>
Tensor plain_tensor(const Values& values) {
  if constexpr (std::is_floating_point_v<Values>) {
    return from_data(std::vector{values}, Shape(), {.dtype = dtype_of<Values>});
  } else {
    return from_data(values, {values.size()}, {.dtype = dtype_of<typename Values::value_type>});
  }
}

/// Calls `gradient(arguments...)`, or `gradient(arguments..., out)` with zeros to write to.
template <class T, class G, class... Arguments>
// NOLINTNEXTLINE(performance-unnecessary-value-param): the gradient may change its arguments.
Tensor plain_gradient(G& gradient, std::size_t size, Arguments... arguments) {
  if constexpr (std::is_invocable_v<G&, Arguments&...>) {
    return plain_tensor(gradient(arguments...));
  } else {
    std::vector<T> out(size);
    gradient(arguments..., out);
    return plain_tensor(out);
  }
}

}  // namespace detail::check

/// Checks the gradients of `function`, which takes one `Tensors` or plain tensors and returns one or several.
/// It checks the inputs that require a gradient or, if none does, all float inputs. It works on copies.
template <class F>
  requires(!detail::check::Module<std::remove_cvref_t<F>>)
[[nodiscard]] GradcheckReport gradcheck(F&& function, const Tensors& inputs, const GradcheckOptions& options = {}) {
  return detail::check::run(detail::tape::as_function("gradcheck", std::ref(function)), inputs, {}, options);
}

/// Checks code that knows nothing of reel, at `x`, a vector, span or array of float or double. Both functions take
/// vectors or spans. If `function(x)` returns a number, `gradient(x)` returns its gradient. If it returns a vector,
/// `gradient(x, upstream)` returns that of the sum of its elements times `upstream`. `gradient` may instead write to
/// one more argument.
template <class F, class G, class X, class T = std::iter_value_t<decltype(std::data(std::declval<X&>()))>>
  requires std::floating_point<T> && std::is_invocable_v<F&, std::vector<T>&> && (!requires(X x) { x.shape(); })
[[nodiscard]] GradcheckReport gradcheck(F&& function, G&& gradient, const X& x, const GradcheckOptions& options = {}) {
  using namespace detail::check;
  const auto forward = [&](const Tensors& in) {
    std::vector<T> at = in[0].to_vector<T>();
    return plain_tensor(function(at));
  };
  const auto backward = [&](const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
    if constexpr (std::is_floating_point_v<std::invoke_result_t<F&, std::vector<T>&>>) {
      return plain_gradient<T>(gradient, std::size(x), in[0].to_vector<T>()) * grad;
    } else {
      return plain_gradient<T>(gradient, std::size(x), in[0].to_vector<T>(), grad.to_vector<T>());
    }
  };
  const std::vector<T> start(std::begin(x), std::end(x));
  return run_plain(custom_op("the function", forward, backward), plain_tensor(start), options);
}

/// The same for a function that uses `module`, whose parameters are checked too. The module is left as it was, but no
/// other thread may use it meanwhile.
template <detail::check::Module M, class F>
[[nodiscard]] GradcheckReport gradcheck(const M& module, F&& function, const Tensors& inputs,
                                        const GradcheckOptions& options = {}) {
  detail::check::Named state = module.named_parameters();
  for (auto& buffer : module.named_buffers()) state.push_back(std::move(buffer));
  return detail::check::run(detail::tape::as_function("gradcheck", std::ref(function)), inputs, state, options);
}

/// The same for the module's `forward`.
template <class M>
  requires detail::check::Module<std::remove_cvref_t<M>>
[[nodiscard]] GradcheckReport gradcheck(M&& module, const Tensors& inputs, const GradcheckOptions& options = {}) {
  const auto forward = [&](const auto&... in) -> decltype(module.forward(in...)) { return module.forward(in...); };
  return gradcheck(module, forward, inputs, options);
}

}  // namespace reel
