#include "random.hpp"

#include <mutex>
#include <utility>

namespace reel {
namespace {

std::mutex state_mutex;
RandomState state;
thread_local core::Replay* replay = nullptr;

}  // namespace

void manual_seed(uint64_t seed) { set_random_state({seed, 0}); }

RandomState random_state() {
  const std::lock_guard lock(state_mutex);
  return state;
}

void set_random_state(RandomState new_state) {
  if (core::Replay::repeating()) return;
  const std::lock_guard lock(state_mutex);
  state = new_state;
}

namespace core {

Replay::Replay(std::vector<RandomState>& log, const Options& options)
    : log_(log), options_(options), outer_(std::exchange(replay, this)) {
  if (outer_ && outer_->options_.repeats) options_.repeats = true;
}

Replay::~Replay() { replay = outer_; }

bool Replay::repeating() { return replay && replay->options_.repeats; }

RandomState Replay::draw(Replay* innermost) {
  if (!innermost) {
    const std::lock_guard lock(state_mutex);
    return {state.seed, state.stream++};
  }
  auto& log = innermost->log_;
  if (innermost->next_ == log.size()) {
    // Far from the first streams of the seed, which may have made the computation's inputs.
    constexpr uint64_t kOwnStreams = uint64_t{1} << 62;
    const auto& seed = innermost->options_.seed;
    log.push_back(seed ? RandomState{*seed, kOwnStreams + log.size()} : draw(innermost->outer_));
  }
  return log[innermost->next_++];
}

RandomState draw_stream() { return Replay::draw(replay); }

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
