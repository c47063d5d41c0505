#include "upsample.hpp"

#include <algorithm>
#include <cmath>

#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/ops/shape.hpp"

namespace reel::nn {

using namespace detail;

namespace {

/// `entry(i)` for each i below `count`, on the device of `model`.
template <class T, class Entry>
Tensor tabulated(int64_t count, const Tensor& model, Entry entry) {
  const core::Array values({count}, dtype_of<T>, core::cpu_backend());
  for (int64_t i = 0; i < count; ++i) values.data<T>()[i] = entry(i);
  return Tensor(values).to(model.device());
}

Tensor resized(const Tensor& x, int axis, int64_t size, const InterpolateOptions& options) {
  const int64_t old = x.shape()[axis];
  const double ratio =
      options.scale_factor ? 1 / *options.scale_factor : static_cast<double>(old) / static_cast<double>(size);
  const auto rows = [&](auto place) {
    return index_select(x, axis,
                        tabulated<int64_t>(size, x, [&](int64_t i) { return std::min<int64_t>(place(i), old - 1); }));
  };
  if (options.mode == Interpolation::nearest) {
    // A whole ratio of sizes is taken exactly, since its rounding could give the pixel before.
    return rows([&](int64_t i) {
      return options.scale_factor ? static_cast<int64_t>(static_cast<double>(i) / *options.scale_factor)
                                  : i * old / size;
    });
  }
  const auto source = [&](int64_t i) {
    if (!options.align_corners) return std::max(0.0, (static_cast<double>(i) + 0.5) * ratio - 0.5);
    return static_cast<double>(i * (old - 1)) / static_cast<double>(std::max<int64_t>(size - 1, 1));
  };
  const Tensor weights = tabulated<double>(size, x, [&](int64_t i) { return source(i) - std::floor(source(i)); });
  return lerp(rows([&](int64_t i) { return static_cast<int64_t>(source(i)); }),
              rows([&](int64_t i) { return static_cast<int64_t>(source(i)) + 1; }),
              reshape(weights.to(x.dtype()), Shape{1, 1, 1, 1}.with(axis, size)));
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr const char* kOp = "interpolate";
  if (options.mode == Interpolation::bilinear) tape::common_float(kOp, {&x});
  if (x.ndim() != 4 || x.shape().product(2, 4) == 0)
    core::fail("{}: expected images of shape (N, C, H, W), got {}", kOp, x.shape());
  if (options.size.has_value() == options.scale_factor.has_value())
    core::fail("{}: give either size or scale_factor", kOp);
  const auto scaled_size = [&](int axis) {
    return backend::convert<int64_t>(static_cast<double>(x.shape()[axis]) * options.scale_factor.value_or(0));
  };
  const Size2d size = options.size.value_or(Size2d(scaled_size(2), scaled_size(3)));
  if (size.height < 1 || size.width < 1)
    core::fail("{}: the result would have {} by {} pixels", kOp, size.height, size.width);
  core::checked_count(kOp, {x.shape()[0], x.shape()[1], size.height, size.width});
  // The images keep their order in memory, which after a convolution has the channels last. The width goes first: its
  // runs of memory are the shorter ones, and the images are still small.
  if (x.is_contiguous()) return resized(resized(x, 3, size.width, options), 2, size.height, options);
  const Tensor wide = resized(permute(x, {0, 2, 3, 1}).contiguous(), 2, size.width, options);
  return permute(resized(wide, 1, size.height, options), {0, 3, 1, 2});
}

}  // namespace reel::nn
