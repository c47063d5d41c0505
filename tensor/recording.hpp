#pragma once

// All that the rest of the library knows of recording. program/recorder.hpp is the other side.

#include <utility>

#include "../backends/backend.hpp"

namespace reel::detail::program {

class Recorder;

/// The innermost one that `compile` or `vmap` has started on this thread, or null.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Recorder* recorder;

/// Makes the call, and adds it to the recording.
template <class Call>
void record(const backend::Backend& on, backend::Kernel<Call> kernel, const Call& call);

/// Says that what is being recorded, if anything, must not be replayed. `reason` is a constant that follows "since".
void forbid_replay(const char* reason);

/// Hides this thread's work from its recorder until the end of the scope, or shows it to another.
class [[nodiscard]] Unrecorded {
 public:
  explicit Unrecorded(Recorder* instead = nullptr) : before_(std::exchange(recorder, instead)) {}
  Unrecorded(const Unrecorded&) = delete;
  Unrecorded& operator=(const Unrecorded&) = delete;
  ~Unrecorded() { recorder = before_; }

 private:
  Recorder* before_;
};

}  // namespace reel::detail::program
