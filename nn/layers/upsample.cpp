#include "upsample.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>

#include "../../autograd/ops/op.hpp"
#include "../../backends/cpu/threads.hpp"
#include "../../backends/formulas.hpp"
#include "../../tensor/indexing.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::Array;

constexpr const char* kOp = "interpolate";
constexpr int64_t kCachedBytes = 1 << 19, kNarrow = 8;
constexpr int kLerp = formula::kernel_of<formula::Lerp>;

/// Resizes one axis of images that are laid out as (count, height, width, channels).
class AxisResizer {
 public:
  AxisResizer(int axis, int64_t old, int64_t size, const InterpolateOptions& options, const Array& model)
      : how_{kOp, axis, false} {
    // As in PyTorch, an axis that keeps its size is copied, whatever the factor.
    const std::optional<double> factor = size == old ? std::nullopt : options.scale_factor;
    const auto places = [&](auto place) {
      return tabulated<int64_t>(size, model, [&](int64_t i) { return std::min<int64_t>(place(i), old - 1); });
    };
    if (options.mode == Interpolation::nearest) {
      // A whole ratio of sizes is taken exactly, since its rounding could give the pixel before.
      before_ = places(
          [&](int64_t i) { return factor ? static_cast<int64_t>(static_cast<double>(i) / *factor) : i * old / size; });
      const int64_t copies = size / old;
      if (size % old == 0 && factor.value_or(copies) == static_cast<double>(copies)) copies_ = copies;
      return;
    }
    const double ratio = factor ? 1 / *factor : static_cast<double>(old) / static_cast<double>(size);
    const auto source = [&](int64_t i) {
      if (!options.align_corners) return std::max(0.0, (static_cast<double>(i) + 0.5) * ratio - 0.5);
      return static_cast<double>(i * (old - 1)) / static_cast<double>(std::max<int64_t>(size - 1, 1));
    };
    before_ = places([&](int64_t i) { return static_cast<int64_t>(source(i)); });
    after_ = places([&](int64_t i) { return static_cast<int64_t>(source(i)) + 1; });
    const Array shares = tabulated<double>(size, model, [&](int64_t i) { return source(i) - std::floor(source(i)); });
    weights_ = core::reshaped(core::contiguous(shares, model.dtype()), Shape{1, 1, 1, 1}.with(axis, size));
  }

  void resize(const Array& from, const Array& to) const {
    core::gather(how_, from, before_, to);
    if (!after_.defined()) return;
    const Array after = Array::like(to, to.dtype());
    core::gather(how_, from, after_, after);
    const core::MapInput inputs[] = {to, after, weights_};
    core::map_into(to, kLerp, to.dtype(), inputs);
  }

  /// The transpose of `resize`: each pixel is shared out among those that it was made from.
  void spread(const Array& from, const Array& to) const {
    if (copies_ > 0) {  // The usual case is a sum of neighbours, which needs no indices.
      const auto [outer, length, inner] = core::lines_of(to.shape(), how_.axis);
      return core::launch(
          to.backend(), &core::Backend::reduce,
          backend::ReduceCall{
              backend::ReduceOp::sum, to.dtype(), {outer * length, copies_, inner}, from.address(), to.address()});
    }
    core::fill(to, 0);
    if (!after_.defined()) return core::scatter(how_, to, before_, from);
    const Array share = Array::like(from, from.dtype());
    const core::MapInput inputs[] = {from, weights_};
    for (const int end : {0, 1}) {
      core::map_into(share, kLerp + 1 + end, from.dtype(), inputs);  // The derivative of lerp for this end.
      core::scatter(how_, to, end == 0 ? before_ : after_, share);
    }
  }

 private:
  /// `entry(i)` for each i below `count`, on the device of `model`.
  template <class T, class Entry>
  static Array tabulated(int64_t count, const Array& model, Entry entry) {
    const Array values({count}, dtype_of<T>, core::cpu_backend());
    for (int64_t i = 0; i < count; ++i) values.data<T>()[i] = entry(i);
    return core::moved(values, model.backend());
  }

  core::Picking how_;
  Array before_, after_, weights_;  ///< The two pixels that each new one lies between. Nearest has only the first.
  int64_t copies_ = 0;              ///< Of each old pixel, if nearest makes the same number of all.
};

/// Resizing is linear, so its backward is its transpose, whose backward is the resizing again.
struct Resizing {
  InterpolateOptions options;
  Size2d old, size;
  bool transposed = false;
};

Tensor resized(const Tensor& x, const Resizing& how);

constexpr tape::Op kInterpolate{"interpolate", [](tape::Backward& pass) {
                                  Resizing how = pass.attributes<Resizing>();
                                  how.transposed = !how.transposed;
                                  pass.give(0, resized(pass.grad(), how));
                                }};

