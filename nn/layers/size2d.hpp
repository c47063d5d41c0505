#pragma once

#include "../../tensor/shape.hpp"

namespace reel::nn {

/// `{height, width}`, or one number for both.
struct Size2d {
  constexpr Size2d(Integer auto both) : Size2d(both, both) {}
  constexpr Size2d(Integer auto down, Integer auto across)
      : height(static_cast<int64_t>(down)), width(static_cast<int64_t>(across)) {}
  bool operator==(const Size2d&) const = default;

  int64_t height, width;
};

}  // namespace reel::nn
