#pragma once

// Host memory for elements, tensors and tape nodes. Freed blocks are kept for reuse, so a steady loop asks the system
// for nothing. Small blocks go to lists of the freeing thread, and large ones to a cache that all threads share.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

namespace reel::detail::core::pool {

inline constexpr std::size_t kAlignment = 64;
inline constexpr std::size_t kLargestSmall = 64 << 10;

/// Sizes step by 64 bytes up to 1 KiB, and then by a quarter of each power of two.
constexpr int class_of(std::size_t bytes) {
  if (bytes <= 1024) return static_cast<int>((bytes - 1) / 64);
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 3;
  return 4 * shift - 20 + static_cast<int>((bytes - 1) >> shift);
}

constexpr std::size_t size_of_class(int index) {
  if (index < 16) return std::size_t{64} * (index + 1);
  return static_cast<std::size_t>(index % 4 + 5) << (index / 4 + 4);
}

/// Compact blocks are for what needs no alignment, which costs the system's allocator about 100 bytes a block. Their
/// sizes step by 16 bytes, and leave room for that allocator's own header of 8.
inline constexpr std::size_t kLargestCompact = 1016;
constexpr std::size_t compact_class_of(std::size_t bytes) { return (bytes + 7) / 16; }
constexpr std::size_t size_of_compact_class(std::size_t index) { return 16 * index + 8; }

struct FreeBlock {
  FreeBlock* next;
};

struct SmallBlocks {
  FreeBlock* aligned[class_of(kLargestSmall) + 1];
  FreeBlock* compact[compact_class_of(kLargestCompact) + 1];
  std::size_t room;  ///< How many more bytes the lists may hold.

  void* pop(FreeBlock*& list, std::size_t size) {
    room += size;
    return std::exchange(list, list->next);
  }
  void push(FreeBlock*& list, void* block, std::size_t size) {
    list = new (block) FreeBlock{list};
    room -= size;
  }
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local SmallBlocks small_blocks;

void* allocate_slowly(std::size_t bytes);
void* allocate_compact_slowly(std::size_t bytes);
void release_slowly(void* block, std::size_t bytes) noexcept;
void release_compact_slowly(void* block, std::size_t bytes) noexcept;

/// A 64-byte aligned block of at least 1 byte. Throws an Error if memory is out.
inline void* allocate(std::size_t bytes) {
  if (bytes <= kLargestSmall) {
    const int index = class_of(bytes);
    if (FreeBlock*& list = small_blocks.aligned[index]) return small_blocks.pop(list, size_of_class(index));
  }
  return allocate_slowly(bytes);
}

/// `bytes` is what `allocate` was given. Any thread may release any block.
inline void release(void* block, std::size_t bytes) noexcept {
  if (bytes > kLargestSmall || small_blocks.room < kLargestSmall) return release_slowly(block, bytes);
  const int index = class_of(bytes);
  small_blocks.push(small_blocks.aligned[index], block, size_of_class(index));
}

/// The same pair for blocks that are aligned only as `malloc`'s are.
inline void* allocate_compact(std::size_t bytes) {
  if (bytes <= kLargestCompact) {
    const std::size_t index = compact_class_of(bytes);
    if (FreeBlock*& list = small_blocks.compact[index]) return small_blocks.pop(list, size_of_compact_class(index));
  }
  return allocate_compact_slowly(bytes);
}

inline void release_compact(void* block, std::size_t bytes) noexcept {
  if (bytes > kLargestCompact || small_blocks.room < kLargestSmall) return release_compact_slowly(block, bytes);
  const std::size_t index = compact_class_of(bytes);
  small_blocks.push(small_blocks.compact[index], block, size_of_compact_class(index));
}

/// Frees the shared cache and the calling thread's lists.
void empty();

/// False in a build for AddressSanitizer, from which reuse would hide a use after free.
bool keeps_blocks();

/// How many blocks have been taken from the system, by all threads.
int64_t system_allocations();

/// For the standard containers on hot paths.
template <class T>
struct Allocator {
  using value_type = T;
  // NOLINTBEGIN(bugprone-sizeof-expression): T may well be a pointer.
  Allocator() = default;
  template <class U>
  Allocator(Allocator<U> /*other*/) {}
  T* allocate(std::size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { release(static_cast<void*>(block), count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const Allocator&) const = default;
};

}  // namespace reel::detail::core::pool
