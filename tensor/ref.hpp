#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace reel::detail::core {

/// Whether the process has never started a thread, and so needs no atomic steps. shared_ptr asks the same.
inline bool is_single_threaded() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

/// The base of whatever a Ref points to. A new object has one reference.
class Counted {
 public:
  int32_t references() const { return references_.load(std::memory_order_acquire); }
  bool unshared() const { return references() == 1; }
  void add_reference() const {
    if (is_single_threaded()) return add_unseen(1);
    references_.fetch_add(1, std::memory_order_relaxed);
  }
  /// Whether that was the last. A sole owner needs no atomic step.
  bool drop_reference() const {
    if (unshared()) return true;
    if (!is_single_threaded()) return references_.fetch_sub(1, std::memory_order_acq_rel) == 1;
    add_unseen(-1);
    return false;
  }

 private:
  /// With one thread, an atomic step would be wasted.
  void add_unseen(int32_t change) const {
    references_.store(references_.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  }

  mutable std::atomic<int32_t> references_{1};
};

/// A counted pointer, half the size of a shared_ptr. The last one calls `destroy(T*)`.
template <class T>
class Ref {
 public:
  Ref() = default;
  /// Takes over a reference that was already counted.
  explicit Ref(T* object) : object_(object) {}
  static Ref share(T* object) {
    if (object) object->add_reference();
    return Ref(object);
  }
  Ref(const Ref& other) : object_(other.object_) {
    if (object_) object_->add_reference();
  }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ && object_->drop_reference()) destroy(object_);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  /// Gives up the pointer with its reference still counted.
  T* release() { return std::exchange(object_, nullptr); }

 private:
  T* object_ = nullptr;
};

}  // namespace reel::detail::core
