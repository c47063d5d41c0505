// Device memory: one reserved range, in which AddressSanitizer knows the exact bounds of each allocation.

#include "memory.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <bit>
#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

#include "include/cuda_runtime.h"
#include "machine.hpp"

#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

namespace emulation {
namespace {

constexpr std::size_t kReserved = std::size_t{64} << 30, kHugePage = 2 << 20;
constexpr std::size_t kMargin = 256;
/// Of a larger allocation, only the surroundings are poisoned, and the inside is left untouched.
constexpr std::size_t kLargestFilled = (16 << 20) - 2 * kMargin;

struct Arena {
  char* start;
  std::size_t used = 0, mapped = 0;
  std::vector<std::pair<char*, std::size_t>> unfilled;
  std::deque<char*> free_slots[64];  ///< By the logarithm of their size. The oldest is reused first.
  std::unordered_map<void*, std::size_t> sizes;

  Arena() {
    void* range = mmap(nullptr, kReserved + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) violation("no address space for device memory");
    start = static_cast<char*>(range) + (kHugePage - reinterpret_cast<uintptr_t>(range) % kHugePage);
    madvise(start, kReserved, MADV_HUGEPAGE);  // Few pages make mprotect quick.
  }
};

Arena& arena() {
  static auto* one = new Arena;
  return *one;
}

void poison(const char* data, std::size_t bytes) {
  if (&__asan_poison_memory_region) __asan_poison_memory_region(data, bytes);
}
void unpoison(const char* data, std::size_t bytes) {
  if (&__asan_unpoison_memory_region) __asan_unpoison_memory_region(data, bytes);
}

int slot_class(std::size_t bytes) { return static_cast<int>(std::bit_width(bytes + 2 * kMargin - 1)); }

}  // namespace

bool is_device_memory(const void* data) { return data >= arena().start && data < arena().start + arena().used; }

void* allocate_on_device(std::size_t bytes) {
  if (bytes > static_cast<std::size_t>(machine.free_bytes)) return nullptr;
  Arena& memory = arena();
  std::deque<char*>& slots = memory.free_slots[slot_class(bytes)];
  if (slots.empty()) {
    const std::size_t size = std::size_t{1} << slot_class(bytes);
    if (memory.used + size > kReserved) return nullptr;
    slots.push_back(memory.start + std::exchange(memory.used, memory.used + size));
  }
  char* data = slots.front() + kMargin;
  slots.pop_front();
  memory.sizes[data] = bytes;
  machine.free_bytes -= static_cast<int64_t>(bytes);
  const std::size_t filled = bytes <= kLargestFilled ? bytes : 0, last_word = bytes / 8 * 8;
  if (filled > 0) memory.unfilled.emplace_back(data, filled);
  poison(data - kMargin, kMargin);
  poison(data + last_word, kMargin);
  filled > 0 ? unpoison(data, bytes) : unpoison(data + last_word, bytes % 8);
  return data;
}

bool free_on_device(void* data) {
  Arena& memory = arena();
  const auto found = memory.sizes.find(data);
  if (found == memory.sizes.end()) return false;
  char* first = static_cast<char*>(data);
  const std::size_t bytes = found->second;
  memory.sizes.erase(found);
  std::erase_if(memory.unfilled, [&](const auto& range) { return range.first == first; });
  bytes <= kLargestFilled ? poison(first, (bytes + 7) / 8 * 8) : unpoison(first + bytes / 8 * 8, kMargin);
  memory.free_slots[slot_class(bytes)].push_back(first - kMargin);
  machine.free_bytes += static_cast<int64_t>(bytes);
  return true;
}

DeviceAccess::DeviceAccess() {
  Arena& memory = arena();
  memory.mapped = (memory.used + kHugePage - 1) / kHugePage * kHugePage;
  if (mprotect(memory.start, memory.mapped, PROT_READ | PROT_WRITE) != 0) violation("cannot map device memory");
  for (const auto& [data, bytes] : memory.unfilled) std::memset(data, 0xFF, bytes);
  memory.unfilled.clear();
}

DeviceAccess::~DeviceAccess() { mprotect(arena().start, arena().mapped, PROT_NONE); }

}  // namespace emulation
