// When a compiled function records, when it replays, and when it does neither.

#include "compile.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <string_view>

#include "../../tensor/fail.hpp"
#include "../../tensor/side_effects.hpp"
#include "../tape/observer.hpp"
#include "trace.hpp"

namespace reel::detail::program {
namespace {

constexpr std::size_t kMostEntries = 32;
/// An entry that a call has used this lately keeps its place. So ever-changing calls are seldom recorded.
constexpr int64_t kRecentCalls = 256;
constexpr int64_t kFirstInterval = 16, kLongestInterval = 1024;

/// What is known of the calls with one signature.
struct Entry {
  uint64_t lasting, changing;
  int64_t last_call = 0;
  const char* refusal = nullptr;
  std::vector<std::weak_ptr<const void>> owners = {};

  List<Recording::Flag> flags = {};  ///< Modes of modules that the signature does not reach.

  std::optional<Trace> trace = {};  ///< What the next recording must agree with.
  std::optional<Replay> replay = {};
  /// One odd recording is forgiven, since a function may set something up in its first call.
  bool has_differed = false, has_left_tensors = false;
  int64_t interval = kFirstInterval, calls_to_check = 0;

  bool matches(const Signature& signature) const {
    return lasting == signature.lasting && changing == signature.changing &&
           std::ranges::all_of(flags, [](const auto& flag) {
             const auto now = flag.place.lock();
             return !now || *now == flag.value;
           });
  }

  /// An input that has been at one position in all recordings could also be a global that the function uses, and the
  /// program would take the two for one. So the first call with another tensor there is recorded.
  bool moves_untried_input(const Signature& signature) const {
    for (const int input : signature.shared_inputs) {
      const char* position = trace->untried_positions[input];
      if (position && position != signature.inputs[input]->position() && replay->uses_input(input)) return true;
    }
    return false;
  }

  /// Whether its model or its weights have gone, whose memory it would keep.
  bool is_obsolete() const {
    return std::ranges::any_of(owners, [](const auto& owner) { return owner.expired(); }) ||
           (replay && replay->holds_orphan());
  }

  void forget() {
    trace.reset(), replay.reset();
    has_differed = has_left_tensors = false;
    interval = kFirstInterval;
  }
};

[[noreturn]] void throw_changed(Entry& entry, const std::string& what) {
  const bool has_replayed = entry.replay.has_value();
  const int64_t interval = entry.interval;
  entry.forget();
  core::fail(
      "compile: {}{}\nPass all that changes as an argument, and return all that is kept, or make it a module's buffer.",
      what,
      has_replayed ? core::text(" Up to {} calls before this one have been replayed without that.", interval) : "");
}

}  // namespace

struct Cache::State {
  Tensors call(const Describe& describe, const Body& body) {
    ++calls;
    gather(signature, describe, false);
    Entry* entry = signature.has_history ? nullptr : find_entry();
    if (!entry) {
      return plain(body, signature.has_history ? "an argument is the result of a recorded op"
                                               : "its arguments have been of too many kinds");
    }
    if (entry->refusal) return plain(body, entry->refusal);
    if (!entry->replay || --entry->calls_to_check <= 0 || entry->moves_untried_input(signature) ||
        entry->replay->holds_orphan()) {
      return record(*entry, describe, body);
    }
    if (entry->replay->has_hazard(signature)) return plain(body, "it writes to memory that two of its tensors share");
    reason = nullptr;
    if (std::optional<Tensors> results = entry->replay->run(signature)) return ++replays, std::move(*results);
    // The function itself meets the error, and so may catch it, and leaves just what it would have.
    const core::Replay same_numbers(entry->replay->draws());
    return plain(body, "it has met an error");
  }

  static void gather(Signature& signature, const Describe& describe, bool keeps_owners) {
    signature.reset(keeps_owners);
    describe(signature);
    signature.finish();
  }

  Tensors plain(const Body& body, const char* why) {
    reason = why;
    return sealed(body());
  }

