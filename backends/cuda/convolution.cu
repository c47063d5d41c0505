// Convolution. Its windows are unfolded into a matrix of patches, a few images at a time, and cuBLAS does the products.
// Groups too narrow for that, as in a depthwise convolution, are summed directly. No kernel scatters, so results
// repeat.

#include "../formulas/formula.hpp"
#include "kernels.hpp"
#include "places.hpp"

namespace reel::detail::gpu {
namespace {

/// A group is summed directly if each tap has at most this many weights.
constexpr int64_t kNarrowGroup = 16;
/// The patches of one piece, unless a single image has more.
constexpr int64_t kPatchBytes = 128 << 20;

bool is_narrow(const ConvolutionCall& call) { return call.x_channels * call.y_channels <= kNarrowGroup; }

/// A call, with its sizes worked out. Patches are (pixel of y, group, tap, channel). A thread's pack holds channels of
/// one group or, in a depthwise convolution, neighbouring groups.
template <class K>
struct Convolution {
  using T = typename K::T;
  using Index = typename K::Index;
  using Channels = typename K::Channels;

  Convolution(const ConvolutionCall& call, const WindowsOf<Index>& windows)
      : w(windows),
        groups(static_cast<Index>(call.groups)),
        in(static_cast<Index>(call.x_channels)),
        out(static_cast<Index>(call.y_channels)),
        taps(w.rows.size * w.columns.size),
        by_in(in),
        by_out(out),
        by_taps(taps),
        by_width(w.columns.size),
        x(static_cast<T*>(call.x)),
        weight(static_cast<T*>(call.weight)),
        y(static_cast<T*>(call.y)),
        bias(static_cast<T*>(call.bias)),
        zero_absorbs(call.zero_absorbs) {}

  /// Whether x is its own matrix of patches.
  bool is_pointwise() const {
    const auto same = [](const WindowAxisOf<Index>& s) {
      return s.size == 1 && s.stride == 1 && s.padding == 0 && s.input == s.output;
    };
    return same(w.rows) && same(w.columns);
  }
  REEL_INLINE Index pixels() const { return w.batch * w.rows.output * w.columns.output; }
  REEL_INLINE Index lanes() const { return groups * out; }
  REEL_INLINE Index depth() const { return taps * in; }
  REEL_INLINE Index weights() const { return lanes() * depth(); }

  /// What a window sees through one tap: zeros in the padding.
  REEL_DEVICE Channels seen(const PixelPlace<Index>& window, Index down, Index across, Index channel) const {
    const Index row = window.row * w.rows.stride - w.rows.padding + down * w.rows.dilation;
    const Index column = window.column * w.columns.stride - w.columns.padding + across * w.columns.dilation;
    if (row < 0 || row >= w.rows.input || column < 0 || column >= w.columns.input) return {};
    return Channels::load(x + ((window.image * w.rows.input + row) * w.columns.input + column) * groups * in + channel);
  }

  /// For the direct kernels. With packs, they get the weight transposed, so that a pack of it is adjacent.
  REEL_DEVICE Channels weights_at(Index lane, Index entry) const {
    return Channels::load(weight + (K::kSize > 1 ? entry * lanes() + lane : lane * depth() + entry));
  }

  REEL_DEVICE void add_product(Channels& totals, const Channels a, const Channels b) const {
    REEL_EACH_OF (i, K::kSize) {
      totals.at[i] = zero_absorbs ? formula::absorbing_fma<Scalar<T>>(a.at[i], b.at[i], totals.at[i]).value
                                  : std::fma(a.at[i], b.at[i], totals.at[i]);
    }
  }

  REEL_DEVICE void store_with_bias(Channels totals, Index channel, T* to) const {
    if (bias)
      REEL_EACH_OF (i, K::kSize) totals.at[i] += bias[channel + i];
    totals.store(to);
  }

