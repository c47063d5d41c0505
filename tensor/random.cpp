#include "random.hpp"

#include <mutex>
#include <utility>

#include "fork_safe.hpp"
#include "program/recorder.hpp"
#include "side_effects.hpp"

namespace reel {

using namespace detail;

namespace {

std::mutex state_mutex;
[[maybe_unused]] const bool state_mutex_is_safe = core::hold_across_fork<state_mutex>();
RandomState shared_state;
thread_local LocalRandom* innermost = nullptr;
thread_local core::Replay* replay = nullptr;

template <class F>
RandomState with_state(F f) {
  if (RandomState* local = core::local_random_state()) return f(*local);
  const std::lock_guard lock(state_mutex);
  return f(shared_state);
}

}  // namespace

void manual_seed(uint64_t seed) { set_random_state({seed, 0}); }

RandomState random_state() {
  program::forbid_replay("it reads the random state");
  return with_state([](RandomState& state) { return state; });
}

void set_random_state(RandomState new_state) {
  if (replay && core::NoSideEffects::is_active()) return;
  program::forbid_replay("it sets the random state");
  with_state([&](RandomState& state) { return state = new_state; });
}

// Its numbers depend on its seed alone, so they need no replay.
LocalRandom::LocalRandom(uint64_t seed)
    : state_{seed, 0}, outer_(std::exchange(innermost, this)), outer_replay_(std::exchange(replay, nullptr)) {
  program::forbid_replay("it makes a LocalRandom");
}

LocalRandom::~LocalRandom() {
  // A guard in a smart pointer may end before one that began after it.
  LocalRandom* inner = nullptr;
  for (LocalRandom* guard = innermost; guard && guard != this; guard = guard->outer_) inner = guard;
  (inner ? inner->outer_ : innermost) = outer_;
  (inner ? inner->outer_replay_ : replay) = outer_replay_;
}

namespace detail::core {

RandomState* local_random_state() { return innermost ? &innermost->state_ : nullptr; }

Replay::Replay(std::vector<RandomState>& log, std::optional<uint64_t> seed)
    : log_(log), seed_(seed), outer_(std::exchange(replay, this)) {}

Replay::~Replay() { replay = outer_; }

RandomState Replay::draw(Replay* current) {
  if (!current) {
    const RandomState drawn = with_state([](RandomState& state) { return RandomState{state.seed, state.stream++}; });
    if (program::recorder) program::recorder->note_draw(drawn);
    return drawn;
  }
  auto& log = current->log_;
  if (current->next_ == log.size()) {
    // Far from the first streams of the seed, which may have made the computation's inputs.
    constexpr uint64_t kOwnStreams = uint64_t{1} << 62;
    const auto& seed = current->seed_;
    log.push_back(seed ? RandomState{*seed, kOwnStreams + log.size()} : draw(current->outer_));
  }
  return log[current->next_++];
}

RandomState draw_stream() { return Replay::draw(replay); }

Array random(backend::Distribution distribution, const Shape& shape, DType dtype, const Backend& on, uint64_t range) {
  Array result(shape, dtype, on);
  const auto [seed, stream] = draw_stream();
  if (result.count() > 0) {
    launch(on, &Backend::random,
           backend::RandomCall{distribution, dtype, seed, stream, range, result.count(), result.address()});
  }
  return result;
}

}  // namespace detail::core
}  // namespace reel
