#pragma once

// Whether an array's elements have been overwritten since some moment. Each write raises its storage's version. A write
// to only a part of a watched storage also stamps the elements that it changes, so it does not count against the
// others.

#include "array.hpp"

namespace reel::detail::core {

/// The moment to pass to `changed_since`.
inline uint64_t watch(const Array& x) {
  Storage& storage = x.storage();
  if (!storage.watched.load(std::memory_order_relaxed)) storage.watched.store(true, std::memory_order_relaxed);
  return storage.version;
}

bool has_stamp_after(const Array& x, uint64_t version);

inline bool changed_since(const Array& x, uint64_t version) {
  return x.storage().version != version && has_stamp_after(x, version);
}

/// Throws if `x` lies in const memory.
void require_writable(const char* op, const Array& x);

/// Call it before writing to `x`, since it may need memory.
void note_write(const Array& x);
/// The same for the elements of a contiguous vector at these indices.
void note_write(const Array& x, const Array& indices);

}  // namespace reel::detail::core
