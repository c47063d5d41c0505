// The ops that are also members of Tensor.

#include "elementwise.hpp"
#include "indexing.hpp"
#include "products.hpp"
#include "reductions.hpp"
#include "shape.hpp"
#include "sorting.hpp"

namespace reel {

using namespace detail;

Tensor Tensor::abs() const { return reel::abs(*this); }
Tensor Tensor::square() const { return reel::square(*this); }
Tensor Tensor::floor() const { return reel::floor(*this); }
Tensor Tensor::ceil() const { return reel::ceil(*this); }
Tensor Tensor::round() const { return reel::round(*this); }
Tensor Tensor::sign() const { return reel::sign(*this); }
Tensor Tensor::exp() const { return reel::exp(*this); }
Tensor Tensor::expm1() const { return reel::expm1(*this); }
Tensor Tensor::log() const { return reel::log(*this); }
Tensor Tensor::log1p() const { return reel::log1p(*this); }
Tensor Tensor::log2() const { return reel::log2(*this); }
Tensor Tensor::log10() const { return reel::log10(*this); }
Tensor Tensor::lgamma() const { return reel::lgamma(*this); }
Tensor Tensor::sqrt() const { return reel::sqrt(*this); }
Tensor Tensor::rsqrt() const { return reel::rsqrt(*this); }
Tensor Tensor::sin() const { return reel::sin(*this); }
Tensor Tensor::cos() const { return reel::cos(*this); }
Tensor Tensor::tan() const { return reel::tan(*this); }
Tensor Tensor::asin() const { return reel::asin(*this); }
Tensor Tensor::acos() const { return reel::acos(*this); }
Tensor Tensor::atan() const { return reel::atan(*this); }
Tensor Tensor::sinh() const { return reel::sinh(*this); }
Tensor Tensor::cosh() const { return reel::cosh(*this); }
Tensor Tensor::tanh() const { return reel::tanh(*this); }
Tensor Tensor::erf() const { return reel::erf(*this); }
Tensor Tensor::erfc() const { return reel::erfc(*this); }
Tensor Tensor::isnan() const { return reel::isnan(*this); }
Tensor Tensor::isinf() const { return reel::isinf(*this); }
Tensor Tensor::isfinite() const { return reel::isfinite(*this); }
Tensor Tensor::pow(TensorOrNumber other) const { return reel::pow(*this, other); }
Tensor Tensor::atan2(TensorOrNumber other) const { return reel::atan2(*this, other); }
Tensor Tensor::logaddexp(TensorOrNumber other) const { return reel::logaddexp(*this, other); }
Tensor Tensor::remainder(TensorOrNumber other) const { return reel::remainder(*this, other); }
Tensor Tensor::maximum(TensorOrNumber other) const { return reel::maximum(*this, other); }
Tensor Tensor::minimum(TensorOrNumber other) const { return reel::minimum(*this, other); }
Tensor Tensor::clamp(TensorOrNumber low, TensorOrNumber high) const { return reel::clamp(*this, low, high); }
Tensor Tensor::clamp(const ClampOptions& bounds) const { return reel::clamp(*this, bounds); }
Tensor Tensor::lerp(TensorOrNumber end, TensorOrNumber weight) const { return reel::lerp(*this, end, weight); }
Tensor Tensor::nan_to_num(const NanToNumOptions& options) const { return reel::nan_to_num(*this, options); }
Tensor Tensor::masked_fill(const Tensor& condition, core::Number value) const {
  return reel::masked_fill(*this, condition, value);
}
Tensor Tensor::matmul(const Tensor& other) const { return reel::matmul(*this, other); }

Tensor Tensor::T() const {
  Axes order;
  for (int axis = ndim() - 1; axis >= 0; --axis) order.push_back(axis);
  return reel::permute(*this, order);
}

Tensor Tensor::sum(const Axes& axes, bool keepdim) const { return reel::sum(*this, axes, keepdim); }
Tensor Tensor::mean(const Axes& axes, bool keepdim) const { return reel::mean(*this, axes, keepdim); }
Tensor Tensor::max(const Axes& axes, bool keepdim) const { return reel::max(*this, axes, keepdim); }
Tensor Tensor::min(const Axes& axes, bool keepdim) const { return reel::min(*this, axes, keepdim); }
Tensor Tensor::prod(const Axes& axes, bool keepdim) const { return reel::prod(*this, axes, keepdim); }
Tensor Tensor::logsumexp(const Axes& axes, bool keepdim) const { return reel::logsumexp(*this, axes, keepdim); }
Tensor Tensor::norm(const Axes& axes, bool keepdim) const { return reel::norm(*this, axes, keepdim); }
Tensor Tensor::argmax(const Axes& axes, bool keepdim) const { return reel::argmax(*this, axes, keepdim); }
Tensor Tensor::argmin(const Axes& axes, bool keepdim) const { return reel::argmin(*this, axes, keepdim); }
Tensor Tensor::any(const Axes& axes, bool keepdim) const { return reel::any(*this, axes, keepdim); }
Tensor Tensor::all(const Axes& axes, bool keepdim) const { return reel::all(*this, axes, keepdim); }
Tensor Tensor::var(const Axes& axes, bool keepdim, VarianceOptions options) const {
  return reel::var(*this, axes, keepdim, options);
}
Tensor Tensor::stddev(const Axes& axes, bool keepdim, VarianceOptions options) const {
  return reel::stddev(*this, axes, keepdim, options);
}
Tensor Tensor::cumsum(Axis axis) const { return reel::cumsum(*this, axis); }
Tensor Tensor::cumprod(Axis axis) const { return reel::cumprod(*this, axis); }
Tensor Tensor::softmax(Axis axis) const { return reel::softmax(*this, axis); }
Tensor Tensor::log_softmax(Axis axis) const { return reel::log_softmax(*this, axis); }
Tensor Tensor::argsort(Axis axis, bool descending) const { return reel::argsort(*this, axis, descending); }
Tensor Tensor::gather(Axis axis, const Tensor& index) const { return reel::gather(*this, axis, index); }
Tensor Tensor::index_select(Axis axis, const Tensor& index) const { return reel::index_select(*this, axis, index); }
Topk Tensor::topk(int64_t k, Axis axis, bool largest) const { return reel::topk(*this, k, axis, largest); }

Tensor Tensor::reshape(const Shape& shape) const { return reel::reshape(*this, shape); }
Tensor Tensor::transpose(Axis a, Axis b) const { return reel::transpose(*this, a, b); }
Tensor Tensor::permute(const Axes& order) const { return reel::permute(*this, order); }
Tensor Tensor::slice(Axis axis, int64_t start, int64_t stop, int64_t step) const {
  return reel::slice(*this, axis, start, stop, step);
}
Tensor Tensor::flatten(Axis first, Axis last) const { return reel::flatten(*this, first, last); }
Tensor Tensor::squeeze(const Axes& axes) const { return reel::squeeze(*this, axes); }
Tensor Tensor::unsqueeze(Axis axis) const { return reel::unsqueeze(*this, axis); }
Tensor Tensor::expand(const Shape& shape) const { return reel::expand(*this, shape); }
Tensor Tensor::contiguous() const { return reel::contiguous(*this); }
Tensors Tensor::split(int64_t size, Axis axis) const { return reel::split(*this, size, axis); }
Tensors Tensor::split(const std::vector<int64_t>& sizes, Axis axis) const { return reel::split(*this, sizes, axis); }
Tensor Tensor::pad(const std::vector<int64_t>& amounts, core::Number value) const {
  return reel::pad(*this, amounts, value);
}
Tensor Tensor::tril(int64_t diagonal) const { return reel::tril(*this, diagonal); }
Tensor Tensor::triu(int64_t diagonal) const { return reel::triu(*this, diagonal); }

}  // namespace reel
