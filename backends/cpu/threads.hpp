#pragma once

#include <cstdint>

#include "../dtype.hpp"

namespace reel::detail::cpu {

inline constexpr int kMaxThreads = 256;

/// Work is counted in vectorised additions of one element. Less than this per thread takes a few microseconds, which
/// starting the thread and moving its data would eat.
inline constexpr int64_t kWorkPerThread = int64_t{1} << 15;

/// By default OMP_NUM_THREADS, or else the cores that the affinity mask allows, capped by the cgroup's CPU quota.
int thread_count();
void set_thread_count(int count);
/// Sets the calling thread's own count, or with 0 takes it away, and returns the one before.
int exchange_own_thread_count(int count);

/// Runs `body(context, part)` for each part below `parts`. Part i goes to thread i if that is free, so that its data
/// stays in one cache. Parts must not wait for each other.
void run_parts(int parts, void (*body)(const void* context, int part), const void* context);

/// How many threads `work` deserves, when it splits into at most `pieces`.
REEL_INLINE int parts_for(int64_t work, int64_t pieces = kMaxThreads) {
  if (work < 2 * kWorkPerThread) return 1;
  const int64_t useful = work / kWorkPerThread < pieces ? work / kWorkPerThread : pieces;
  const int available = thread_count();
  return useful < available ? static_cast<int>(useful) : available;
}

/// Where `part` starts when `count` items are shared evenly.
REEL_INLINE int64_t part_begin(int64_t count, int part, int parts) {
  return count / parts * part + count % parts * part / parts;
}

/// Calls `body(begin, end, part)` on `parts` even ranges of [0, count).
template <class Body>
REEL_INLINE void parallel_for(int64_t count, int parts, const Body& body) {
  if (parts <= 1) {
    body(int64_t{0}, count, 0);
    return;
  }
  const auto run = [&](int part) { body(part_begin(count, part, parts), part_begin(count, part + 1, parts), part); };
  run_parts(parts, [](const void* context, int part) { (*static_cast<decltype(&run)>(context))(part); }, &run);
}

REEL_INLINE constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
REEL_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace reel::detail::cpu
