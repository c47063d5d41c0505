// Reductions. Lines too few to fill the GPU are cut into pieces, and a second launch combines the pieces' results.

#include "../formulas/reductions.hpp"
#include "kernels.hpp"
#include "lines.hpp"

namespace reel::detail::gpu {
namespace {

/// A reduction to a value.
template <class Fold, class T>
struct Total {
  using Wide = typename Fold::template Accumulator<T>;
  using Partial = Scalar<Wide>;
  using Result = std::conditional_t<std::is_floating_point_v<T>, T, Wide>;
  static constexpr Wide kIdentity = Fold::template identity<Wide>;

  static REEL_DEVICE Partial identity() { return kIdentity; }
  static REEL_DEVICE Partial term(int64_t /*k*/, T x) { return Fold::term(Partial(x)); }
  static REEL_DEVICE Partial combine(Partial a, Partial b) { return Fold::combine(a, b); }
  static REEL_DEVICE Result finish(Partial total, const ReduceCall& /*call*/) { return total.value; }
};

/// A sum or a product of floats, by one of the safe totals of formulas/reductions.hpp.
template <class Safe, class T>
struct SafeTotal {
  using Partial = Safe;
  using Result = T;

  static REEL_DEVICE Partial identity() { return Safe::none(); }
  static REEL_DEVICE Partial term(int64_t /*k*/, T x) { return Safe::of(x); }
  static REEL_DEVICE Partial combine(Partial a, Partial b) { return a + b; }
  static REEL_DEVICE Result finish(Partial total, const ReduceCall& call) { return static_cast<T>(total.result(call)); }
};

/// A reduction to the first place of the best value.
template <class Fold, class T>
struct Place {
  struct Partial {
    T value;
    int64_t k;
  };
  using Result = int64_t;
  static constexpr T kIdentity = Fold::template identity<T>;

  static REEL_DEVICE Partial identity() { return {kIdentity, INT64_MAX}; }
  static REEL_DEVICE Partial term(int64_t k, T x) { return {x, k}; }
  static REEL_DEVICE Partial combine(Partial a, Partial b) {
    const bool second = Fold::beats(b.value, a.value) || (!Fold::beats(a.value, b.value) && b.k < a.k);
    return {second ? b.value : a.value, second ? b.k : a.k};
  }
  static REEL_DEVICE Result finish(Partial best, const ReduceCall& /*call*/) { return best.k; }
};

/// `In` is the element type, or in the second launch Rule::Partial. The pieces' results go to (outer, piece, inner).
template <class Rule, class In, int kSize>
REEL_KERNEL void reduce_lines(const Teams teams, const In* x, typename Rule::Partial* pieces, const ReduceCall call) {
  using Partial = typename Rule::Partial;
  const Team<kSize> team(teams);
  const auto term = [](int64_t k, In value) {
    if constexpr (std::is_same_v<In, Partial>) {
      return value;
    } else {
      return Rule::term(k, value);
    }
  };
  const Partial total = team.fold(Rule::identity(), [](Partial a, Partial b) { return Rule::combine(a, b); }, term, x);
  if (!team.leads) return;
  if (gridDim.y == 1) {
    static_cast<typename Rule::Result*>(call.out)[team.position] = Rule::finish(total, call);
  } else {
    pieces[(team.outer * gridDim.y + blockIdx.y) * teams.lines.inner + team.inner] = total;
  }
}

/// Cuts the lines until the GPU is full, but leaves each thread enough to pay for the second launch.
Teams in_pieces(const Lines& lines) {
  constexpr int64_t kLeastPerThread = 64, kMostPieces = 1024;
  Teams teams(lines);
  const int64_t wanted = smaller(kMostPieces, 2 * kThreadsToFill / (teams.grid().blocks * kBlock));
  const int64_t pieces = smaller(wanted, (lines.length >> teams.size_log2) / kLeastPerThread);
  if (pieces > 1) teams.piece_length = ceil_div(lines.length, pieces * 16) * 16;
  return teams;
}

template <class Rule, class T>
void reduce_with(const ReduceCall& call) {
  using Partial = typename Rule::Partial;
  const Teams teams = in_pieces(call.lines);
  const Grid grid = teams.grid();
  const Scratch<Partial> pieces(grid.layers > 1 ? teams.positions * grid.layers : 0);
  const T* x = static_cast<const T*>(call.x);
  constexpr int kWide = std::is_floating_point_v<T> ? kPackSize<T> : 1;
  launch(teams.fit_packs(x) ? reduce_lines<Rule, T, kWide> : reduce_lines<Rule, T, 1>, grid, teams, x, pieces.data(),
         call);
  if (grid.layers == 1) return;
  const Teams second({call.lines.outer, grid.layers, call.lines.inner});
  launch(reduce_lines<Rule, Partial, 1>, second.grid(), second, pieces.data(), nullptr, call);
}

template <class T>
void reduce_as(const ReduceCall& call) {
  constexpr bool kFloats = std::is_floating_point_v<T>;
  using Sum = std::conditional_t<kFloats, SafeTotal<formula::SafeSum<T>, T>, Total<formula::SumFold, T>>;
  using Product = std::conditional_t<kFloats, SafeTotal<formula::SafeProduct, T>, Total<formula::ProdFold, T>>;
  switch (call.op) {
    case ReduceOp::sum: return reduce_with<Sum, T>(call);
    case ReduceOp::prod: return reduce_with<Product, T>(call);
    case ReduceOp::max: return reduce_with<Total<formula::MaxFold, T>, T>(call);
    case ReduceOp::min: return reduce_with<Total<formula::MinFold, T>, T>(call);
    case ReduceOp::argmax: return reduce_with<Place<formula::MaxFold, T>, T>(call);
    case ReduceOp::argmin: return reduce_with<Place<formula::MinFold, T>, T>(call);
    case ReduceOp::norm:
    case ReduceOp::squares:
      if constexpr (kFloats) reduce_with<SafeTotal<formula::SafeSquares<T>, T>, T>(call);
  }
}

}  // namespace

void reduce(const ReduceCall& call) {
  on_number(call.dtype, [&]<class T>(T) { reduce_as<T>(call); });
}

}  // namespace reel::detail::gpu
