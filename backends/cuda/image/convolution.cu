// Convolution. Its windows are unfolded into a matrix of patches, a few images at a time, and cuBLAS does the products.
// Groups too narrow for that, as in a depthwise convolution, are summed directly. No kernel scatters, so results
// repeat.

#include "../kernels.hpp"
#include "kernels.hpp"
#include "places.hpp"

namespace reel::gpu {
namespace {

/// A group is summed directly if each tap has at most this many weights.
constexpr int64_t kNarrowGroup = 16;
/// The patches of one turn, unless a single image has more.
constexpr int64_t kPatchBytes = 128 << 20;

/// A call, with its sizes worked out. Patches are (pixel of y, group, tap, channel).
template <class T>
struct Convolution {
  explicit Convolution(const ConvolutionCall& call)
      : w(call.windows),
        groups(call.groups),
        in(call.x_channels),
        out(call.y_channels),
        taps(w.rows.size * w.columns.size),
        by_in(in),
        by_out(out),
        by_taps(taps),
        by_width(w.columns.size),
        x(static_cast<T*>(call.x)),
        weight(static_cast<T*>(call.weight)),
        y(static_cast<T*>(call.y)),
        bias(static_cast<T*>(call.bias)) {}

  bool is_narrow() const { return in * out <= kNarrowGroup; }
  /// Whether x is its own matrix of patches.
  bool is_pointwise() const {
    const auto same = [](const Slide& s) {
      return s.size == 1 && s.stride == 1 && s.padding == 0 && s.input == s.output;
    };
    return same(w.rows) && same(w.columns);
  }
  int64_t pixels() const { return w.batch * w.rows.output * w.columns.output; }
  int64_t depth() const { return taps * in; }
  int64_t weights() const { return groups * out * depth(); }

  /// What a window sees through one tap: zero in the padding.
  REEL_DEVICE T seen(const PixelPlace& window, int64_t tap, int64_t channel) const {
    const Divisor::Result in_kernel = by_width.divide(tap);
    const int64_t row = window.row * w.rows.stride - w.rows.padding + in_kernel.quotient * w.rows.dilation;
    const int64_t column =
        window.column * w.columns.stride - w.columns.padding + in_kernel.remainder * w.columns.dilation;
    if (row < 0 || row >= w.rows.input || column < 0 || column >= w.columns.input) return 0;
    return x[((window.image * w.rows.input + row) * w.columns.input + column) * groups * in + channel];
  }

