#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace reel::core {

/// The base of whatever a Ref points to. A new object has one reference.
class Counted {
 public:
  bool unshared() const { return references_.load(std::memory_order_acquire) == 1; }
  void add_reference() const { references_.fetch_add(1, std::memory_order_relaxed); }
  /// For an object that no other thread can reach yet, where an atomic step would be wasted.
  void add_reference_unseen() const {
    references_.store(references_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  /// Whether that was the last. A sole owner needs no atomic step.
  bool drop_reference() const { return unshared() || references_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

 private:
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

}  // namespace reel::core
