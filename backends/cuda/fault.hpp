#pragma once

// A kernel cannot throw. It notes a bad index in device memory, where the next synchronisation finds it.

#include "thread.hpp"

namespace reel::detail::gpu {

/// The lowest bad position of the first call that met one, as the CPU would report it. All zeros until then.
struct Fault {
  using Word = unsigned long long;
  static constexpr int kPieces = 3, kPieceBits = 22;
  static constexpr Word kPieceMask = (Word{1} << kPieceBits) - 1;
  /// A bit in the number of each call in a graph, and a number that no call has.
  static constexpr Word kCaptured = Word{1} << 63, kClosed = ~Word{0};

  Word call;
  const char* op;  ///< A host address, which kernels only carry.
  int64_t limit;
  /// Each holds the inverted position above one piece of the value, so all keep the same index without a lock.
  Word pieces[kPieces];

  Failure failure() const {
    Word value = 0;
    for (int i = 0; i < kPieces; ++i) value |= (pieces[i] & kPieceMask) << (i * kPieceBits);
    return {op, static_cast<int64_t>(value), static_cast<int64_t>(~pieces[0] >> kPieceBits), limit};
  }
};

/// The current GPU's record, in device memory.
Fault* fault_record();

/// Made on the host for one call, and handed to its kernels.
class IndexCheck {
 public:
  IndexCheck(const char* op, int64_t limit);

  /// Whether `index` is at least 0 and below the limit. If not, it is reported, and must not be followed.
  REEL_DEVICE bool accepts(int64_t index, int64_t position) const {
    if (static_cast<uint64_t>(index) < static_cast<uint64_t>(limit_)) return true;
    const Fault::Word first = atomicCAS(&fault_->call, Fault::Word{0}, call_);
    if (first == 0) {
      fault_->op = op_;
      fault_->limit = limit_;
    }
    for (int i = 0; i < Fault::kPieces && (first == 0 || first == call_); ++i) {
      const Fault::Word piece = static_cast<Fault::Word>(index) >> (i * Fault::kPieceBits) & Fault::kPieceMask;
      atomicMax(&fault_->pieces[i], ~static_cast<Fault::Word>(position) << Fault::kPieceBits | piece);
    }
    return false;
  }

 private:
  Fault* fault_;
  Fault::Word call_;
  const char* op_;
  int64_t limit_;
};

}  // namespace reel::detail::gpu