  Windows w;
  int64_t groups, in, out, taps;
  Divisor by_in, by_out, by_taps, by_width;
  T *x, *weight, *y, *bias;
};

template <class T>
REEL_KERNEL void unfold(const Convolution<T> c, const Places places, T* patches) {
  const int64_t index = thread_index();
  if (index >= places.count) return;
  const PixelPlace at = places[index];
  const Divisor::Result channel = c.by_in.divide(at.channel), tap = c.by_taps.divide(channel.quotient);
  patches[index] = c.seen(at, tap.remainder, tap.quotient * c.in + channel.remainder);
}

/// Writes x from the gradient of its patches or, if there is none, directly from y and the weight.
template <class T>
REEL_KERNEL void fold(const Convolution<T> c, const Places places, const T* patches) {
  const int64_t index = thread_index();
  if (index >= places.count) return;
  const PixelPlace at = places[index];
  const Divisor::Result split = c.by_in.divide(at.channel);
  const int64_t group = split.quotient, channel = split.remainder;
  T total = 0;
  for_windows_over(c.w, at, [&](int64_t pixel, int64_t down, int64_t across, int64_t /*row*/, int64_t /*column*/) {
    if (c.w.rows.dilation > 1 || c.w.columns.dilation > 1) {
      if (down % c.w.rows.dilation != 0 || across % c.w.columns.dilation != 0) return;
      down /= c.w.rows.dilation;
      across /= c.w.columns.dilation;
    }
    const int64_t tap = down * c.w.columns.size + across, window = pixel * c.groups + group;
    if (patches) {
      total += patches[(window * c.taps + tap) * c.in + channel];
      return;
    }
    for (int64_t o = 0; o < c.out; ++o) {
      total = std::fma(c.y[window * c.out + o], c.weight[((group * c.out + o) * c.in + channel) * c.taps + tap], total);
    }
  });
  c.x[index] = c.bias ? total + c.bias[at.channel] : total;
}

template <class T>
REEL_KERNEL void convolve_directly(const Convolution<T> c, const Places places) {
  const int64_t index = thread_index();
  if (index >= places.count) return;
  const PixelPlace at = places[index];
  const int64_t first = c.by_out.divide(at.channel).quotient * c.in;
  const T* weight = c.weight + at.channel * c.in * c.taps;
  T total = 0;
  for (int64_t channel = first; channel < first + c.in; ++channel) {
    for (int64_t tap = 0; tap < c.taps; ++tap) total = std::fma(c.seen(at, tap, channel), *weight++, total);
  }
  c.y[index] = c.bias ? total + c.bias[at.channel] : total;
}

/// Each thread sums one weight's gradient over one piece of the pixels. Neighbours read neighbouring channels of y.
template <class T>
REEL_KERNEL void sum_weights_directly(const Convolution<T> c, const Places pixels, int64_t pieces, T* partial) {
  const int64_t lanes = c.groups * c.out, depth = c.in * c.taps, index = thread_index();
  const int64_t lane = index % lanes, entry = index / lanes % depth, piece = index / lanes / depth;
  if (piece >= pieces) return;
  const int64_t channel = lane / c.out * c.in + entry / c.taps, tap = entry % c.taps;
  T total = 0;
  for (int64_t pixel = piece; pixel < pixels.count; pixel += pieces) {
    total = std::fma(c.seen(pixels[pixel], tap, channel), c.y[pixel * lanes + lane], total);
  }
  partial[(piece * lanes + lane) * depth + entry] = total;
}

/// Transposes each of a batch of matrices with `rows` and `columns`.
template <class T>
REEL_KERNEL void transpose_each(const T* from, T* to, int64_t count, int64_t rows, int64_t columns) {
  const int64_t index = thread_index(), within = index % (rows * columns);
  if (index < count) to[index] = from[index - within + within % rows * columns + within / rows];
}

template <class T>
REEL_KERNEL void repeat_bias(const T* bias, T* out, const Places places) {
  if (const int64_t index = thread_index(); index < places.count) out[index] = bias[places[index].channel];
}

/// The weight in the order of a patch: (group, out, tap, channel). It is a copy only if that differs from its own.
template <class T>
class PatchWeight {
 public:
  explicit PatchWeight(const Convolution<T>& c) : c_(c), copy_(c.in > 1 && c.taps > 1 ? c.weights() : 0) {}

  T* data() const { return copy_.data() ? copy_.data() : c_.weight; }
  void read() const { transpose(c_.weight, data(), c_.in, c_.taps); }
  void write() const { transpose(data(), c_.weight, c_.taps, c_.in); }

 private:
  void transpose(const T* from, T* to, int64_t rows, int64_t columns) const {
    if (from != to) launch(transpose_each<T>, threads_for(c_.weights()), from, to, c_.weights(), rows, columns);
  }

