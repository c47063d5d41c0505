#include "threads.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace reel::cpu {
namespace {

std::atomic<int> chosen_count{0};

#ifdef _OPENMP
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// OpenMP's threads wait for each other by spinning. When other programs take the cores, a region of microseconds then
/// lasts a whole time slice. So if such stalls add up, the caller runs all parts itself for a while, with the same
/// result.
class Contention {
 public:
  bool allows_threads(Clock::time_point now) const { return now >= resume_; }

  void note(Clock::time_point start, Clock::duration own_work) {
    const Clock::duration stall = Clock::now() - start - own_work;
    if (stall < 500us || stall < 2 * own_work) return;
    // Lone hiccups are forgiven, and a thread that woke on a busy core gets time to move to a free one.
    lost_ = std::max(lost_ - (start - std::max(last_stall_, resume_)) / 8, Clock::duration{}) + stall;
    last_stall_ = start + stall;
    if (lost_ < kPatience) return;
    pause_ = start - resume_ < 8 * kPatience ? std::min<Clock::duration>(4 * pause_, 1s) : 4 * kPatience;
    resume_ = last_stall_ + pause_;
    lost_ = {};
  }

 private:
  static constexpr Clock::duration kPatience = 15ms;
  Clock::time_point resume_, last_stall_;
  Clock::duration lost_{}, pause_ = kPatience;
};

int cores_of(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? static_cast<int>(smaller(ceil_div(quota, period), kMaxThreads)) : kMaxThreads;
}

/// The tightest CPU quota of this process's cgroup and its parents (version 2), or of its container (version 1).
int quota_cores() {
  int64_t quota = 0, period = 0;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  int cores = cores_of(quota, period);

  std::filesystem::path group = "/";
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(3);
  }
  for (;; group = group.parent_path()) {
    // An unlimited group holds "max", which fails to read as a number.
    if (std::ifstream("/sys/fs/cgroup" / group.relative_path() / "cpu.max") >> quota >> period) {
      cores = std::min(cores, cores_of(quota, period));
    }
    if (!group.has_relative_path()) return cores;
  }
}
#endif

}  // namespace

int thread_count() {
#ifdef _OPENMP
  static const int default_count = std::min(omp_get_max_threads(), quota_cores());
  const int chosen = chosen_count.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : default_count;
#else
  return 1;
#endif
}

void set_thread_count(int count) { chosen_count.store(std::min(count, kMaxThreads), std::memory_order_relaxed); }

void* scratch(int64_t bytes) {
  thread_local std::unique_ptr<void, decltype(&std::free)> buffer{nullptr, &std::free};
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    buffer.reset(std::aligned_alloc(64, ceil_div(bytes, 64) * 64));
    capacity = buffer ? bytes : 0;
  }
  return buffer.get();
}

void run_parts(int parts, void (*body)(const void* context, int part), const void* context) {
#ifdef _OPENMP
  thread_local Contention contention;
  if (const Clock::time_point start = Clock::now(); contention.allows_threads(start)) {
    Clock::duration own_work{};
    // Always the whole team: libgomp ends the spare threads when a team shrinks, and makes new ones when it grows.
#pragma omp parallel num_threads(thread_count())
    {
      const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
      const Clock::time_point begun = thread == 0 ? Clock::now() : start;
      for (int part = thread; part < parts; part += threads) body(context, part);
      if (thread == 0) own_work = Clock::now() - begun;
    }
    return contention.note(start, own_work);
  }
#endif
  for (int part = 0; part < parts; ++part) body(context, part);
}

}  // namespace reel::cpu
