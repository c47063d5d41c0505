// How many threads the kernels may use.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "threads.hpp"

namespace reel::detail::cpu {
namespace {

// 0 until they are set.
std::atomic<int> process_count{0};
thread_local int own_count = 0;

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

int64_t wanted_threads() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  if (const int64_t count = setting ? std::strtoll(setting, nullptr, 10) : 0; count > 0) return count;
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(std::thread::hardware_concurrency(), 1U);
}

}  // namespace

int thread_count() {
  if (own_count > 0) return own_count;
  if (int unset = 0; process_count == 0) {
    try {
      process_count.compare_exchange_strong(unset, static_cast<int>(smaller(wanted_threads(), quota_cores())));
    } catch (const std::bad_alloc&) {
      return 1;  // Kernels call this, and cannot throw.
    }
  }
  return process_count;
}

void set_thread_count(int count) { process_count = std::min(count, kMaxThreads); }

int exchange_own_thread_count(int count) { return std::exchange(own_count, std::min(count, kMaxThreads)); }

}  // namespace reel::detail::cpu