  /// Moves it to the front. Null if there is no room for a new one.
  Entry* find_entry() {
    auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.matches(signature); });
    if (found == entries.end()) {
      entries.remove_if(std::mem_fn(&Entry::is_obsolete));
      if (entries.size() == kMostEntries && calls - entries.back().last_call < kRecentCalls) return nullptr;
      if (entries.size() == kMostEntries) entries.pop_back();
      found = entries.insert(entries.end(), {signature.lasting, signature.changing});
    }
    entries.splice(entries.begin(), entries, found);
    found->last_call = calls;
    return &*found;
  }

  Tensors record(Entry& entry, const Describe& describe, const Body& body) {
    reason = "it has thrown";
    Tensors results;
    Trace trace(signature, body, entry.trace && !entry.replay ? entry.trace->recording.fingerprints.size() + 1 : 0,
                results);
    reason = "it is waiting for two recordings that agree";
    gather(after, describe, true);
    entry.owners = after.owners;
    after.owners.clear();
    entry.flags = std::move(trace.recording.flags);
    std::erase_if(entry.flags, [&](const Recording::Flag& flag) {
      return std::ranges::any_of(entry.owners, [&](const auto& owner) {
        return !owner.owner_before(flag.place) && !flag.place.owner_before(owner);
      });
    });
    const bool changes_arguments = after.lasting != signature.lasting || !entry.matches(signature);
    if (trace.recording.refusal || changes_arguments) {
      entry.forget();
      reason = entry.refusal = trace.recording.refusal
                                   ? trace.recording.refusal
                                   : "it changes a mode, a requires_grad or an optimizer's kind of state";
    } else if (trace.leaves_tensors) {
      if (entry.replay || std::exchange(entry.has_left_tensors, true)) {
        throw_changed(entry,
                      "the function keeps a tensor outside its arguments, which a replay would not do. A backward pass "
                      "does so if it reaches a parameter that is no argument.");
      }
      entry.trace.reset();
    } else {
      compare(entry, trace);
    }
    return results;
  }

  void compare(Entry& entry, Trace& trace) {
    const char* difference = entry.trace ? trace.recording.first_difference(entry.trace->recording) : nullptr;
    const bool is_explained = difference && trace.recording.differs_by_aliasing(entry.trace->recording);
    if (difference && !is_explained && (entry.replay || std::exchange(entry.has_differed, true))) {
      throw_changed(entry, core::text("two calls with like arguments differ in {}, so the function depends on a global "
                                      "or a plain member that has changed.",
                                      difference));
    }
    if (difference || !entry.trace) {
      entry.replay.reset();
      entry.trace = std::move(trace);
      return;
    }
    for (std::size_t i = 0; i < trace.untried_positions.size(); ++i) {
      if (trace.untried_positions[i] != entry.trace->untried_positions[i]) entry.trace->untried_positions[i] = nullptr;
    }
    entry.trace->recording.program = {};
    if (entry.replay && entry.calls_to_check <= 0) entry.interval = std::min(2 * entry.interval, kLongestInterval);
    entry.calls_to_check = entry.interval;
    try {
      if (!entry.replay) entry.replay.emplace(trace, signature, arenas);
      reason = nullptr;
    } catch (const std::exception&) {
      // The call itself is done, and must not seem to have failed.
      entry.forget();
      reason = entry.refusal = "there is no memory for its program";
    }
  }

  bool is_enabled = true;
  std::atomic<bool> is_busy = false;
  Signature signature, after;
  Arenas arenas;
  std::list<Entry> entries;  ///< The latest comes first.
  int64_t calls = 0, replays = 0;
  const char* reason = "it has not been called";  ///< Why the latest call has no program.
};

Cache::Cache() : state_(std::make_unique<State>()) {
  const char* setting = std::getenv("REEL_COMPILE");
  state_->is_enabled = !setting || std::string_view(setting) != "0";
}

Cache& Cache::operator=(const Cache& other) {
  if (this != &other) state_ = std::move(Cache().state_);
  return *this;
}

Cache::~Cache() = default;

Tensors Cache::call(const Describe& describe, const Body& body) const {
  State& state = *state_;
  // Whatever watches ops, or records calls itself, must see them.
  if (recorder || tape::this_thread.observer || core::NoSideEffects::is_active() ||
      state.is_busy.exchange(true, std::memory_order_acquire)) {
    return sealed(body());
  }
  const std::unique_ptr<State, void (*)(State*)> release(
      &state, [](State* s) { s->is_busy.store(false, std::memory_order_release); });
  return state.is_enabled ? state.call(describe, body) : state.plain(body, "REEL_COMPILE is 0");
}

std::string Cache::text() const {
  const State& state = *state_;
  if (state.reason) return core::text("not replayed, since {}\n", state.reason);
  const std::optional<Replay>& replay = state.entries.front().replay;
  return replay ? replay->text() : "";
}

int64_t Cache::replays() const { return state_->replays; }

}  // namespace reel::detail::program
