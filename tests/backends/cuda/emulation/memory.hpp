#pragma once

#include <cstddef>

namespace emulation {

/// Null if there is no room. Reading it before it is written gives NaN, or -1.
void* allocate_on_device(std::size_t bytes);
/// Whether `data` was an allocation.
bool free_on_device(void* data);

/// Device memory is mapped only while one of these exists, so that any other access is a segmentation fault.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

}  // namespace emulation
