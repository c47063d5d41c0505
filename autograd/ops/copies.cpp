// Ops that copy a tensor to another buffer, dtype or device.

#include "op.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

namespace {

constexpr tape::Op kCopy{"copy", [](tape::Backward& pass) {
                           const bool moved = pass.grad().device() != pass.input_device(0);
                           pass.give(0, moved ? pass.grad().to(pass.input_device(0)) : pass.take_grad());
                         }};

}  // namespace

Tensor Tensor::clone() const { return tape::record(kCopy, core::clone(array()), {this}); }

Tensor Tensor::to(DType wanted) const {
  if (wanted == dtype()) return *this;
  core::Array result = core::Array::like(array(), wanted);
  core::copy_into(result, array());
  return tape::record(kCopy, std::move(result), {this});
}

Tensor Tensor::to(Device wanted) const {
  return wanted == device() ? *this : tape::record(kCopy, core::moved(array(), core::backend_of(wanted)), {this});
}

Tensor contiguous(const Tensor& x) { return x.is_contiguous() ? x : x.clone(); }

}  // namespace reel
