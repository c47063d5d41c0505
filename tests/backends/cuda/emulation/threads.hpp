#pragma once

// The threads of a launch, which take turns on the calling one.

#include <cstddef>
#include <cstring>
#include <type_traits>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

inline constexpr int kWarpSize = 32;
inline constexpr int kMostThreads = 1024;
/// Compute capability 8.9's limit, the lowest of the default architectures.
inline constexpr std::size_t kMostSharedBytes = 99 << 10;

/// A reference to a function object that can be copied as bytes.
class Task {
 public:
  template <class F>
  Task(const F& f)
      : object_(&f), bytes_(sizeof f), call_([](const void* object) { (*static_cast<const F*>(object))(); }) {
    static_assert(std::is_trivially_copy_constructible_v<F> && alignof(F) <= alignof(std::max_align_t));
  }
  void operator()() const { call_(object_); }

  std::size_t bytes() const { return bytes_; }
  /// Copies the object to `place`, and refers to the copy.
  Task copied_to(void* place) const {
    Task copy = *this;
    copy.object_ = std::memcpy(place, object_, bytes_);
    return copy;
  }

 private:
  const void* object_;
  std::size_t bytes_;
  void (*call_)(const void*);
};

/// Ends the program, for what a GPU leaves undefined.
[[noreturn]] void violation(const char* rule);

/// Runs `thread` for every thread of the grid, with blocks, warps and lanes in rising or in falling order.
void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, bool falling, Task thread);

int thread_in_block();
void wait_for_block(int line);

struct alignas(16) Slot {
  unsigned char bytes[32];
};

/// Waits for the warp, and returns what each of its lanes gave. That of a lane which has ended is all ones.
const Slot* exchange_bytes(const void* value, std::size_t bytes, unsigned mask);

template <class T>
struct Lanes {
  static_assert(sizeof(T) <= sizeof(Slot));
  const Slot* slots;
  T operator[](int lane) const {
    T value;
    std::memcpy(static_cast<void*>(&value), slots + lane, sizeof value);
    return value;
  }
};

template <class T>
Lanes<T> exchange(T value, unsigned mask = ~0U) {
  return {exchange_bytes(&value, sizeof value, mask)};
}

/// What a thread gets where CUB promises nothing: NaN, or -1.
template <class T>
T undefined() {
  T value;
  std::memset(static_cast<void*>(&value), 0xFF, sizeof value);
  return value;
}

/// Combines `count` values from `first` on, pairwise.
template <class Values, class Combine>
auto combine_all(const Values& values, int first, int count, Combine& combine) {
  if (count == 1) return values[first];
  const auto left = combine_all(values, first, count / 2, combine);
  return decltype(left)(combine(left, combine_all(values, first + count / 2, count - count / 2, combine)));
}

}  // namespace emulation
