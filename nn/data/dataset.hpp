#pragma once

// Data sets, and random parts of them.

#include <array>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "../../autograd/tensor.hpp"

namespace reel::data {

/// Samples and their targets, along the first axis of each.
struct Dataset {
  Tensor x;
  Tensor y;  ///< Absent if there are no targets.

  /// The number of samples.
  int64_t size() const { return x.size(0); }
  /// The same samples on `device`.
  [[nodiscard]] Dataset to(Device device) const { return {x.to(device), y.defined() ? y.to(device) : y}; }
};

struct Splits {
  Dataset train;
  Dataset test;
};

}  // namespace reel::data

namespace reel::detail {

/// A class of the user's that reads samples on demand, with `get(i)` or `[i]`.
template <class Source>
concept SampleSource =
    !std::is_convertible_v<Source, Tensor> && !std::is_same_v<std::remove_cvref_t<Source>, Tensors> &&
    requires(Source& source) { source.size(); } &&
    (requires(Source& source) { source.get(0); } || requires(Source& source) { source[0]; });

template <class Source>
auto sample_of(Source& source, int64_t i) {
  if constexpr (requires { source.get(0); }) {
    return source.get(i);
  } else {
    return source[i];
  }
}

/// Takes over a temporary, and only refers to a variable.
template <class Source>
auto hold(Source&& source) {
  using Held = std::remove_reference_t<Source>;
  if constexpr (std::is_lvalue_reference_v<Source>) {
    return std::shared_ptr<Held>(std::shared_ptr<void>(), &source);
  } else {
    return std::make_shared<Held>(std::forward<Source>(source));
  }
}

/// A random order of `total` samples, cut into parts of these counts or shares.
Tensors random_parts(int64_t total, const std::vector<double>& sizes, bool are_shares);
data::Dataset take_samples(const data::Dataset& dataset, const Tensor& indices);

}  // namespace reel::detail

namespace reel::data {

/// Some samples of a class of your own, itself such a class.
template <class Source>
struct Subset {
  std::shared_ptr<Source> source;
  std::vector<int64_t> indices;

  /// The number of samples.
  int64_t size() const { return static_cast<int64_t>(indices.size()); }
  /// Sample `i` of these.
  auto get(int64_t i) const { return detail::sample_of(*source, indices.at(i)); }
};

/// Random parts with no sample in common: `auto [train, test] = random_split(all, {0.8, 0.2});`. Integers are counts,
/// which must add up to the size, and floats are shares, which must add up to 1.
template <class Size, std::size_t kParts>
std::array<Dataset, kParts> random_split(const Dataset& dataset, const Size (&sizes)[kParts]) {
  const Tensors indices = detail::random_parts(dataset.size(), {sizes, sizes + kParts}, std::is_floating_point_v<Size>);
  std::array<Dataset, kParts> parts;
  for (std::size_t i = 0; i < kParts; ++i) parts[i] = detail::take_samples(dataset, indices[i]);
  return parts;
}

/// The same for a class of your own, which must outlive the parts unless it is a temporary.
template <detail::SampleSource Source, class Size, std::size_t kParts>
auto random_split(Source&& source, const Size (&sizes)[kParts]) {
  const auto held = detail::hold(std::forward<Source>(source));
  const Tensors indices =
      detail::random_parts(static_cast<int64_t>(held->size()), {sizes, sizes + kParts}, std::is_floating_point_v<Size>);
  std::array<Subset<std::remove_reference_t<Source>>, kParts> parts;
  for (std::size_t i = 0; i < kParts; ++i) parts[i] = {held, indices[i].to_vector<int64_t>()};
  return parts;
}

}  // namespace reel::data