  const Convolution<T>& c_;
  Scratch<T> copy_;
};

/// Calls `turn(part, patches)` on a few images at a time. With `unfolds`, the patches hold the windows of x.
template <class T, class Turn>
void in_turns(const Convolution<T>& c, bool unfolds, Turn turn) {
  if (unfolds && c.is_pointwise()) return turn(c, c.x);
  const int64_t pixels = c.pixels() / c.w.batch, width = c.groups * c.depth();
  const int64_t images = smaller(c.w.batch, ceil_div(kPatchBytes / int64_t{sizeof(T)}, pixels * width));
  const Scratch<T> patches(images * pixels * width);
  for (int64_t first = 0; first < c.w.batch; first += images) {
    Convolution<T> part = c;
    part.w.batch = smaller(images, c.w.batch - first);
    part.x += first * c.w.rows.input * c.w.columns.input * c.groups * c.in;
    part.y += first * pixels * c.groups * c.out;
    const Places places = Places::of_y(part.w, width);
    if (unfolds) launch(unfold<T>, threads_for(places.count), part, places, patches.data());
    turn(part, patches.data());
  }
}

template <class T>
void write_y(const Convolution<T>& c) {
  const int64_t lanes = c.groups * c.out, depth = c.depth();
  const Places places = Places::of_y(c.w, lanes);
  if (c.is_narrow()) return launch(convolve_directly<T>, threads_for(places.count), c, places);
  if (c.bias) launch(repeat_bias<T>, threads_for(places.count), c.bias, c.y, places);
  const PatchWeight<T> weight(c);
  weight.read();
  in_turns(c, true, [&](const Convolution<T>& part, T* patches) {
    gemm({dtype_of<T>,
          c.groups,
          part.pixels(),
          c.out,
          depth,
          {patches, depth, c.groups * depth, 1},
          {weight.data(), c.out * depth, 1, depth},
          part.y,
          c.out,
          lanes,
          1,
          c.bias ? 1.0 : 0.0});
  });
}

template <class T>
void write_x(const Convolution<T>& c) {
  const auto fold_into = [](const Convolution<T>& part, const T* patches) {
    const Places places = Places::of_x(part.w, part.groups * part.in);
    launch(fold<T>, threads_for(places.count), part, places, patches);
  };
  if (c.is_narrow()) return fold_into(c, nullptr);
  const int64_t depth = c.depth();
  const PatchWeight<T> weight(c);
  weight.read();
  const auto multiply = [&](const Convolution<T>& part, T* patches) {
    gemm({dtype_of<T>,
          c.groups,
          part.pixels(),
          depth,
          c.out,
          {part.y, c.out, c.groups * c.out, 1},
          {weight.data(), c.out * depth, depth, 1},
          patches,
          depth,
          c.groups * depth});
  };
  if (c.is_pointwise() && !c.bias) return multiply(c, c.x);
  in_turns(c, false, [&](const Convolution<T>& part, T* patches) {
    multiply(part, patches);
    fold_into(part, patches);
  });
}

template <class T>
void write_weight(const Convolution<T>& c) {
  const int64_t lanes = c.groups * c.out, depth = c.depth();
  if (c.bias) reduce({ReduceOp::sum, dtype_of<T>, {1, c.pixels(), lanes}, c.y, c.bias});
  if (c.is_narrow()) {
    const int64_t pieces = smaller(ceil_div(c.pixels(), 32), ceil_div(8 * kThreadsToFill, c.weights()));
    const Scratch<T> partial(pieces * c.weights());
    launch(sum_weights_directly<T>, threads_for(pieces * c.weights()), c, Places::of_y(c.w, 1), pieces, partial.data());
    return reduce({ReduceOp::sum, dtype_of<T>, {1, pieces, c.weights()}, partial.data(), c.weight});
  }
  const PatchWeight<T> weight(c);
  in_turns(c, true, [&](const Convolution<T>& part, T* patches) {
    gemm({dtype_of<T>,
          c.groups,
          c.out,
          depth,
          part.pixels(),
          {part.y, c.out, 1, lanes},
          {patches, depth, c.groups * depth, 1},
          weight.data(),
          c.out * depth,
          depth,
          1,
          part.y == c.y ? 0.0 : 1.0});
  });
  weight.write();
}

}  // namespace

void convolve(const ConvolutionCall& call) {
  on_float(call.dtype, [&]<class T>(T) { write_y(Convolution<T>(call)); });
}

void convolve_transposed(const ConvolutionCall& call) {
  on_float(call.dtype, [&]<class T>(T) { write_x(Convolution<T>(call)); });
}

void convolve_to_weight(const ConvolutionCall& call) {
  on_float(call.dtype, [&]<class T>(T) { write_weight(Convolution<T>(call)); });
}

}  // namespace reel::gpu
