// Runs a chain's links on a few vectors at a time.

#include "../../formulas/exact.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// Enough to hide the time of choosing each link, and few enough to leave registers for its work.
constexpr int kVectors = 8;

/// The accumulator, over a stretch of one row. Only the last stretch may be short.
template <class T, bool kIsShort>
struct Stretch {
  using V = Vec<T>;
  static constexpr int64_t kLength = int64_t{kVectors} * V::kWidth;
  static_assert(kChainCells * kLength * sizeof(T) <= kWorkspaceBytes);

  int64_t row, column, length;
  T* cells;
  V values[kVectors];

  REEL_INLINE int64_t lanes(int v) const {
    const int64_t left = length - int64_t{v} * V::kWidth;
    return kIsShort && left < V::kWidth ? (left < 0 ? 0 : left) : V::kWidth;
  }

  template <int kCode>
  REEL_INLINE void apply(const Link& link) {
    using Part = formula::ExactPart<kCode / kLinkForms>;
    using enum LinkForm;
    constexpr auto kForm = static_cast<LinkForm>(kCode % kLinkForms);
    constexpr bool kCopies = Part::kernel == formula::kernel_of<formula::Copy>;
    constexpr bool kIsNumber = kForm == with_number || kForm == after_number;
    if constexpr (kCopies || (kForm != store && (Part::arity == 2 || kForm == with_itself))) {
      T* const in_row = link.data ? static_cast<T*>(link.data) + row * link.row_stride : nullptr;
      T* const vectors = kIsNumber ? nullptr : (in_row ? in_row + column : cells + link.cell * kLength);
      const V number = kIsNumber ? V::repeat(in_row ? in_row : reinterpret_cast<const T*>(link.constant)) : V(0);
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto operand = [&]() REEL_LAMBDA {
          return kIsNumber ? number : V::load(vectors + v * V::kWidth, lanes(v));
        };
        if constexpr (kForm == store) {
          if (lanes(v) > 0) values[v].store(vectors + v * V::kWidth, lanes(v));
        } else if constexpr (Part::arity == 1) {
          values[v] = Part::apply(kForm == with_itself ? values[v] : operand());
        } else if constexpr (kForm == after_vector || kForm == after_number) {
          values[v] = Part::apply(operand(), values[v]);
        } else {
          values[v] = Part::apply(values[v], kForm == with_itself ? values[v] : operand());
        }
      }
    }
  }
};

template <class T, bool kIsShort>
[[gnu::noinline]] void run_stretches(const ChainCall& call, int64_t first, int64_t last) {
  Stretch<T, kIsShort> stretch{0, 0, last - first, workspace<T>(), {}};
  const Link *const begin = call.links, *const end = begin + call.count;
  for (const int64_t rows = call.rows; stretch.row < rows; ++stretch.row) {
    for (stretch.column = first; stretch.column < last; stretch.column += stretch.kLength) {
      for (const Link* link = begin; link < end; ++link) {
#define REEL_LINK(code) \
  case code: stretch.template apply<code>(*link); break;
#define REEL_LINKS(p) \
  REEL_LINK(6 * (p))  \
  REEL_LINK(6 * (p) + 1) REEL_LINK(6 * (p) + 2) REEL_LINK(6 * (p) + 3) REEL_LINK(6 * (p) + 4) REEL_LINK(6 * (p) + 5)
        static_assert(kLinkForms == 6 && formula::kExactCount == 14);
        switch (link->code) {
          // clang-format off
          REEL_LINKS(0) REEL_LINKS(1) REEL_LINKS(2) REEL_LINKS(3) REEL_LINKS(4) REEL_LINKS(5) REEL_LINKS(6)
          REEL_LINKS(7) REEL_LINKS(8) REEL_LINKS(9) REEL_LINKS(10) REEL_LINKS(11) REEL_LINKS(12) REEL_LINKS(13)
          default: __builtin_unreachable();
          // clang-format on
        }
      }
    }
  }
}

}  // namespace

Status chain(const ChainCall& call) {
  if (!has_workspace()) return Status::out_of_memory;
  with_float(call.dtype, [&]<class T>(T) {
    const int64_t whole = call.columns - call.columns % Stretch<T, false>::kLength;
    if (whole > 0) run_stretches<T, false>(call, 0, whole);
    if (whole < call.columns) run_stretches<T, true>(call, whole, call.columns);
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
