// A thread runs until it ends or waits. Only one that waits keeps a stack, so a kernel without barriers is a plain
// loop. Each warp gets as far ahead of the others as the barriers let it, which brings a missing one to light.

#include "threads.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "include/cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace reel::detail::gpu {
/// The last part is never handed out, so that it can catch an access past the end.
alignas(64) thread_local uint4 dynamic_shared_memory[(emulation::kMostSharedBytes + 4096) / sizeof(uint4)];
}  // namespace reel::detail::gpu

// Present only in a program with AddressSanitizer.
#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

namespace emulation {
namespace {

constexpr std::size_t kStackBytes = 256 << 10;

struct Fiber {
  void* resume[5];
  bool started;
};

Fiber caller{{}, true};
Fiber fibers[kMostThreads];
int fibers_made = 0;
Fiber* idle[kMostThreads];
int idle_count = 0;
Fiber* running = &caller;

struct Launch {
  const Task* thread = nullptr;
  bool falling = false;
  std::size_t shared_bytes = 0;
  int64_t blocks = 0, blocks_begun = 0;
  int threads = 0, turns = 0;  ///< In a block; the second is rounded up to whole warps.
  int turn = 0, current = 0;
  int at_warp_barrier = 0, warp_at_block_barrier = 0, at_block_barrier = 0, barrier_line = 0;
} now;

bool ended[kMostThreads];
Fiber* waiting[kMostThreads];
Slot slots[2][kWarpSize];  // The lanes of a warp write to one half, while slower ones still read the other.
int written_half = 0;

dim3 unflatten(int64_t number, dim3 size) {
  if (size.y == 1 && size.z == 1) return {static_cast<unsigned>(number), 0, 0};
  return dim3(number % size.x, number / size.x % size.y, number / size.x / size.y);
}

bool begin_block() {
  if (now.blocks_begun == now.blocks) return false;
  const int64_t block = now.blocks_begun++;
  blockIdx = unflatten(now.falling ? now.blocks - 1 - block : block, gridDim);
  std::fill_n(ended, now.threads, false);
  if (now.shared_bytes > 0) std::memset(reel::detail::gpu::dynamic_shared_memory, 0xFF, now.shared_bytes);
  return true;
}

/// Called when each lane of a warp has had its turn. Returns false at the end of the grid.
bool finish_warp() {
  if (now.at_warp_barrier > 0) {
    if (now.warp_at_block_barrier > 0) violation("some lanes of a warp wait for the warp, and others for the block");
    now.turn -= kWarpSize;
    written_half ^= 1;
    std::memset(slots[written_half], 0xFF, sizeof slots[0]);
  }
  now.at_warp_barrier = now.warp_at_block_barrier = 0;
  if (now.turn < now.turns) return true;
  now.turn = 0;
  return std::exchange(now.at_block_barrier, 0) > 0 || begin_block();
}

bool pick_thread() {
  do {
    if (++now.turn % kWarpSize == 0 && !finish_warp()) return false;
    now.current = now.falling ? now.turns - 1 - now.turn : now.turn;
  } while (now.current >= now.threads || ended[now.current]);
  threadIdx = unflatten(now.current, blockDim);
  return true;
}

void work();

/// swapcontext would make a system call for each switch, so ucontext only starts a fiber.
[[gnu::noinline]] void enter(Fiber& fiber) {
  if (std::exchange(fiber.started, true)) __builtin_longjmp(fiber.resume, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  start.uc_stack.ss_size = kStackBytes - fibers_made % 64 * 576;  // Staggered, so that the tops share no cache set.
  if (start.uc_stack.ss_sp == MAP_FAILED) violation("no memory for a thread's stack");
  mprotect(start.uc_stack.ss_sp, 4096, PROT_NONE);
  makecontext(&start, work, 0);
  setcontext(&start);
}

[[gnu::noinline]] void switch_to(Fiber* next) {
  if (next == running) return;
  if (__builtin_setjmp(running->resume) == 0) enter(*(running = next));
}

Fiber* fiber_for_current() {
  if (Fiber* own = std::exchange(waiting[now.current], nullptr)) return own;
  return idle_count > 0 ? idle[--idle_count] : &fibers[fibers_made++];
}

void work() {
  for (;;) {
    (*now.thread)();
    ended[now.current] = true;
    idle[idle_count++] = running;
    switch_to(pick_thread() ? fiber_for_current() : &caller);
  }
}

void wait() {
  waiting[now.current] = running;
  pick_thread();
  switch_to(fiber_for_current());
}

}  // namespace

void violation(const char* rule) {
  std::fprintf(stderr, "CUDA emulation: %s\n", rule);
  std::abort();
}

void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, bool falling, Task thread) {
  gridDim = grid;
  blockDim = block;
  const int threads = static_cast<int>(block.x * block.y * block.z);
  now = {
      .thread = &thread, .falling = falling, .shared_bytes = shared_bytes, .blocks = int64_t{grid.x} * grid.y * grid.z};
  now.threads = threads;
  now.turns = (threads + kWarpSize - 1) / kWarpSize * kWarpSize;
  now.turn = now.turns - 1;
  std::memset(slots, 0xFF, sizeof slots);
  char* const beyond = reinterpret_cast<char*>(reel::detail::gpu::dynamic_shared_memory) + shared_bytes;
  if (&__asan_poison_memory_region) __asan_poison_memory_region(beyond, 4096);
  pick_thread();
  switch_to(fiber_for_current());
  if (&__asan_unpoison_memory_region) __asan_unpoison_memory_region(beyond, 4096);
}

int thread_in_block() { return now.current; }

void wait_for_block(int line) {
  if (now.at_block_barrier++ > 0 && line != now.barrier_line) violation("a block's threads wait at different barriers");
  now.barrier_line = line;
  ++now.warp_at_block_barrier;
  wait();
}

const Slot* exchange_bytes(const void* value, std::size_t bytes, unsigned mask) {
  if (mask != ~0U) violation("only whole warps are emulated");
  Slot* half = slots[written_half];
  for (std::size_t i = 0; i < bytes; ++i)
    half[now.current % kWarpSize].bytes[i] = static_cast<const unsigned char*>(value)[i];
  ++now.at_warp_barrier;
  wait();
  return half;
}

}  // namespace emulation
