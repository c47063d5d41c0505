#include "dropout.hpp"

#include "../../autograd/ops/apply.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../tensor/random.hpp"

void reel::detail::tape::require_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) detail::core::fail("{}: the dropout probability must be from 0 to 1, got {}", op, p);
}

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

Dropout::Dropout(double p) : p_(p) { tape::require_probability("Dropout", p); }

Tensor Dropout::forward(const Tensor& x) const {
  require_reachable_mode("Dropout");
  Tensor result = dropout(x, p_, is_training());
  if (!result.is(x)) note_modal_result("Dropout", result);
  return result;
}

std::string Dropout::describe() const { return core::text("{}", p_); }

Tensor dropout2d(const Tensor& x, double p, bool training) {
  const DType dtype = tape::common_float("dropout2d", {&x});
  tape::require_probability("dropout2d", p);
  if (x.ndim() != 4) core::fail("dropout2d: expected shape (N, C, H, W), got {}", x.shape());
  if (!training || p == 0) return x;
  return absorbing_product(x, dropout(ones({x.size(0), x.size(1), 1, 1}, {dtype, x.device()}), p, true));
}

Dropout2d::Dropout2d(double p) : p_(p) { tape::require_probability("Dropout2d", p); }

Tensor Dropout2d::forward(const Tensor& x) const {
  require_reachable_mode("Dropout2d");
  Tensor result = dropout2d(x, p_, is_training());
  if (!result.is(x)) note_modal_result("Dropout2d", result);
  return result;
}

std::string Dropout2d::describe() const { return core::text("{}", p_); }

}  // namespace reel::nn
