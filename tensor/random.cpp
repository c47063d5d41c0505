#include "random.hpp"

#include <mutex>

namespace reel {
namespace {

std::mutex state_mutex;
RandomState state;

}  // namespace

void manual_seed(uint64_t seed) { set_random_state({seed, 0}); }

RandomState random_state() {
  const std::lock_guard lock(state_mutex);
  return state;
}

void set_random_state(RandomState new_state) {
  const std::lock_guard lock(state_mutex);
  state = new_state;
}

namespace core {

RandomState draw_stream() {
  const std::lock_guard lock(state_mutex);
  return {state.seed, state.stream++};
}

Array random(backend::Distribution distribution, const Shape& shape, DType dtype, const Backend& on, uint64_t range) {
  Array result(shape, dtype, on);
  const auto [seed, stream] = draw_stream();
  if (result.count() > 0) {
    launch(on, &Backend::random,
           backend::RandomCall{distribution, dtype, seed, stream, range, result.count(), result.data()});
  }
  return result;
}

}  // namespace core
}  // namespace reel
