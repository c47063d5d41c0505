#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "array.hpp"

namespace reel {

struct RandomState;

namespace detail::core {
class Replay;
/// That of this thread's innermost LocalRandom, or null.
RandomState* local_random_state();
}  // namespace detail::core

/// All that random numbers depend on. Each call that draws takes the next stream, whatever its size or device.
struct RandomState {
  uint64_t seed = 0;
  uint64_t stream = 0;
  bool operator==(const RandomState&) const = default;
};

/// Restarts the random numbers. Until it is called, the seed is 0.
void manual_seed(uint64_t seed);
/// Where the random numbers stand.
RandomState random_state();
/// Goes back, or on, to such a place.
void set_random_state(RandomState state);

/// Gives this thread a generator of its own until the end of the scope: `LocalRandom guard(seed);`. The three functions
/// above then act on that one.
class LocalRandom {
 public:
  [[nodiscard]] explicit LocalRandom(uint64_t seed);
  LocalRandom(const LocalRandom&) = delete;
  LocalRandom& operator=(const LocalRandom&) = delete;
  ~LocalRandom();

 private:
  friend RandomState* detail::core::local_random_state();

  RandomState state_;
  LocalRandom* outer_;
  detail::core::Replay* outer_replay_;
};

namespace detail::core {

/// Takes the next stream.
RandomState draw_stream();

/// Lets a computation be repeated with the same random numbers, whatever other threads draw in between. While it
/// lives, this thread takes its streams from `log`, in order, and adds to the log once that runs out.
class Replay {
 public:
  /// With a seed, new streams come from that, and leave the program's random state alone.
  [[nodiscard]] explicit Replay(std::vector<RandomState>& log, std::optional<uint64_t> seed = {});
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay();

 private:
  friend RandomState draw_stream();
  static RandomState draw(Replay* current);

  std::vector<RandomState>& log_;
  std::optional<uint64_t> seed_;
  std::size_t next_ = 0;
  Replay* outer_;
};

/// Uniform in [0, 1), standard normal, or i64 in [0, range).
Array random(backend::Distribution distribution, const Shape& shape, DType dtype, const Backend& on,
             uint64_t range = 0);

}  // namespace detail::core
}  // namespace reel
