#pragma once

#include "../derivatives/derivatives.hpp"

namespace reel {

namespace detail::program {

/// Gives the arguments of the samples from `first` on, `count` of them, along a first axis.
using Samples = std::function<Tensors(int64_t first, int64_t count)>;

/// For `count` samples, at least one. Arguments that would be large all at once are asked for `most_at_once` at a time.
Tensors map_samples(const tape::Function& f, int64_t count, const Samples& samples, int64_t most_at_once);
Tensors map_rows(const tape::Function& f, const Tensors& inputs);

}  // namespace detail::program

/// Equal to calling `f` on each entry of the first axis of `x`, a tensor or a list of them, and stacking the results.
/// Where it can, it calls `f` only twice, and then makes each of its kernel calls for many entries at once.
template <class F, detail::tape::OneOrSeveral X = Tensors>
auto vmap(F&& f, const X& x) {
  return detail::tape::shaped_like<detail::tape::ResultOf<F, X>>(
      detail::program::map_rows(detail::tape::as_function<X>("vmap", std::ref(f)), Tensors{x}));
}

}  // namespace reel
