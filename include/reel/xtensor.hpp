#pragma once

// The bridge to xtensor 0.24 to 0.27. docs/xtensor.md has examples.

#include <tuple>
#include <type_traits>
#include <vector>

#if __has_include(<xtensor/containers/xadapt.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/core/xnoalias.hpp>
#include <xtensor/views/xstrided_view.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xnoalias.hpp>
#include <xtensor/xstrided_view.hpp>
#endif

#include "reel.hpp"

namespace reel {
namespace detail::core {

/// The element type that holds the values of a T.
template <class T>
using Widened = std::conditional_t<
    Element<T>, T,
    std::conditional_t<std::is_floating_point_v<T>, double, std::conditional_t<sizeof(T) < 4, int32_t, int64_t>>>;

template <class Sizes>
Shape as_shape(const Sizes& sizes) {
  return std::vector<int64_t>(sizes.begin(), sizes.end());
}

/// T is const, unless the view may write.
template <class T>
auto leased_view(const char* op, const Tensor& x) {
  auto array = lease(op, x, dtype_of<std::remove_const_t<T>>, !std::is_const_v<T>);
  // Not xt::dynamic_shape, which xtensor 0.24 takes for a fixed rank of 4 when a view is assigned to.
  std::vector<std::size_t> shape(array->shape().begin(), array->shape().end());
  std::vector<std::ptrdiff_t> strides(array->strides().begin(), array->strides().end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;  // xtensor's broadcasting relies on it.
  }
  const std::vector<std::size_t> flat{static_cast<std::size_t>(extent(array->shape(), array->strides()))};
  const auto layout = array->is_contiguous() ? xt::layout_type::row_major : xt::layout_type::dynamic;
  T* const data = array->template data<T>();
  return xt::strided_view(xt::adapt_smart_ptr(static_cast<T*>(data), flat, std::move(array)), std::move(shape),
                          std::move(strides), 0, layout);
}

}  // namespace detail::core

/// Evaluates any xtensor expression into a new tensor. It keeps the element type, or widens one that tensors lack.
template <class E>
Tensor from_xtensor(const xt::xexpression<E>& expression, const TensorOptions& options = {}) {
  static_assert(std::is_arithmetic_v<typename E::value_type>, "a tensor holds booleans, integers or real floats");
  using Given = std::remove_cv_t<typename E::value_type>;
  using T = detail::core::Widened<Given>;
  const E& values = expression.derived_cast();
  const detail::core::Array host(detail::core::as_shape(values.shape()), dtype_of<T>, detail::core::cpu_backend());
  if (host.count() > 0) {
    const std::vector<std::size_t> shape(host.shape().begin(), host.shape().end());
    auto out = xt::adapt(host.data<T>(), static_cast<std::size_t>(host.count()), xt::no_ownership(), shape);
    xt::noalias(out) = values;
  }
  Tensor result(host);
  if (std::is_unsigned_v<Given> && sizeof(Given) == 8 && (result < 0).any().item<bool>()) {
    if (!is_float(options.dtype.value_or(DType::i64))) {
      throw Error("from_xtensor: an unsigned value is too large for i64. Ask for {.dtype = DType::f64}.");
    }
    result = where(result < 0, result.to(DType::f64) + 0x1p64, result.to(DType::f64));
  }
  result = result.to(options.dtype.value_or(dtype_of<T>)).to(options.device.value_or(Device::cpu()));
  return result.set_requires_grad(options.requires_grad);
}

/// A tensor over the memory of an xarray, xtensor or adaptor of any layout, as `from_blob(pointer, shape)` is.
template <class C>
  requires Element<typename C::value_type>
Tensor from_blob(xt::xcontainer<C>& container) {
  return detail::core::borrow_buffer(container.data(), dtype_of<typename C::value_type>,
                                     detail::core::as_shape(container.shape()),
                                     detail::core::as_shape(container.strides()));
}

/// A read-only xtensor view of a CPU tensor that stores T, with any strides. It copies nothing, and keeps the elements
/// alive.
template <Element T>
auto xtensor_view(const Tensor& x) {
  return detail::core::leased_view<const T>("xtensor_view", x);
}

/// The same, to write through, off the tape. Taking it and destroying it each count as a write, so a backward pass
/// that needs the old values throws.
template <Element T>
auto mutable_xtensor_view(const Tensor& x) {
  return detail::core::leased_view<T>("mutable_xtensor_view", x);
}

namespace detail::core {

template <class T>
auto xtensor_views(const Tensor& x) {
  return xtensor_view<T>(x);
}

template <class T>
auto xtensor_views(const Tensors& tensors) {
  std::vector<decltype(xtensor_view<T>(Tensor()))> views;
  views.reserve(tensors.size());
  for (const Tensor& x : tensors) views.push_back(xtensor_view<T>(x));
  return views;
}

/// An expression or a number as a Tensor of T, or a tuple of them as Tensors.
template <class T, class E>
auto evaluated(const E& values) {
  if constexpr (std::is_arithmetic_v<E>) {
    return check::plain_tensor(static_cast<T>(values));
  } else if constexpr (xt::is_xexpression<E>::value) {
    return from_xtensor(values, {.dtype = dtype_of<T>});
  } else {
    return std::apply([](const auto&... each) { return Tensors{evaluated<T>(each)...}; }, values);
  }
}

}  // namespace detail::core

/// A `custom_op` on CPU tensors of T, written in xtensor. `forward(in)` and `backward(in, out, grad)` get read-only
/// views, and return an expression, or a tuple of them for several outputs or gradients.
template <std::floating_point T, class Forward, class Backward>
auto xtensor_op(std::string name, Forward forward, Backward backward) {
  using detail::core::evaluated, detail::core::xtensor_views;
  auto on_tensors = [forward = std::move(forward)](const Tensors& in) mutable {
    return evaluated<T>(forward(xtensor_views<T>(in)));
  };
  using Out = decltype(on_tensors(Tensors()));
  return custom_op(std::move(name), std::move(on_tensors),
                   [backward = std::move(backward)](const Tensors& in, const Out& out, const Out& grad) mutable {
                     return evaluated<T>(backward(xtensor_views<T>(in), xtensor_views<T>(out), xtensor_views<T>(grad)));
                   });
}

/// Checks a function of an xarray or xtensor against its hand-written gradient. `gradient(x)` is that of a number;
/// `gradient(x, upstream)` is that of the sum of an array's elements times `upstream`.
template <class F, class G, class X, class T = typename X::value_type>
  requires xt::is_xexpression<X>::value && std::floating_point<T>
[[nodiscard]] GradcheckReport gradcheck(F&& function, G&& gradient, const X& x, const GradcheckOptions& options = {}) {
  using detail::core::evaluated;
  using Array = xt::temporary_type_t<X>;
  const auto forward = [&](const Tensors& in) { return evaluated<T>(function(Array(xtensor_view<T>(in[0])))); };
  const auto backward = [&](const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
    const Array at = xtensor_view<T>(in[0]);
    if constexpr (std::is_invocable_v<G&, const Array&>) {
      if (grad.numel() != 1)
        throw Error("gradcheck: the function returns an array, so its gradient must take (x, upstream)");
      return evaluated<T>(gradient(at)) * grad.reshape({});
    } else {
      return evaluated<T>(gradient(at, xt::xarray<T>(xtensor_view<T>(grad))));
    }
  };
  return detail::check::run_plain(custom_op("the function", forward, backward), from_xtensor(x), options);
}

}  // namespace reel
