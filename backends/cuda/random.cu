#include "../random.hpp"

#include "kernels.hpp"
#include "thread.hpp"

namespace reel::detail::gpu {
namespace {

template <class Call>
REEL_DEVICE RandomBlock block_of_thread(const Call& call) {
  const Call current = with_live_stream(call);
  return philox(current.seed, current.stream, thread_index());
}

/// A thread makes one Philox block, which is one pack.
template <class T>
REEL_KERNEL void draw(const RandomCall call) {
  constexpr int kSize = kRandomPerBlock<T>;
  const int64_t first = thread_index() * kSize;
  if (first >= call.count) return;
  const RandomBlock block = block_of_thread(call);
  Pack<T> values;
#pragma unroll
  for (int i = 0; i < kSize; i += 2) {
    if constexpr (std::is_integral_v<T>) {
      values.at[i] = block.integer(i, call.range);
      values.at[i + 1] = block.integer(i + 1, call.range);
    } else {
      Scalar<T> a = block.uniform<T>(i), b = block.uniform<T>(i + 1);
      if (call.distribution == Distribution::normal) make_normal(a, b);
      values.at[i] = a.value;
      values.at[i + 1] = b.value;
    }
  }
  values.store_up_to(static_cast<T*>(call.out) + first, call.count - first);
}

template <class T>
REEL_KERNEL void drop(const DropoutCall call, const T gain) {
  const int64_t first = thread_index() * 4;
  if (first >= call.count) return;
  auto values = Pack<T, 4>::load_up_to(static_cast<const T*>(call.x) + first, call.count - first);
  const RandomBlock block = block_of_thread(call);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    values.at[i] = block.uniform<float>(i) < static_cast<float>(call.probability) ? 0 : values.at[i] * gain;
  }
  values.store_up_to(static_cast<T*>(call.out) + first, call.count - first);
}

}  // namespace

void dropout(const DropoutCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    launch(drop<T>, threads_for(ceil_div(call.count, 4)), call, static_cast<T>(dropout_gain(call.probability)));
  });
}

void random(const RandomCall& call) {
  const auto run = [&]<class T>(T) { launch(draw<T>, threads_for(ceil_div(call.count, kRandomPerBlock<T>)), call); };
  is_float(call.dtype) ? on_float(call.dtype, run) : run(int64_t{});
}

}  // namespace reel::detail::gpu
