#include "dropout.hpp"

#include "../../autograd/ops/apply.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../tensor/random.hpp"

void reel::detail::tape::require_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) detail::core::fail("{}: the dropout probability must be from 0 to 1, got {}", op, p);
}

std::string reel::detail::tape::describe_probability(double p) { return core::text("{}", p); }

namespace reel::nn {

using namespace detail;

namespace {

struct DropoutMask {
  double probability;
  RandomState random;

  core::Array apply(const core::Array& x, bool in_place) const {
    const core::Array dense = core::contiguous(x);
    core::Array result = in_place || !x.is_contiguous() ? dense : core::Array::like(x, x.dtype());
    if (x.count() == 0) return result;
    core::launch(x.backend(), &core::Backend::dropout,
                 backend::DropoutCall{x.dtype(), random.seed, random.stream, probability, x.count(), dense.address(),
                                      result.address()});
    return result;
  }
};

void dropout_backward(tape::Backward& pass);
constexpr tape::Op kDropout{"dropout", dropout_backward};

Tensor drop(const Tensor& x, const DropoutMask& mask, bool in_place = false) {
  return tape::record(kDropout, mask.apply(x.array(), in_place), {&x}, {}, mask);
}

void dropout_backward(tape::Backward& pass) {
  const bool in_place = owns_grad(pass);
  Tensor result = drop(Tensor(pass.take_grad()), pass.attributes<DropoutMask>(), in_place);
  pass.give(0, std::move(result));
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) {
  tape::common_float(kDropout.name, {&x});
  tape::require_probability(kDropout.name, p);
  return training && p > 0 ? drop(x, {p, core::draw_stream()}) : x;
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  const DType dtype = tape::common_float("dropout2d", {&x});
  tape::require_probability("dropout2d", p);
  if (x.ndim() != 4) core::fail("dropout2d: expected shape (N, C, H, W), got {}", x.shape());
  if (!training || p == 0) return x;
  return absorbing_product(x, dropout(ones({x.size(0), x.size(1), 1, 1}, {dtype, x.device()}), p, true));
}

}  // namespace reel::nn
