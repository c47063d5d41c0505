#include "cuda.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "../backends/cuda/entry.hpp"
#include "fail.hpp"
#include "fork_safe.hpp"
#include "tensor/cuda_places.hpp"

namespace reel {

using namespace detail;

namespace {

namespace fs = std::filesystem;

std::atomic<bool> tf32{false};

/// Empty if there is none.
fs::path find_library() {
  if (const char* given = std::getenv("REEL_CUDA_LIBRARY"); given && *given != '\0') return given;
  std::vector<fs::path> folders;
  if (Dl_info self; dladdr(&tf32, &self) != 0 && fs::path(self.dli_fname).has_parent_path()) {
    const fs::path beside = fs::path(self.dli_fname).parent_path();
    folders = {beside, beside / "backends/cuda"};
  }
  folders.insert(folders.end(), std::begin(core::kCudaLibraryFolders), std::end(core::kCudaLibraryFolders));
  for (const fs::path& folder : folders) {
    if (std::error_code error; !folder.empty() && fs::exists(folder / core::kCudaLibraryFile, error)) {
      return folder / core::kCudaLibraryFile;
    }
  }
  return {};
}

struct Library {
  gpu::Entry* open = nullptr;
  std::string problem;

  Library() {
    const fs::path path = find_library();
    if (path.empty()) {
      problem = core::text(
          "reel was built without the CUDA toolkit or where there was no GPU, or its {} is missing. "
          "-Dcuda=enabled asks for it",
          core::kCudaLibraryFile);
      return;
    }
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle) open = reinterpret_cast<gpu::Entry*>(dlsym(handle, gpu::kEntryName));
    if (!open) problem = core::text("the CUDA back end, or a library of the toolkit, does not load: {}", dlerror());
  }
};

std::mutex gpus_mutex;
[[maybe_unused]] const bool gpus_mutex_is_safe = core::hold_across_fork<gpus_mutex>();

/// Under the mutex. Never destroyed, like the library: a user's static objects may need them to the end.
std::vector<const core::Backend*>& gpus() {
  static auto* opened = new std::vector<const core::Backend*>;
  return *opened;
}

/// The process that opened the first GPU. A forked child cannot use its parent's.
pid_t gpus_owner = 0;

/// A bad index is thrown when the host next waits for the GPU. A program that never does hears of it as it ends.
void report_unthrown_errors() {
  if (getpid() != gpus_owner) return;
  for (const core::Backend* gpu : core::opened_gpus()) {
    gpu->activate(gpu->cuda_index);
    // Any other failure may only mean that CUDA has shut down first.
    if (gpu->synchronize() != backend::Status::bad_index) continue;
    try {
      core::throw_failure(*gpu, backend::Status::bad_index);
    } catch (const Error& error) {
      std::fprintf(stderr, "reel: cuda:%d skipped every optimizer step after this error: %s\n", gpu->cuda_index,
                   error.what());
    }
  }
}

}  // namespace

void set_tf32(bool allowed) { tf32 = allowed; }

bool detail::core::allows_tf32() { return tf32.load(std::memory_order_relaxed); }

const core::Backend* core::open_gpu(int index, std::string& problem) {
  const std::lock_guard lock(gpus_mutex);
  for (const Backend* table : gpus()) {
    if (table->cuda_index == index) return table;
  }
  static const auto* library = new Library;
  const char* reason = library->problem.c_str();
  const Backend* table = library->open ? library->open({.index = index, .tf32 = &tf32}, &reason) : nullptr;
  if (table) {
    gpus().push_back(table);
    // Only now, so that it runs before the exit handlers that CUDA has just registered.
    if (std::exchange(gpus_owner, getpid()) == 0) std::atexit(report_unthrown_errors);
  } else {
    problem = reason;
  }
  return table;
}

std::vector<const core::Backend*> core::opened_gpus() {
  const std::lock_guard lock(gpus_mutex);
  return gpus();
}

}  // namespace reel
