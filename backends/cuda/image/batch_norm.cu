// Batch normalisation, in any dense layout: partial sums, a block per channel to finish them, and an affine map.

#include "../../formulas/image.hpp"
#include "../collectives.hpp"
#include "kernels.hpp"

namespace reel::gpu {
namespace {

using formula::ChannelSums;

/// How the values of each channel are dealt to its `slots` threads. Threads go by (slot / lanes, channel, lane), so
/// that neighbours read neighbours in either layout.
struct Dealing {
  explicit Dealing(const Lines& all) : lines(all), inner(all.inner), lanes(smaller(all.inner, kWarp)) {
    constexpr int64_t kLeastPerThread = 16;
    slots = lanes * smaller(ceil_div(all.outer * all.inner, lanes * kLeastPerThread),
                            ceil_div(2 * kThreadsToFill, all.length * lanes));
  }
  int64_t threads() const { return slots * lines.length; }

  Lines lines;
  Divisor inner;
  int64_t lanes, slots;
};

/// Channel c is centred on centres[c * centre_stride]. The sums go to (channel, slot).
template <class T>
REEL_KERNEL void sum_slots(const Dealing deal, const T* x, const T* grad, const T* centres, int64_t centre_stride,
                           ChannelSums* partial) {
  constexpr int kNarrowTerms = 32;  // Added in T, before they join the sums in f64.
  const int64_t index = thread_index(), channels = deal.lines.length, count = deal.lines.outer * deal.lines.inner;
  const int64_t channel = index / deal.lanes % channels,
                slot = index / deal.lanes / channels * deal.lanes + index % deal.lanes;
  if (slot >= deal.slots) return;
  const T centre = centres[channel * centre_stride];
  ChannelSums sums{};
  for (int64_t i = slot; i < count;) {
    T plain = 0, product = 0;
    for (int terms = 0; terms < kNarrowTerms && i < count; ++terms, i += deal.slots) {
      const Divisor::Result split = deal.inner.divide(i);
      const int64_t at = (split.quotient * channels + channel) * deal.lines.inner + split.remainder;
      const T centred = x[at] - centre, term = grad ? grad[at] : centred;
      plain += term;
      product = std::fma(term, centred, product);
    }
    sums = {sums.plain + plain, sums.product + product};
  }
  partial[channel * deal.slots + slot] = sums;
}

REEL_DEVICE ChannelSums sums_of_block(const ChannelSums* partial, int64_t slots) {
  const auto add = [](ChannelSums a, ChannelSums b) { return ChannelSums{a.plain + b.plain, a.product + b.product}; };
  ChannelSums sums{};
  for (int64_t slot = threadIdx.x; slot < slots; slot += kBlock) sums = add(sums, partial[blockIdx.x * slots + slot]);
  return block_reduce(sums, add);
}

template <class T>
REEL_KERNEL void centre_channels(const Dealing sample, const T* x, const ChannelSums* partial, T* mean) {
  const double drift =
      sums_of_block(partial, sample.slots).plain / static_cast<double>(sample.lines.outer * sample.lines.inner);
  if (threadIdx.x == 0) mean[blockIdx.x] = x[blockIdx.x * sample.lines.inner] + static_cast<T>(drift);
}

template <class T>
REEL_KERNEL void finish_channels(const BatchNormCall call, const ChannelSums* partial, int64_t slots,
                                 formula::ChannelMap<T>* maps) {
  const ChannelSums sums = sums_of_block(partial, slots);
  if (threadIdx.x == 0) maps[blockIdx.x] = formula::batch_norm_channel<T>(call, blockIdx.x, sums);
}

template <class T>
REEL_KERNEL void map_channels(const BatchNormCall call, const Divisor inner, const Divisor channels,
                              const formula::ChannelMap<T>* maps) {
  const int64_t index = thread_index();
  if (index >= call.lines.outer * call.lines.length * call.lines.inner) return;
  const int64_t c = channels.divide(inner.divide(index).quotient).remainder;
  const T* grad = static_cast<const T*>(call.grad);
  T value = 0;
  if (!grad || call.training) {
    value = std::fma(static_cast<const T*>(call.x)[index] - static_cast<const T*>(call.mean)[c], maps[c].slope,
                     maps[c].shift);
  }
  static_cast<T*>(call.out)[index] = grad ? std::fma(grad[index], maps[c].scale, value) : value;
}

template <class T>
void normalise(const BatchNormCall& call) {
  const T *x = static_cast<const T*>(call.x), *grad = static_cast<const T*>(call.grad);
  T* mean = static_cast<T*>(call.mean);
  const Lines& lines = call.lines;
  const Dealing all(lines), sample(formula::leading_sample(lines));
  const Scratch<ChannelSums> partial(all.threads());
  const Scratch<formula::ChannelMap<T>> maps(lines.length);
  if (!grad && call.training) {
    launch(sum_slots<T>, threads_for(sample.threads()), sample, x, grad, x, lines.inner, partial.data());
    launch(centre_channels<T>, {lines.length}, sample, x, partial.data(), mean);
  }
  const bool has_sums = grad || call.training;
  if (has_sums) launch(sum_slots<T>, threads_for(all.threads()), all, x, grad, mean, 1, partial.data());
  launch(finish_channels<T>, {lines.length}, call, partial.data(), has_sums ? all.slots : 0, maps.data());
  if (!call.out) return;
  launch(map_channels<T>, threads_for(lines.outer * lines.length * lines.inner), call, Divisor(lines.inner),
         Divisor(lines.length), maps.data());
}

}  // namespace

void batch_norm(const BatchNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) { normalise<T>(call); });
}

}  // namespace reel::gpu