/// Calls `visit(first, count)` for pieces of at most `most` images. Threads take whole pieces, since sharing out each
/// pass in its own way would move the images from core to core.
void for_pieces(int64_t images, int64_t most, int parts, const auto& visit) {
  std::exception_ptr failure;
  std::atomic_flag has_failed;
  const auto run = [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += most) visit(begin, std::min(most, end - begin));
  };
  if (parts == 1 || program::recorder) return run(0, images);  // A recorder sees only the calls of its own thread.
  cpu::parallel_for(images, parts, [&](int64_t begin, int64_t end, int /*part*/) {
    try {
      const Threads alone(1);
      run(begin, end);
    } catch (...) {
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

Tensor resized(const Tensor& x, const Resizing& how) {
  // The images keep their order in memory, which after a convolution has the channels last. With the channels first,
  // each counts as an image of its own.
  const int64_t samples = x.shape()[0], channels = x.shape()[1];
  const bool channels_last = !x.is_contiguous();
  const Array from = channels_last ? core::contiguous(x.array().permuted({0, 2, 3, 1}))
                                   : core::reshaped(x.array(), {samples * channels, x.shape()[2], x.shape()[3], 1});
  const int64_t images = from.shape()[0], depth = from.shape()[3];
  const auto [height, width] = how.transposed ? how.old : how.size;
  const Array to({images, height, width, depth}, x.dtype(), from.backend());

  // On the CPU a few images go at a time, so that what lies between the passes stays in the cache.
  const int64_t image_bytes = std::max(from.shape().product(1, 4), to.shape().product(1, 4)) * size_of(x.dtype());
  const int parts =
      x.device().is_cuda() || images < get_num_threads() ? 1 : cpu::parts_for(2 * (from.count() + to.count()));
  const int64_t share = std::max<int64_t>(cpu::ceil_div(images, parts), 1);
  const int64_t most = x.device().is_cuda() ? share : std::min(share, 1 + kCachedBytes / (image_bytes + 1));
  // Narrow rows fill no vectors. Meanwhile, the last axis then changes places with that of the images if enough of them
  // go together, and otherwise the rows do with the columns.
  const bool is_narrow = depth == 1 && how.old.width <= kNarrow && !x.device().is_cuda();
  const bool images_last = is_narrow && std::min(most, images) > kNarrow;
  const bool is_turned = is_narrow && !images_last && how.old.height > kNarrow;
  const Axes order = images_last ? Axes{3, 1, 2, 0} : is_turned ? Axes{0, 2, 1, 3} : Axes{0, 1, 2, 3};
  const auto turned = [&](Size2d size) { return is_turned ? Size2d(size.width, size.height) : size; };
  const Size2d old = turned(how.old), size = turned(how.size);
  const AxisResizer down(1, old.height, size.height, how.options, from);
  const AxisResizer across(2, old.width, size.width, how.options, from);

  for_pieces(depth > 0 ? images : 0, most, parts, [&](int64_t first, int64_t count) {
    const Array source = core::contiguous(from.sliced(0, first, count).permuted(order));
    const Array place = to.sliced(0, first, count).permuted(order);
    const Array target = place.is_contiguous() ? place : Array(place.shape(), x.dtype(), from.backend());
    // The width is resized first: its runs of memory are the shorter ones, and the images are still small.
    const Array between(source.shape().with(1, old.height).with(2, size.width), x.dtype(), from.backend());
    how.transposed ? down.spread(source, between) : across.resize(source, between);
    how.transposed ? across.spread(between, target) : down.resize(between, target);
    if (!place.is_contiguous()) core::copy_into(place, target);
  });
  Array result = channels_last ? to.permuted({0, 3, 1, 2}) : core::reshaped(to, {samples, channels, height, width});
  return tape::record(kInterpolate, std::move(result), {&x}, {}, how);
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  if (options.mode == Interpolation::bilinear) tape::common_float(kOp, {&x});
  if (x.ndim() != 4 || x.shape().product(2, 4) == 0)
    core::fail("{}: expected images of shape (N, C, H, W), got {}", kOp, x.shape());
  const bool has_size = options.size != Size2d(0);
  if (has_size == options.scale_factor.has_value()) core::fail("{}: give either size or scale_factor", kOp);
  const auto scaled_size = [&](int axis) {
    return backend::convert<int64_t>(static_cast<double>(x.shape()[axis]) * options.scale_factor.value_or(0));
  };
  const Size2d size = has_size ? options.size : Size2d(scaled_size(2), scaled_size(3));
  if (size.height < 1 || size.width < 1)
    core::fail("{}: the result would have {} by {} pixels", kOp, size.height, size.width);
  core::checked_count(kOp, {x.shape()[0], x.shape()[1], size.height, size.width});
  return resized(x, {options, {x.shape()[2], x.shape()[3]}, size});
}

}  // namespace reel::nn
