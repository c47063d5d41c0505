// Pooling and its adjoint. Both gather, with a thread for each pack of channels that they write.

#include "kernels.hpp"
#include "places.hpp"

namespace reel::detail::gpu {
namespace {

template <class K>
struct Pool {
  using Index = typename K::Index;
  WindowsOf<Index> w;
  Index channels;
  Pooling rule;
  bool counts_padding;
  typename K::T *x, *y, *choice;

  Pool(const PoolCall& call, const WindowsOf<Index>& windows)
      : w(windows),
        channels(static_cast<Index>(call.channels)),
        rule(call.rule),
        counts_padding(call.counts_padding),
        x(static_cast<typename K::T*>(call.x)),
        y(static_cast<typename K::T*>(call.y)),
        choice(static_cast<typename K::T*>(call.choice)) {}

  REEL_DEVICE double divisor(Index row, Index column) const {
    return static_cast<double>(formula::divisor_at(w.rows, row, counts_padding)) *
           static_cast<double>(formula::divisor_at(w.columns, column, counts_padding));
  }
  REEL_DEVICE auto tap(Index down, Index across) const {
    return static_cast<typename K::T>(down * w.columns.extent() + across);
  }
};

/// Sums are in f64, since a window may have millions of taps.
template <class K, bool kAdjoint>
REEL_KERNEL void average(const Pool<K> p, const Places<K> places) {
  using Index = typename K::Index;
  if (thread_index() >= places.count) return;
  const auto index = static_cast<Index>(thread_index());
  const auto at = places[index];
  double totals[K::kSize] = {};
  const auto add = [&](Index pixel, double factor) {
    const auto values = K::Channels::load((kAdjoint ? p.y : p.x) + pixel * p.channels + at.channel);
    REEL_EACH_OF (c, K::kSize) totals[c] = std::fma(double{values.at[c]}, factor, totals[c]);
  };
  if constexpr (kAdjoint) {
    for_windows_over(
        p.w, at, [&](Index pixel, Index, Index, Index row, Index column) { add(pixel, 1 / p.divisor(row, column)); });
  } else {
    for_window(p.w, at,
               [&, factor = 1 / p.divisor(at.row, at.column)](Index pixel, Index, Index) { add(pixel, factor); });
  }
  typename K::Channels results;
  REEL_EACH_OF (c, K::kSize) results.at[c] = static_cast<typename K::T>(totals[c]);
  results.store((kAdjoint ? p.x : p.y) + index * K::kSize);
}

template <class K>
REEL_KERNEL void choose(const Pool<K> p, const Places<K> places) {
  using Index = typename K::Index;
  if (thread_index() >= places.count) return;
  const auto index = static_cast<Index>(thread_index());
  const auto at = places[index];
  const bool is_max = p.rule == Pooling::max;
  typename K::Channels results, choices;
  REEL_EACH_OF (c, K::kSize) results.at[c] = is_max ? -INFINITY : 0, choices.at[c] = -1;
  if (!is_max) choices = K::Channels::load(p.choice + index * K::kSize);
  for_window(p.w, at, [&](Index pixel, Index down, Index across) {
    const auto values = K::Channels::load(p.x + pixel * p.channels + at.channel);
    const auto tap = p.tap(down, across);
    REEL_EACH_OF (c, K::kSize) {
      const auto value = values.at[c];
      if (is_max ? choices.at[c] < 0 || value > results.at[c] || value != value : tap == choices.at[c]) {
        results.at[c] = value;
        choices.at[c] = tap;
      }
    }
  });
  if (is_max) choices.store(p.choice + index * K::kSize);
  results.store(p.y + index * K::kSize);
}

template <class K>
REEL_KERNEL void return_to_chosen(const Pool<K> p, const Places<K> places) {
  using Index = typename K::Index;
  if (thread_index() >= places.count) return;
  const auto index = static_cast<Index>(thread_index());
  const auto at = places[index];
  typename K::Channels totals{};
  for_windows_over(p.w, at, [&](Index pixel, Index down, Index across, Index, Index) {
    const Index source = pixel * p.channels + at.channel;
    const auto values = K::Channels::load(p.y + source), choices = K::Channels::load(p.choice + source);
    REEL_EACH_OF (c, K::kSize) totals.at[c] += choices.at[c] == p.tap(down, across) ? values.at[c] : 0;
  });
  totals.store(p.x + index * K::kSize);
}

template <class F>
void on_pool(const PoolCall& call, F f) {
  const Windows& w = call.windows;
  on_variant(call.dtype, w, std::max(input_pixels(w), output_pixels(w)) * call.channels, call.channels,
             aligned(call.x, call.y, call.choice), [&]<class K>(K, const auto& windows) { f(Pool<K>(call, windows)); });
}

}  // namespace

void pool(const PoolCall& call) {
  on_pool(call, []<class K>(const Pool<K>& p) {
    const auto places = Places<K>::of_y(p.w, p.channels);
    launch(p.rule == Pooling::average ? average<K, false> : choose<K>, threads_for(places.count), p, places);
  });
}

void unpool(const PoolCall& call) {
  on_pool(call, []<class K>(const Pool<K>& p) {
    const auto places = Places<K>::of_x(p.w, p.channels);
    launch(p.rule == Pooling::average ? average<K, true> : return_to_chosen<K>, threads_for(places.count), p, places);
  });
}

}  // namespace reel::detail::gpu
