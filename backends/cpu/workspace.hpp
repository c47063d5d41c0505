#pragma once

// Each thread's memory for the kernels. Their buffers are not on the stack, which in a fiber may have only 64 KB.

#include <cstdint>

#include "../dtype.hpp"

namespace reel::detail::cpu {

/// A 64-byte aligned buffer that belongs to the calling thread until its next call. Null if memory is out.
void* scratch(int64_t bytes);

inline constexpr int64_t kWorkspaceBytes = 352 << 10;

[[gnu::tls_model("initial-exec")]] extern constinit thread_local void* thread_workspace;
bool allocate_workspace();

/// A kernel that uses the workspace asks this first. The pool's threads always have one.
REEL_INLINE bool has_workspace() { return thread_workspace || allocate_workspace(); }

/// kWorkspaceBytes for the innermost loops, apart from `scratch`, so that these need not handle a lack of memory.
template <class T>
REEL_INLINE T* workspace() {
  return static_cast<T*>(__builtin_assume_aligned(thread_workspace, 64));
}

}  // namespace reel::detail::cpu
