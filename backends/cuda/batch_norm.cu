// Batch normalisation, in any dense layout: partial sums, a block per channel to finish them, and an affine map.

#include "../formulas/norms.hpp"
#include "collectives.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

using formula::ChannelSums;

/// The values in packs, which hold neighbouring channels if the channels are last, and else values of one channel. A
/// group is the channels of one pack. Each has `slots` threads, which go by (slot / lanes, group, lane), so that
/// neighbours read neighbours in either layout.
template <int kSize>
struct Dealing {
  Dealing(const Lines& lines, int64_t threads_wanted)
      : across(lines.inner == 1),
        groups(across ? lines.length / kSize : lines.length),
        run(across ? 1 : lines.inner / kSize),
        count(lines.outer * run),
        lanes(smaller(run, kWarp)),
        by_run(run) {
    constexpr int64_t kLeastPerThread = 8;
    slots = lanes * smaller(ceil_div(count, lanes * kLeastPerThread), ceil_div(threads_wanted, groups * lanes));
  }
  Grid grid() const { return threads_for(slots * groups); }

  struct Share {
    int64_t group, slot;
  };
  REEL_DEVICE Share share() const {
    const int64_t row = thread_index() / lanes;
    return {row % groups, row / groups * lanes + thread_index() % lanes};
  }
  REEL_DEVICE int64_t channel(int64_t group, int i) const { return across ? group * kSize + i : group; }
  /// Where pack `i` of a group starts.
  REEL_DEVICE int64_t offset(int64_t group, int64_t i) const {
    const Divisor::Result split = by_run.divide(i);
    return ((split.quotient * groups + group) * run + split.remainder) * kSize;
  }

  /// Calls `visit(offset, pack of x, pack of the gradient)` for up to `most` of a thread's packs, from `i` on. It
  /// starts several loads before it uses the first.
  template <bool kBackward, class T, class Visit>
  REEL_DEVICE void for_packs(const BatchNormCall& call, int64_t group, int64_t& i, int64_t most, Visit visit) const {
    constexpr int kBatch = 4;
    for (; i < count && most > 0; i += kBatch * slots, most -= kBatch) {
      int64_t offsets[kBatch];
      Pack<T, kSize> x[kBatch], grad[kBatch] = {};
      REEL_EACH_OF (p, kBatch) {
        offsets[p] = offset(group, smaller(i + p * slots, count - 1));
        x[p] = Pack<T, kSize>::load(static_cast<const T*>(call.x) + offsets[p]);
        if (kBackward) grad[p] = Pack<T, kSize>::load(static_cast<const T*>(call.grad) + offsets[p]);
      }
      REEL_EACH_OF (p, kBatch) {
        if (i + p * slots < count) visit(offsets[p], x[p], grad[p]);
      }
    }
  }

  bool across;
  int64_t groups, run, count, lanes, slots;
  Divisor by_run;
};

template <class T>
REEL_DEVICE formula::Standardizer<Scalar<T>> standardizer_of(const BatchNormCall& call, int64_t channel) {
  return formula::Standardizer<Scalar<T>>::read([&](int i) { return formula::Channel<T>(call, channel).field(i); });
}

/// Forward, channel c is centred on centres[c * centre_stride]. The sums go to (channel, slot).
template <class T, int kSize, bool kBackward>
REEL_KERNEL void sum_slots(const BatchNormCall __grid_constant__ call, const Dealing<kSize> deal, const T* centres,
                           int64_t centre_stride, ChannelSums* partial) {
  using V = Scalar<T>;
  constexpr int kNarrowTerms = 32;  // Added in T, before they join the sums in f64.
  const auto mine = deal.share();
  if (mine.slot >= deal.slots) return;
  formula::Standardizer<V> standardize[kSize];
  REEL_EACH_OF (c, kSize) {
    const int64_t channel = deal.channel(mine.group, c);
    standardize[c] = kBackward ? standardizer_of<T>(call, channel)
                               : formula::Standardizer<V>{1, centres[channel * centre_stride], 1, 0};
  }
  ChannelSums sums[kSize] = {};
  for (int64_t i = mine.slot; i < deal.count;) {
    V plain[kSize] = {}, product[kSize] = {};
    deal.template for_packs<kBackward, T>(
        call, mine.group, i, kNarrowTerms, [&](int64_t, const auto& x, const auto& grad) {
          REEL_EACH_OF (c, kSize) {
            const V centred = standardize[c](x.at[c]), term = kBackward ? grad.at[c] : centred;
            plain[c] = plain[c] + term;
            product[c] = product[c] + formula::scaled(term, centred);
          }
        });
    REEL_EACH_OF (c, kSize) sums[c] = sums[c] + ChannelSums{plain[c].value, product[c].value};
  }
  REEL_EACH_OF (c, kSize) {
    if (c > 0 && !deal.across) sums[c] = sums[c] + sums[c > 0 ? c - 1 : 0];
    if (deal.across || c == kSize - 1) partial[deal.channel(mine.group, c) * deal.slots + mine.slot] = sums[c];
  }
}

