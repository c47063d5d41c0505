#include "pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "fail.hpp"
#include "fork_safe.hpp"

namespace reel::detail::core::pool {

constinit thread_local SmallBlocks small_blocks{};

namespace {

#ifdef REEL_NO_POOL
constexpr bool kKeepsBlocks = false;
#else
constexpr bool kKeepsBlocks = true;
#endif

constexpr std::size_t kSmallBytesPerThread = 32 << 20;
constexpr std::size_t kHugePage = 2 << 20;

std::atomic<int64_t> allocations{0};

void* from_system(std::size_t bytes, std::size_t alignment = kAlignment) {
  void* block = nullptr;
  for (int attempt = 0; posix_memalign(&block, bytes >= kHugePage ? kHugePage : alignment, bytes) != 0; ++attempt) {
    if (attempt > 0) fail("out of memory: could not allocate {:.3g} GB", static_cast<double>(bytes) / 1e9);
    empty();
  }
  allocations.fetch_add(1, std::memory_order_relaxed);
  return block;
}

void free_small_blocks() {
  const auto free_lists = [](auto& lists, auto size_of) {
    for (int index = 0; FreeBlock * &list : lists) {
      while (list) std::free(small_blocks.pop(list, size_of(index)));
      ++index;
    }
  };
  free_lists(small_blocks.aligned, size_of_class);
  free_lists(small_blocks.compact, size_of_compact_class);
}

void* new_small_block(std::size_t size, std::size_t alignment) {
  if (small_blocks.room < kLargestSmall) free_small_blocks();  // They are full of sizes that nobody wants.
  return from_system(size, alignment);
}

/// Opens the thread's lists at their first use, and closes them when it ends.
struct SmallBlocksOwner {
  SmallBlocksOwner() { small_blocks.room = kSmallBytesPerThread; }
  ~SmallBlocksOwner() {
    free_small_blocks();
    small_blocks.room = 0;
  }
};

/// True only the first time in each thread. After that, lists with no room are full or closed.
bool open_small_blocks() {
  thread_local bool opened = false;
  if (std::exchange(opened, true)) return false;
  thread_local const SmallBlocksOwner owner;
  return true;
}

std::mutex large_mutex;
[[maybe_unused]] const bool large_mutex_is_safe = hold_across_fork<large_mutex>();

/// Large blocks by exact size class, most recently freed first: that one is likeliest to be in the processor's cache.
class LargeBlocks {
 public:
  void* take(std::size_t size) {
    const std::lock_guard lock(large_mutex);
    in_use_ += size;
    for (Cached** link = &newest_; *link; link = &(*link)->older) {
      if ((*link)->size != size) continue;
      cached_ -= size;
      return std::exchange(*link, (*link)->older);
    }
    // Sizes that come and go must not pile up, yet a loop needs room for all its sizes at once.
    constexpr std::size_t kSlack = 32 << 20;
    const std::size_t room = 2 * std::max(peak_, in_use_) + kSlack - in_use_;
    has_evicted_ = has_evicted_ || cached_ > room;
    keep_at_most(room);
    in_use_ -= size;
    return nullptr;
  }

  void adopt([[maybe_unused]] void* block, std::size_t size) {
    const std::lock_guard lock(large_mutex);
#ifdef MADV_HUGEPAGE
    // Huge pages help a block that outgrows the processor's cache of address translations, and spare page faults when
    // sizes come and go. Otherwise they only cost: a virtual machine's host takes the free ones back.
    constexpr std::size_t kTranslatedBytes = 8 << 20;
    if (size > kTranslatedBytes || (has_evicted_ && size >= kHugePage)) madvise(block, size, MADV_HUGEPAGE);
#endif
    in_use_ += size;
    peak_ = std::max(peak_, in_use_);
  }

  void put(void* block, std::size_t size) {
    const std::lock_guard lock(large_mutex);
    peak_ = std::max(peak_, in_use_);
    in_use_ -= size;
    cached_ += size;
    newest_ = new (block) Cached{newest_, size};
  }

  void empty() {
    const std::lock_guard lock(large_mutex);
    keep_at_most(0);
    peak_ = in_use_;
  }

 private:
  struct Cached {
    Cached* older;
    std::size_t size;
  };

  void keep_at_most(std::size_t bytes) {
    if (cached_ <= bytes) return;
    Cached** link = &newest_;
    for (cached_ = 0; cached_ + (*link)->size <= bytes; link = &(*link)->older) cached_ += (*link)->size;
    while (*link) std::free(std::exchange(*link, (*link)->older));
  }

  Cached* newest_ = nullptr;
  std::size_t in_use_ = 0, cached_ = 0, peak_ = 0;
  bool has_evicted_ = false;
};

/// It has no destructor, since a user's static tensors may outlive it.
constinit LargeBlocks large_blocks;

}  // namespace

void* allocate_slowly(std::size_t bytes) {
  if (!kKeepsBlocks) return from_system(bytes);
  const std::size_t size = size_of_class(class_of(bytes));
  if (bytes <= kLargestSmall) return new_small_block(size, kAlignment);
  if (void* block = large_blocks.take(size)) return block;
  void* block = from_system(size);
  large_blocks.adopt(block, size);
  return block;
}

void* allocate_compact_slowly(std::size_t bytes) {
  if (!kKeepsBlocks || bytes > kLargestCompact) return allocate(bytes);
  return new_small_block(size_of_compact_class(compact_class_of(bytes)), alignof(std::max_align_t));
}

void release_slowly(void* block, std::size_t bytes) noexcept {
  if (!kKeepsBlocks) return std::free(block);
  if (bytes > kLargestSmall) return large_blocks.put(block, size_of_class(class_of(bytes)));
  open_small_blocks() ? release(block, bytes) : std::free(block);
}

void release_compact_slowly(void* block, std::size_t bytes) noexcept {
  if (!kKeepsBlocks || bytes > kLargestCompact) return release(block, bytes);
  open_small_blocks() ? release_compact(block, bytes) : std::free(block);
}

void empty() {
  free_small_blocks();
  large_blocks.empty();
}

bool keeps_blocks() { return kKeepsBlocks; }

int64_t system_allocations() { return allocations.load(std::memory_order_relaxed); }

}  // namespace reel::detail::core::pool
