#pragma once

#include <cstdint>

#include "array.hpp"

namespace reel {

/// All that random numbers depend on. Each call that draws takes the next stream, whatever its size or device.
struct RandomState {
  uint64_t seed = 0;
  uint64_t stream = 0;
  bool operator==(const RandomState&) const = default;
};

/// Restarts the random numbers. Until it is called, the seed is 0.
void manual_seed(uint64_t seed);
RandomState random_state();
void set_random_state(RandomState state);

namespace core {

/// Takes the next stream.
RandomState draw_stream();

/// Uniform in [0, 1), standard normal, or i64 in [0, range).
Array random(backend::Distribution distribution, const Shape& shape, DType dtype, const Backend& on,
             uint64_t range = 0);

}  // namespace core
}  // namespace reel
