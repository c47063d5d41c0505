#include "panels.hpp"

namespace reel::cpu::REEL_TIER {
namespace {

template <class T, class Group>
void forward(const SoftmaxCall& call, const Group& group, const Arrays<T>& arrays) {
  using V = Vec<T>;
  LineBuffer<T> buffer;
  const T* x = group.read(arrays.x, buffer);
  if (call.op == SoftmaxOp::softmax) {
    T* out = group.write(arrays.out, buffer);
    const V scale = 1 / (1 + summarise(group, x, [&](auto at, V power) REEL_LAMBDA { at.store(out, power); }).rest);
    group.each([&](auto at) REEL_LAMBDA { at.store(out, at.load(out) * scale); });
  } else {
    const Summary<V> line = summarise(group, x);
    const V log_sum = log1p(line.rest);
    if (call.op == SoftmaxOp::logsumexp) return group.store_positions(static_cast<T*>(call.out), line.top + log_sum);
    T* out = group.write(arrays.out, buffer);
    group.each([&](auto at) REEL_LAMBDA { at.store(out, formula::log_probability(at.load(x), line.top, log_sum)); });
  }
  group.commit(arrays.out, buffer);
}

template <class T, class Group>
void backward(const SoftmaxCall& call, const Group& group, const Arrays<T>& arrays) {
  using V = Vec<T>;
  LineBuffer<T> y_buffer, buffer;
  const T* y = group.read(arrays.x, y_buffer);
  const T* g = group.read(arrays.other, buffer);
  T* out = group.write(arrays.out, buffer);
  if (call.op == SoftmaxOp::softmax) {
    const V dot = group.sum([&](auto at) REEL_LAMBDA { return formula::scaled(at.load(y), at.load(g)); });
    group.each([&](auto at) REEL_LAMBDA { at.store(out, formula::softmax_grad(at.load(g), at.load(y), dot)); });
  } else {
    const V total = group.sum([&](auto at) REEL_LAMBDA { return at.load(g); });
    group.each([&](auto at) REEL_LAMBDA {
      group.fetch_next(g, at);
      at.store(out, formula::log_softmax_grad(at.load(g), at.load(y), total));
    });
  }
  group.commit(arrays.out, buffer);
}

}  // namespace

Status softmax(const SoftmaxCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    T* out = call.op == SoftmaxOp::logsumexp ? nullptr : static_cast<T*>(call.out);
    return for_lines<T>(call.lines, parts_for_lines(call.lines, 6), {static_cast<const T*>(call.values), nullptr, out},
                        [&](const auto& group, const Arrays<T>& arrays, int) { forward(call, group, arrays); });
  });
}

Status softmax_backward(const SoftmaxCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    const Arrays<T> whole{static_cast<const T*>(call.values), static_cast<const T*>(call.grad),
                          static_cast<T*>(call.out)};
    return for_lines<T>(call.lines, parts_for_lines(call.lines, 6), whole,
                        [&](const auto& group, const Arrays<T>& arrays, int) { backward(call, group, arrays); });
  });
}

}  // namespace reel::cpu::REEL_TIER
