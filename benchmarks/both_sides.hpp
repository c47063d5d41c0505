#pragma once

// For workloads that are written once, and compiled for each side.

#ifdef BENCH_TORCH
#include "side_torch.hpp"
#define SIDES(ours, theirs) theirs
#else
#include "side_reel.hpp"
#define SIDES(ours, theirs) ours
#endif

/// An op of the tensors `x` and the axis `axis`, as reel and as LibTorch spell it.
#define OP(ours, theirs) \
  []([[maybe_unused]] const Tensors& x, [[maybe_unused]] int64_t axis) -> Tensor { return SIDES(ours, theirs); }
#define SAME_OP(call) OP(call, call)

namespace bench {

using Op = Tensor (*)(const Tensors& x, int64_t axis);
using Sizes = std::vector<int64_t>;

inline Tensor as_f64(const Tensor& x) { return SIDES(x.to(reel::DType::f64), x.to(at::kDouble)); }
inline Tensor variable(const Tensor& x) {
  return SIDES(x.detach().set_requires_grad(true), x.detach().requires_grad_());
}
inline void clear_gradient(const Tensor& x) { SIDES(x.zero_grad(), x.mutable_grad().reset()); }
inline Sizes sizes_of(const Tensor& x) { return SIDES(Sizes(x.shape().begin(), x.shape().end()), x.sizes().vec()); }

/// One forward pass, and a backward pass if the result has a gradient. `random` results are not compared.
inline Step forward_and_backward(Op op, const Tensors& x, int64_t axis = 0, bool random = false) {
  const Tensor first = op(x, axis);
  Tensor upstream = floats(sizes_of(first), 99);
  if (first.requires_grad()) upstream = upstream.to(first.SIDES(dtype, scalar_type)());
  return [=](bool check) {
    for (const Tensor& input : x) clear_gradient(input);
    const Tensor result = op(x, axis);
    if (result.requires_grad()) result.backward(upstream);
    if (!check || random) return 0.0;
    double total = abs(as_f64(result)).sum().item<double>();
    for (const Tensor& input : x) total += input.grad().defined() ? abs(as_f64(input.grad())).sum().item<double>() : 0;
    return total;
  };
}

}  // namespace bench
