// Runs a chain's links on a few vectors at a time.

#include "../../formulas/exact.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// Enough to hide the time of choosing each link, and few enough to leave registers for its work.
constexpr int kVectors = 8;

/// The accumulator, over a stretch of one row. Only the last two may be short.
template <class T, bool kIsShort>
struct Stretch {
  using V = Vec<T>;
  static constexpr int64_t kLength = int64_t{kVectors} * V::kWidth;
  static_assert(kChainCells * kLength * sizeof(T) <= kWorkspaceBytes);

  int64_t row, column, length;
  T* cells;
  V values[kVectors];

  /// Where a vector starts. Those of a short stretch that would pass its end overlap the ones before, and repeat their
  /// work.
  REEL_INLINE int64_t start(int v) const {
    return kIsShort ? smaller(int64_t{v} * V::kWidth, length - V::kWidth) : int64_t{v} * V::kWidth;
  }

  template <class Part, LinkForm kForm, class Operand>
  REEL_INLINE void combine(Operand operand) {
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (Part::arity == 1) {
        values[v] = Part::apply(operand(v));
      } else if constexpr (kForm == LinkForm::after_vector || kForm == LinkForm::after_number) {
        values[v] = Part::apply(operand(v), values[v]);
      } else {
        values[v] = Part::apply(values[v], operand(v));
      }
    }
  }

  template <class Part, LinkForm kForm, class Place>
  REEL_INLINE void access(Place place) {
    if constexpr (kForm == LinkForm::store) {
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) values[v].store(place(v));
    } else {
      combine<Part, kForm>([&](int v) REEL_LAMBDA { return V::load(place(v)); });
    }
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
      if constexpr (kIsNumber || kForm == with_itself) {
        const V number = kIsNumber ? V::repeat(in_row ? in_row : reinterpret_cast<const T*>(link.constant)) : V(0);
        combine<Part, kForm>([&](int v) REEL_LAMBDA { return kIsNumber ? number : values[v]; });
      } else if (kIsShort && in_row) {
        access<Part, kForm>([&](int v) REEL_LAMBDA { return in_row + column + start(v); });
      } else {
        T* const first = in_row ? in_row + column : cells + link.cell * kLength;
        access<Part, kForm>([&](int v) REEL_LAMBDA { return first + v * V::kWidth; });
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
    constexpr int64_t kLength = Stretch<T, false>::kLength;
    const int64_t rest = call.columns % kLength;
    // A short stretch needs one whole vector. So a smaller rest shares one more stretch's elements with another.
    const int64_t lent = rest > 0 && rest < Vec<T>::kWidth ? kLength : 0, whole = call.columns - rest - lent;
    if (whole > 0) run_stretches<T, false>(call, 0, whole);
    if (lent > 0) run_stretches<T, true>(call, whole, whole + lent / 2);
    if (rest > 0) run_stretches<T, true>(call, whole + lent / 2, call.columns);
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
