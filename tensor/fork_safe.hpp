#pragma once

#include <pthread.h>

#include <mutex>

namespace reel::detail::core {

/// Makes fork() wait for a global mutex. Else the child might get it locked, by a thread that the child does not have.
/// Call it once, to initialise a global.
template <std::mutex& kMutex>
bool hold_across_fork() {
  const auto unlock = [] { kMutex.unlock(); };
  return pthread_atfork([] { kMutex.lock(); }, unlock, unlock) == 0;
}

}  // namespace reel::detail::core
