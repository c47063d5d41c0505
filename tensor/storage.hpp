#pragma once

#include <cstdint>

#include "device.hpp"
#include "ref.hpp"

namespace reel::core {

/// A buffer on one device, which views share.
struct Storage : Counted {
  bool borrowed = false;            ///< The memory is the user's.
  bool exposed = false;             ///< The user has been given a pointer to write through.
  std::atomic<int32_t> leases = 0;  ///< How many mutable xtensor views of it there are.
  const Backend* backend = nullptr;
  void* data = nullptr;
  int64_t bytes = 0;
  uint64_t version = 0;  ///< Counts writes, so that backward can tell whether what it saved has changed.
  /// Counts writes that went on the tape: [0] through tensors that share history, [1] through detached ones.
  uint32_t rewrites[2] = {};
  const char* last_rewriter = nullptr;

  /// Whether the user may write to the elements, and no version would tell.
  bool may_change_unseen() const { return borrowed || exposed || leases.load(std::memory_order_relaxed) > 0; }

  static Ref<Storage> allocate(const Backend& on, int64_t bytes);
  static Ref<Storage> borrow(void* data, int64_t bytes);
};

void destroy(Storage* storage) noexcept;

}  // namespace reel::core
