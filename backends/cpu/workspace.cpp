#include "workspace.hpp"

#include <pthread.h>

#include <cstdlib>
#include <utility>

#include "threads.hpp"

namespace reel::detail::cpu {

constinit thread_local void* thread_workspace = nullptr;

namespace {

thread_local void* scratch_buffer = nullptr;
thread_local int64_t scratch_bytes = 0;

/// By a thread-specific key, since a thread_local's destructor would run before those of globals and of earlier
/// thread_locals, which may still call kernels.
void free_when_thread_ends() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static pthread_key_t key;
  static bool has_key = false;
  pthread_once(&once, [] {
    has_key = pthread_key_create(&key, [](void* /*unused*/) {
                std::free(std::exchange(thread_workspace, nullptr));
                std::free(std::exchange(scratch_buffer, nullptr));
                scratch_bytes = 0;
              }) == 0;
  });
  if (has_key) pthread_setspecific(key, &key);
}

}  // namespace

void* scratch(int64_t bytes) {
  if (bytes > scratch_bytes) {
    free_when_thread_ends();
    std::free(scratch_buffer);
    scratch_buffer = std::aligned_alloc(64, ceil_div(bytes, 64) * 64);
    scratch_bytes = scratch_buffer ? bytes : 0;
  }
  return scratch_buffer;
}

bool allocate_workspace() {
  free_when_thread_ends();
  thread_workspace = std::aligned_alloc(64, kWorkspaceBytes);
  return thread_workspace != nullptr;
}

}  // namespace reel::detail::cpu
