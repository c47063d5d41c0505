#pragma once

// Functions that make tensors. Floats have the default dtype and integers are i64, unless the options say otherwise.

#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "../../tensor/random.hpp"
#include "../tensor.hpp"

namespace reel {

struct TensorOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

namespace detail::core {

/// A number, or a list in braces of these. It lives only as long as the call that it is written in.
struct Literal {
  template <class T>
    requires std::is_arithmetic_v<T>
  Literal(T value) : number(value) {}
  Literal(std::initializer_list<Literal> list) : items(std::in_place, list.begin(), list.size()) {}

  Number number{};
  std::optional<std::span<const Literal>> items;
};

Tensor copy_from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                      const TensorOptions& options);
Tensor identity(int64_t rows, int64_t columns, const TensorOptions& options);

}  // namespace detail::core

/// From nested braces: `tensor({{1., 2.}, {3., 4.}})`. One float among the values makes all of them floats.
Tensor tensor(const detail::core::Literal& values, const TensorOptions& options = {});

/// A copy of any contiguous range, such as a vector, an array or a span, in row-major order, that keeps their type.
template <class Range>
Tensor from_data(const Range& values, const Shape& shape, const TensorOptions& options = {}) {
  using T = std::remove_cvref_t<decltype(*std::data(values))>;
  static_assert(Element<T>, "a tensor stores float, double, bool, uint8_t, int32_t or int64_t");
  return detail::core::copy_from_host(std::data(values), std::size(values), dtype_of<T>, shape, options);
}
inline Tensor from_data(const std::vector<bool>& values, const Shape& shape, const TensorOptions& options = {}) {
  const std::vector<uint8_t> bytes(values.begin(), values.end());
  return detail::core::copy_from_host(bytes.data(), bytes.size(), DType::boolean, shape, options);
}
/// A vector's elements, as a tensor with one axis. It keeps their type.
template <Element T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  return from_data(values, {values.size()}, options);
}

/// 0 everywhere.
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
/// 1 everywhere.
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// The dtype follows the kind of `value`.
Tensor full(const Shape& shape, detail::core::Number value, const TensorOptions& options = {});
/// The identity matrix.
inline Tensor eye(int64_t size, const TensorOptions& options = {}) {
  return detail::core::identity(size, size, options);
}
Tensor eye(int64_t rows, Integer auto columns, const TensorOptions& options = {}) {
  return detail::core::identity(rows, static_cast<int64_t>(columns), options);
}

/// From `start`, or 0, up to but not including `stop`. It is i64 if all arguments are integers.
Tensor arange(detail::core::Number stop, const TensorOptions& options = {});
Tensor arange(detail::core::Number start, detail::core::Number stop, const TensorOptions& options = {});
Tensor arange(detail::core::Number start, detail::core::Number stop, detail::core::Number step,
              const TensorOptions& options = {});
/// `count` evenly spaced values, with both ends.
Tensor linspace(double start, double stop, int64_t count, const TensorOptions& options = {});

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Integers from `low`, or 0, up to but not including `high`.
Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options = {});
Tensor randint(detail::core::Number low, detail::core::Number high, const Shape& shape,
               const TensorOptions& options = {});
/// 0 to count - 1 in random order.
Tensor randperm(int64_t count, const TensorOptions& options = {});

struct MultinomialOptions {
  bool replacement = false;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};
/// Draws `count` indices from a vector of weights, or from each row of a matrix. Weights need not sum to 1.
Tensor multinomial(const Tensor& weights, int64_t count, const MultinomialOptions& options = {});
Tensor multinomial(const Tensor& weights, int64_t count, std::same_as<bool> auto replacement) {
  return multinomial(weights, count, {.replacement = replacement});
}

// These take the shape, and by default the dtype and device, of `model`.

/// `zeros`, like `model`.
Tensor zeros_like(const Tensor& model, const TensorOptions& options = {});
/// `ones`, like `model`.
Tensor ones_like(const Tensor& model, const TensorOptions& options = {});
/// `full`, like `model`.
Tensor full_like(const Tensor& model, detail::core::Number value, const TensorOptions& options = {});
/// `rand`, like `model`.
Tensor rand_like(const Tensor& model, const TensorOptions& options = {});
/// `randn`, like `model`.
Tensor randn_like(const Tensor& model, const TensorOptions& options = {});
/// `randint`, like `model`.
Tensor randint_like(const Tensor& model, int64_t high, const TensorOptions& options = {});

}  // namespace reel
