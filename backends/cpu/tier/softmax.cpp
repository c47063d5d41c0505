#include "lines.hpp"

namespace reel::cpu::REEL_TIER {
namespace {

template <class T, class Group>
void forward(const SoftmaxCall& call, const Group& group) {
  using V = Vec<T>;
  LineBuffer<T> buffer;
  T* const array = static_cast<T*>(call.out);
  const T* x = group.read(static_cast<const T*>(call.values), buffer);
  if (call.op == SoftmaxOp::softmax) {
    T* out = group.write(array, buffer);
    const V scale = 1 / (1 + summarise(group, x, [&](auto at, V power) REEL_LAMBDA { at.store(out, power); }).rest);
    group.each([&](auto at) REEL_LAMBDA { at.store(out, at.load(out) * scale); });
  } else {
    const Summary<V> line = summarise(group, x);
    const V log_sum = log1p(line.rest);
    if (call.op == SoftmaxOp::logsumexp) return group.store_positions(array, line.top + log_sum);
    T* out = group.write(array, buffer);
    group.each([&](auto at) REEL_LAMBDA { at.store(out, formula::log_probability(at.load(x), line.top, log_sum)); });
  }
  group.commit(array, buffer);
}

template <class T, class Group>
void backward(const SoftmaxCall& call, const Group& group) {
  using V = Vec<T>;
  LineBuffer<T> y_buffer, buffer;
  const T* y = group.read(static_cast<const T*>(call.values), y_buffer);
  const T* g = group.read(static_cast<const T*>(call.grad), buffer);
  T* out = group.write(static_cast<T*>(call.out), buffer);
  if (call.op == SoftmaxOp::softmax) {
    const V dot = group.sum([&](auto at) REEL_LAMBDA { return formula::scaled(at.load(y), at.load(g)); });
    group.each([&](auto at) REEL_LAMBDA { at.store(out, formula::softmax_grad(at.load(g), at.load(y), dot)); });
  } else {
    const V total = group.sum([&](auto at) REEL_LAMBDA { return at.load(g); });
    group.each([&](auto at) REEL_LAMBDA { at.store(out, formula::log_softmax_grad(at.load(g), at.load(y), total)); });
  }
  group.commit(static_cast<T*>(call.out), buffer);
}

}  // namespace

Status softmax(const SoftmaxCall& call) {
  with_float(call.dtype, [&]<class T>(T) {
    for_groups<T>(call.lines, parts_for_lines(call.lines, 6), [&](const auto& group, int) { forward<T>(call, group); });
  });
  return Status::ok;
}

Status softmax_backward(const SoftmaxCall& call) {
  with_float(call.dtype, [&]<class T>(T) {
    for_groups<T>(call.lines, parts_for_lines(call.lines, 6),
                  [&](const auto& group, int) { backward<T>(call, group); });
  });
  return Status::ok;
}

}  // namespace reel::cpu::REEL_TIER
