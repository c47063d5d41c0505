// The one instance of CUB's radix sort, which is slow to compile.

#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "context.hpp"
#include "sort.hpp"

namespace reel::detail::gpu {

void Pairs::sort(uint64_t largest) {
  if (largest == 0) return;
  // CUB's first call loads code, and if memory is out then, it keeps that error for all later calls.
  if (!context().has_sorted.exchange(true)) empty_cache();
  const int bits = static_cast<int>(std::bit_width(largest));
  cub::DoubleBuffer<uint64_t> key_halves(keys_.data(), keys_.data() + count_);
  cub::DoubleBuffer<int64_t> item_halves(items_.data(), items_.data() + count_);
  key_halves.selector = item_halves.selector = half_;
  std::size_t bytes = 0;
  const auto sort_in = [&](void* space) {
    check_with_retry(
        [&] {
          return cub::DeviceRadixSort::SortPairs(space, bytes, key_halves, item_halves, count_, 0, bits, stream());
        },
        "sort");
  };
  sort_in(nullptr);  // Only sets `bytes`.
  sort_in(Scratch<char>(static_cast<int64_t>(bytes)).data());
  half_ = key_halves.selector;
}

}  // namespace reel::detail::gpu
