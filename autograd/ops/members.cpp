// The ops that are also members of Tensor.

#include "indexing.hpp"
#include "reductions.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;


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
