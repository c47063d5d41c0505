// Pooling and its adjoint. Both gather, with a thread for each element that they write.

#include "kernels.hpp"
#include "places.hpp"

namespace reel::gpu {
namespace {

template <class T>
REEL_DEVICE T average_divisor(const PoolCall& call, int64_t row, int64_t column) {
  return static_cast<T>(formula::divisor_at(call.windows.rows, row, call.counts_padding) *
                        formula::divisor_at(call.windows.columns, column, call.counts_padding));
}

template <class T>
REEL_KERNEL void pool_elements(const PoolCall call, const Places places) {
  const int64_t index = thread_index();
  if (index >= places.count) return;
  const PixelPlace at = places[index];
  T* choices = static_cast<T*>(call.choice);
  T result = call.rule == Pooling::max ? -INFINITY : 0, choice = call.rule == Pooling::chosen ? choices[index] : -1;
  for_window(call.windows, at, [&](int64_t pixel, int64_t down, int64_t across) {
    const T value = static_cast<const T*>(call.x)[pixel * call.channels + at.channel];
    const auto tap = static_cast<T>(down * call.windows.columns.extent() + across);
    if (call.rule == Pooling::average) {
      result += value;
    } else if (call.rule == Pooling::max ? choice < 0 || value > result || value != value : tap == choice) {
      result = value;
      choice = tap;
    }
  });
  if (call.rule == Pooling::average) result /= average_divisor<T>(call, at.row, at.column);
  if (call.rule == Pooling::max) choices[index] = choice;
  static_cast<T*>(call.y)[index] = result;
}

template <class T>
REEL_KERNEL void unpool_elements(const PoolCall call, const Places places) {
  const int64_t index = thread_index();
  if (index >= places.count) return;
  const PixelPlace at = places[index];
  const T *y = static_cast<const T*>(call.y), *choices = static_cast<const T*>(call.choice);
  T total = 0;
  for_windows_over(call.windows, at, [&](int64_t pixel, int64_t down, int64_t across, int64_t row, int64_t column) {
    const int64_t source = pixel * call.channels + at.channel;
    if (call.rule == Pooling::average) {
      total += y[source] / average_divisor<T>(call, row, column);
    } else if (choices[source] == static_cast<T>(down * call.windows.columns.extent() + across)) {
      total += y[source];
    }
  });
  static_cast<T*>(call.x)[index] = total;
}

}  // namespace

void pool(const PoolCall& call) {
  const Places places = Places::of_y(call.windows, call.channels);
  on_float(call.dtype, [&]<class T>(T) { launch(pool_elements<T>, threads_for(places.count), call, places); });
}

void unpool(const PoolCall& call) {
  const Places places = Places::of_x(call.windows, call.channels);
  on_float(call.dtype, [&]<class T>(T) { launch(unpool_elements<T>, threads_for(places.count), call, places); });
}

}  // namespace reel::gpu
