#pragma once

// The kernels that give the same bits however they are compiled: none has a product in a sum, which a compiler may
// fuse, or a library function. So a compiled function can run them in chains and as scalars.

#include <tuple>

#include "../formulas.hpp"

namespace reel::detail::formula {

template <int kKernel, class Formulas = All>
struct PartOf;
template <int kKernel, class... Formulas>
struct PartOf<kKernel, List<Formulas...>> {
  using type =
      Part<std::tuple_element_t<kKernel / kPartsPerFormula, std::tuple<Formulas...>>, kKernel % kPartsPerFormula>;
};

inline constexpr int kExactKernels[] = {
    kernel_of<Copy>,   kernel_of<Add>,        kernel_of<Sub>,   kernel_of<Mul>,      kernel_of<Div>,
    kernel_of<Neg>,    kernel_of<Abs>,        kernel_of<Scale>, kernel_of<Quotient>, kernel_of<AbsorbingProduct>,
    kernel_of<Square>, kernel_of<Square> + 1, kernel_of<Relu>,  kernel_of<Relu> + 1};
inline constexpr int kExactCount = sizeof kExactKernels / sizeof(int);

template <int kPlace>
using ExactPart = typename PartOf<kExactKernels[kPlace]>::type;

/// Several derivatives are one function under other names. This gives the kernel that stands for them all.
constexpr int canonical_kernel(int kernel) {
  switch (kernel) {
    case kernel_of<Mul> + 1:
    case kernel_of<Mul> + 2:
    case kernel_of<Exp> + 1:
    case kernel_of<Scale> + 1: return kernel_of<Scale>;
    case kernel_of<Scale> + 2:
    case kernel_of<AbsorbingProduct> + 1:
    case kernel_of<AbsorbingProduct> + 2: return kernel_of<AbsorbingProduct>;
    case kernel_of<Div> + 1:
    case kernel_of<Quotient> + 1: return kernel_of<Quotient>;
    case kernel_of<Neg> + 1:
    case kernel_of<Sub> + 2: return kernel_of<Neg>;
    default: return kernel;
  }
}

/// The place of a kernel's function in kExactKernels, or -1.
constexpr int exact_place(int kernel) {
  for (int place = 0; place < kExactCount; ++place) {
    if (kExactKernels[place] == canonical_kernel(kernel)) return place;
  }
  return -1;
}

}  // namespace reel::detail::formula