  WindowsOf<Index> w;
  Index groups, in, out, taps;
  Divisor by_in, by_out, by_taps, by_width;
  T *x, *weight, *y, *bias;
  bool zero_absorbs;
};

/// im2col.
template <class K>
REEL_KERNEL void unfold(const Convolution<K> c, const Places<K> places, typename K::T* patches) {
  if (thread_index() >= places.count) return;
  const auto index = static_cast<typename K::Index>(thread_index());
  const auto at = places[index];
  const auto channel = c.by_in.divide(at.channel), tap = c.by_taps.divide(channel.quotient);
  const auto in_kernel = c.by_width.divide(tap.remainder);
  c.seen(at, in_kernel.quotient, in_kernel.remainder, tap.quotient * c.in + channel.remainder)
      .store(patches + index * K::kSize);
}

/// Writes x from the gradient of its patches (col2im) or, if there is none, directly from y and the weight.
template <class K>
REEL_KERNEL void fold(const Convolution<K> c, const Places<K> places, const typename K::T* patches) {
  using Index = typename K::Index;
  if (thread_index() >= places.count) return;
  const auto index = static_cast<Index>(thread_index());
  const auto at = places[index];
  const auto split = c.by_in.divide(at.channel);
  const Index group = split.quotient, channel = split.remainder;
  typename K::Channels totals{};
  for_windows_over(c.w, at, [&](Index pixel, Index down, Index across, Index /*row*/, Index /*column*/) {
    if (c.w.rows.dilation > 1 || c.w.columns.dilation > 1) {
      if (down % c.w.rows.dilation != 0 || across % c.w.columns.dilation != 0) return;
      down /= c.w.rows.dilation;
      across /= c.w.columns.dilation;
    }
    const Index tap = down * c.w.columns.size + across, window = pixel * c.groups + group;
    if (patches) {
      const auto values = K::Channels::load(patches + (window * c.taps + tap) * c.in + channel);
      REEL_EACH_OF (i, K::kSize) totals.at[i] += values.at[i];
      return;
    }
    for (Index o = 0; o < (K::kSize > 1 ? 1 : c.out); ++o) {
      c.add_product(totals, K::Channels::load(c.y + window * c.out + o),
                    c.weights_at(group * c.out + o, channel * c.taps + tap));
    }
  });
  c.store_with_bias(totals, at.channel, c.x + index * K::kSize);
}

template <class K>
REEL_KERNEL void convolve_directly(const Convolution<K> c, const Places<K> places) {
  using Index = typename K::Index;
  if (thread_index() >= places.count) return;
  const auto index = static_cast<Index>(thread_index());
  const auto at = places[index];
  const Index first = c.by_out.divide(at.channel).quotient * c.in;
  typename K::Channels totals{};
  for (Index channel = first, entry = 0; channel < first + c.in; ++channel) {
    for (Index down = 0; down < c.w.rows.size; ++down) {
#pragma unroll 3
      for (Index across = 0; across < c.w.columns.size; ++across, ++entry) {
        c.add_product(totals, c.seen(at, down, across, channel), c.weights_at(at.channel, entry));
      }
    }
  }
  c.store_with_bias(totals, at.channel, c.y + index * K::kSize);
}

/// Each thread sums the gradient of a pack of weights over one piece of the pixels. Neighbours read neighbouring
/// channels of y.
template <class K>
REEL_KERNEL void sum_weights_directly(const Convolution<K> c, const Places<K> pixels, int64_t pieces,
                                      typename K::T* partial) {
  using Index = typename K::Index;
  const int64_t packs = c.lanes() / K::kSize, piece = thread_index() / packs / c.depth();
  if (piece >= pieces) return;
  const auto lane = static_cast<Index>(thread_index() % packs * K::kSize);
  const auto entry = static_cast<Index>(thread_index() / packs % c.depth());
  const auto tap = c.by_taps.divide(entry), in_kernel = c.by_width.divide(tap.remainder);
  const Index channel = lane / c.out * c.in + tap.quotient;
  const auto end = static_cast<Index>((piece + 1) * pixels.count / pieces);
  typename K::Channels totals{};
#pragma unroll 4
  for (auto pixel = static_cast<Index>(piece * pixels.count / pieces); pixel < end; ++pixel) {
    c.add_product(totals, c.seen(pixels[pixel], in_kernel.quotient, in_kernel.remainder, channel),
                  K::Channels::load(c.y + pixel * c.lanes() + lane));
  }
  REEL_EACH_OF (i, K::kSize) partial[(piece * c.lanes() + lane + i) * c.depth() + entry] = totals.at[i];
}

/// Calls `f` with a call whose weight is as Convolution::weights_at wants it.
template <class K, class F>
void with_direct_weight(Convolution<K> c, F f) {
  const Scratch<typename K::T> transposed(K::kSize > 1 ? c.weights() : 0);
  if (transposed.data()) {
    transpose(dtype_of<typename K::T>, c.weight, transposed.data(), 1, c.lanes(), c.depth());
    c.weight = transposed.data();
  }
  f(c);
}

/// The weight in the order of a patch: (group, out, tap, channel). It is a copy only if that differs from its own.
template <class K>
class PatchWeight {
  using T = typename K::T;