REEL_DEVICE ChannelSums sums_of_block(const ChannelSums* partial, int64_t slots) {
  ChannelSums sums{};
  for (int64_t slot = threadIdx.x; slot < slots; slot += kBlock) sums = sums + partial[blockIdx.x * slots + slot];
  return block_reduce(sums);
}

template <class T>
REEL_KERNEL void centre_channels(const Lines sample, const T* x, const ChannelSums* partial, int64_t slots,
                                 T* centres) {
  const double drift = sums_of_block(partial, slots).plain / static_cast<double>(sample.outer * sample.inner);
  if (threadIdx.x == 0) centres[blockIdx.x] = x[blockIdx.x * sample.inner] + static_cast<T>(drift);
}

template <class T>
REEL_KERNEL void finish_channels(const BatchNormCall __grid_constant__ call, const T* centres,
                                 const ChannelSums* partial, int64_t slots, formula::ChannelMap<T>* maps) {
  const formula::Channel<T> channel(call, blockIdx.x);
  const ChannelSums sums = sums_of_block(partial, slots);
  if (call.grad) {
    if (threadIdx.x == 0) maps[blockIdx.x] = channel.backward(sums);
    return;
  }
  const auto moments = channel.moments(call.training ? centres[blockIdx.x] : 0, sums, [&](auto term) {
    const int64_t count = call.lines.outer * call.lines.inner;
    Scalar<double> total = 0;
    for (int64_t i = threadIdx.x; i < count; i += kBlock) total = total + term(channel.x(i));
    return block_reduce(total) / count;
  });
  if (threadIdx.x == 0) maps[blockIdx.x] = channel.forward(moments);
}

template <class T, int kSize, bool kBackward>
REEL_KERNEL void map_channels(const BatchNormCall __grid_constant__ call, const Dealing<kSize> deal,
                              const formula::ChannelMap<T>* all_maps) {
  using V = Scalar<T>;
  auto mine = deal.share();
  if (mine.slot >= deal.slots) return;
  formula::Standardizer<V> standardize[kSize];
  formula::ChannelMap<T> maps[kSize];
  REEL_EACH_OF (c, kSize) {
    standardize[c] = standardizer_of<T>(call, deal.channel(mine.group, c));
    maps[c] = all_maps[deal.channel(mine.group, c)];
  }
  deal.template for_packs<kBackward, T>(
      call, mine.group, mine.slot, INT64_MAX, [&](int64_t offset, const auto& x, [[maybe_unused]] const auto& grad) {
        Pack<T, kSize> results;
        REEL_EACH_OF (c, kSize) {
          const V normal = standardize[c](x.at[c]), gain = maps[c].gain, shift = maps[c].offset;
          if constexpr (kBackward) {
            const V through_moments = call.training ? formula::scaled_fma(gain, normal, shift) : 0;
            results.at[c] = formula::scaled_fma<V>(grad.at[c], maps[c].grad_gain, through_moments).value;
          } else {
            results.at[c] = fma(normal, gain, shift).value;
          }
        }
        results.store(static_cast<T*>(call.out) + offset);
      });
}

template <class T, int kSize, bool kBackward>
void normalise(const BatchNormCall& call) {
  const T* x = static_cast<const T*>(call.x);
  const Lines &lines = call.lines, first_part = formula::leading_sample(lines);
  const Dealing<kSize> all(lines, kThreadsToFill), sample(first_part, kThreadsToFill);
  const Scratch<ChannelSums> partial(all.slots * lines.length);
  const Scratch<T> centres(lines.length);
  const Scratch<formula::ChannelMap<T>> maps(lines.length);
  const auto sum = sum_slots<T, kSize, kBackward>;
  if (!kBackward && call.training) {
    launch(sum, sample.grid(), call, sample, x, lines.inner, partial.data());
    launch(centre_channels<T>, {lines.length}, first_part, x, partial.data(), sample.slots, centres.data());
  }
  const bool has_sums = kBackward || call.training;
  if (has_sums) launch(sum, all.grid(), call, all, centres.data(), 1, partial.data());
  launch(finish_channels<T>, {lines.length}, call, centres.data(), partial.data(), has_sums ? all.slots : 0,
         maps.data());
  const Dealing<kSize> finer(lines, 8 * kThreadsToFill);
  if (call.out) launch(map_channels<T, kSize, kBackward>, finer.grid(), call, finer, maps.data());
}

}  // namespace

void batch_norm(const BatchNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    constexpr int kSize = kPackSize<T>;
    const int64_t adjacent = call.lines.inner == 1 ? call.lines.length : call.lines.inner;
    if (adjacent % kSize == 0 && aligned(call.x, call.grad, call.out)) {
      return call.grad ? normalise<T, kSize, true>(call) : normalise<T, kSize, false>(call);
    }
    call.grad ? normalise<T, 1, true>(call) : normalise<T, 1, false>(call);
  });
}

}  // namespace reel::detail::gpu
