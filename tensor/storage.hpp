#pragma once

#include <cstdint>

#include "device.hpp"
#include "ref.hpp"

namespace reel::detail::core {

struct Storage;
void destroy(Storage* storage) noexcept;

/// A buffer on one device, which views share.
struct Storage : Counted {
  bool borrowed = false;              ///< The memory is the user's.
  bool read_only = false;             ///< And they gave it as const.
  bool exposed = false;               ///< The user has been given a pointer to write through.
  std::atomic<bool> watched = false;  ///< Someone has noted the version since the last whole write.
  std::atomic<int32_t> leases = 0;    ///< How many mutable xtensor views of it there are.
  const Backend* backend = nullptr;
  void* data = nullptr;
  int64_t bytes = 0;
  // See versions.hpp.
  uint64_t version = 0, last_whole_write = 0;
  Ref<Storage> stamps;

  /// Counts a write against every element.
  void note_whole_write() noexcept {
    last_whole_write = ++version;
    watched.store(false, std::memory_order_relaxed);
    stamps = {};
  }

  /// Whether the user may write to the elements, and no version would tell.
  bool may_change_unseen() const { return borrowed || exposed || leases.load(std::memory_order_relaxed) > 0; }

  static Ref<Storage> allocate(const Backend& on, int64_t bytes);
  static Ref<Storage> borrow(void* data, int64_t bytes);
};

}  // namespace reel::detail::core