 public:
  explicit PatchWeight(const Convolution<K>& c) : c_(c), copy_(c.in > 1 && c.taps > 1 ? c.weights() : 0) {}

  T* data() const { return copy_.data() ? copy_.data() : c_.weight; }
  void read() const {
    if (copy_.data()) transpose(dtype_of<T>, c_.weight, data(), c_.lanes(), c_.in, c_.taps);
  }
  void write() const {
    if (copy_.data()) transpose(dtype_of<T>, data(), c_.weight, c_.lanes(), c_.taps, c_.in);
  }

 private:
  const Convolution<K>& c_;
  Scratch<T> copy_;
};

/// Calls `visit(part, patches)` on a few images at a time. With `unfolds`, the patches hold the windows of x.
template <class K, class Visit>
void in_pieces(const Convolution<K>& c, bool unfolds, Visit visit) {
  using T = typename K::T;
  if (unfolds && c.is_pointwise()) return visit(c, c.x);
  const int64_t pixels = c.pixels() / c.w.batch, width = c.groups * c.depth();
  const int64_t images = smaller(c.w.batch, ceil_div(kPatchBytes / int64_t{sizeof(T)}, pixels * width));
  const Scratch<T> patches(images * pixels * width);
  for (int64_t first = 0; first < c.w.batch; first += images) {
    Convolution<K> part = c;
    part.w.batch = static_cast<typename K::Index>(smaller(images, c.w.batch - first));
    part.x += first * c.w.rows.input * c.w.columns.input * c.groups * c.in;
    part.y += first * pixels * c.lanes();
    const auto places = Places<K>::of_y(part.w, c.groups * c.depth());
    if (unfolds) launch(unfold<K>, threads_for(places.count), part, places, patches.data());
    visit(part, patches.data());
  }
}

template <class K>
void write_y(const Convolution<K>& c, bool narrow) {
  using T = typename K::T;
  if (narrow) {
    const auto places = Places<K>::of_y(c.w, c.lanes());
    return with_direct_weight(
        c, [&](const auto& direct) { launch(convolve_directly<K>, threads_for(places.count), direct, places); });
  }
  const int64_t depth = c.depth();
  if (c.bias) repeat_row(dtype_of<T>, c.bias, c.y, c.pixels(), c.lanes());
  const PatchWeight<K> weight(c);
  weight.read();
  in_pieces(c, true, [&](const Convolution<K>& part, T* patches) {
    const Matrix windows{patches, depth, c.groups * depth, 1}, filters{weight.data(), c.out * depth, 1, depth};
    gemm({dtype_of<T>, c.groups, part.pixels(), c.out, depth, windows, filters, part.y, c.out, c.lanes(), 1,
          c.bias ? 1.0 : 0.0, c.zero_absorbs});
  });
}

template <class K>
void write_x(const Convolution<K>& c, bool narrow) {
  using T = typename K::T;
  const auto fold_into = [](const Convolution<K>& part, const T* patches) {
    const auto places = Places<K>::of_x(part.w, part.groups * part.in);
    launch(fold<K>, threads_for(places.count), part, places, patches);
  };
  if (narrow) return with_direct_weight(c, [&](const auto& direct) { fold_into(direct, nullptr); });
  const int64_t depth = c.depth();
  const PatchWeight<K> weight(c);
  weight.read();
  const auto multiply = [&](const Convolution<K>& part, T* patches) {
    const Matrix y{part.y, c.out, c.lanes(), 1}, filters{weight.data(), c.out * depth, depth, 1};
    gemm({dtype_of<T>, c.groups, part.pixels(), depth, c.out, y, filters, patches, depth, c.groups * depth, 1, 0,
          c.zero_absorbs});
  };
  if (c.is_pointwise() && !c.bias) return multiply(c, c.x);
  in_pieces(c, false, [&](const Convolution<K>& part, T* patches) {
    multiply(part, patches);
    fold_into(part, patches);
  });
}

template <class K>
void write_weight(const Convolution<K>& c, bool narrow) {
  using T = typename K::T;
  const int64_t depth = c.depth();
  if (c.bias) reduce({ReduceOp::sum, dtype_of<T>, {1, c.pixels(), c.lanes()}, c.y, c.bias});
  if (narrow) {
    const int64_t packs = c.weights() / K::kSize;
    const int64_t pieces = smaller(ceil_div(c.pixels(), 32), ceil_div(4 * kThreadsToFill, packs));
    const Scratch<T> partial(pieces * c.weights());
    launch(sum_weights_directly<K>, threads_for(pieces * packs), c, Places<K>::of_y(c.w, K::kSize), pieces,
           partial.data());
    return reduce({ReduceOp::sum, dtype_of<T>, {1, pieces, c.weights()}, partial.data(), c.weight});
  }
  const PatchWeight<K> weight(c);
  in_pieces(c, true, [&](const Convolution<K>& part, T* patches) {
    const Matrix y{part.y, c.out, 1, c.lanes()}, windows{patches, depth, c.groups * depth, 1};
    gemm({dtype_of<T>, c.groups, c.out, depth, part.pixels(), y, windows, weight.data(), c.out * depth, depth, 1,
          part.y == c.y ? 0.0 : 1.0, c.zero_absorbs});
  });
  weight.write();
}

template <class F>
void on_convolution(const ConvolutionCall& call, F f) {
  const Windows& w = call.windows;
  const int64_t in = call.groups * call.x_channels, out = call.groups * call.y_channels,
                taps = w.rows.size * w.columns.size;
  const int64_t patches = is_narrow(call) ? 0 : kPatchBytes + output_pixels(w) / w.batch * in * taps;
  const int64_t largest =
      std::max({input_pixels(w) * in, output_pixels(w) * out, patches, out * call.x_channels * taps});
  const bool depthwise = call.x_channels * call.y_channels == 1;
  on_variant(call.dtype, w, largest, depthwise ? call.groups : (is_narrow(call) ? 1 : call.x_channels),
             aligned(call.x, call.y), [&]<class K>(K, const auto& windows) { f(Convolution<K>(call, windows)); });
}

}  // namespace

void convolve(const ConvolutionCall& call) {
  on_convolution(call, [&](const auto& c) { write_y(c, is_narrow(call)); });
}

void convolve_transposed(const ConvolutionCall& call) {
  on_convolution(call, [&](const auto& c) { write_x(c, is_narrow(call)); });
}

void convolve_to_weight(const ConvolutionCall& call) {
  on_convolution(call, [&](const auto& c) { write_weight(c, is_narrow(call)); });
}

}  // namespace reel::detail::gpu
