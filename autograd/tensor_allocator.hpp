#pragma once

// Lists of tensors take their memory from the same pool as tensors do, so that a steady loop never calls malloc.

#include <cstddef>
#include <memory>
#include <type_traits>

namespace reel {
class Tensor;
}  // namespace reel

template <>
class std::allocator<reel::Tensor> {
 public:
  using value_type = reel::Tensor;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using propagate_on_container_move_assignment = std::true_type;

  allocator() = default;
  template <class Other>
  constexpr allocator(const allocator<Other>& /*other*/) noexcept {}

  static reel::Tensor* allocate(std::size_t count);
  static void deallocate(reel::Tensor* tensors, std::size_t count) noexcept;
};
