#include "panels.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

template <class T, class Group>
void forward(const SoftmaxCall& call, const Group group, Vec<T>* buffer) {
  using V = Vec<T>;
  const auto x = group.read(static_cast<const T*>(call.values), buffer);
  T* const result = static_cast<T*>(call.out);
  if (call.op == SoftmaxOp::logsumexp) {
    const auto line = group.summarise(x, [](auto, V) REEL_LAMBDA {});
    return group.store_positions(
        result, group.per_line([](V top, V rest) REEL_LAMBDA { return top + log1p(rest); }, line.top, line.rest));
  }
  const auto out = group.write(result, buffer);
  if (call.op == SoftmaxOp::softmax) {
    const auto line = group.summarise(x, [&](auto at, V power) REEL_LAMBDA {
      group.fetch_next(out, at);
      at.store(out, power);
    });
    const auto scale = group.per_line([](V rest) REEL_LAMBDA { return 1 / (1 + rest); }, line.rest);
    group.each([&](auto at) REEL_LAMBDA { at.store(out, at.load(out) * at.of(scale)); });
  } else {
    const auto line = group.summarise(x, [&](auto at, V) REEL_LAMBDA { group.fetch_next(out, at); });
    const auto log_sum = group.per_line([](V rest) REEL_LAMBDA { return log1p(rest); }, line.rest);
    group.each([&](auto at) REEL_LAMBDA {
      at.store(out, formula::log_probability(at.load(x), at.of(line.top), at.of(log_sum)));
    });
  }
  group.commit(result, buffer);
}

template <class T, class Group>
void backward(const SoftmaxCall& call, const Group group, Vec<T>* buffer, Vec<T>* y_buffer) {
  const auto* values = static_cast<const T*>(call.values);
  const auto y = call.op == SoftmaxOp::softmax ? group.read(values, y_buffer) : group.read_once(values, y_buffer);
  const auto g = group.read(static_cast<const T*>(call.grad), buffer);
  const auto out = group.write(static_cast<T*>(call.out), buffer);
  const auto write = [&](auto gradient) REEL_LAMBDA {
    group.each([&](auto at) REEL_LAMBDA {
      group.fetch_next(g, at);
      group.fetch_next(y, at);
      at.store(out, gradient(at));
    });
  };
  if (call.op == SoftmaxOp::softmax) {
    const auto dot = group.sum([&](auto at) REEL_LAMBDA { return formula::absorbing_product(at.load(y), at.load(g)); });
    write([&](auto at) REEL_LAMBDA { return formula::softmax_grad(at.load(g), at.load(y), at.of(dot)); });
  } else {
    const auto total = group.sum([&](auto at) REEL_LAMBDA { return at.load(g); });
    write([&](auto at) REEL_LAMBDA { return formula::log_softmax_grad(at.load(g), at.load(y), at.of(total)); });
  }
  group.commit(static_cast<T*>(call.out), buffer);
}

}  // namespace

Status softmax(const SoftmaxCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    return for_panels<T>(call.lines, parts_for_lines(call.lines, 6),
                         [&](const auto& group, Vec<T>* a, Vec<T>*, int) { forward(call, group, a); });
  });
}

Status softmax_backward(const SoftmaxCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    return for_panels<T>(call.lines, parts_for_lines(call.lines, 6),
                         [&](const auto& group, Vec<T>* a, Vec<T>* b, int) { backward(call, group, a, b); });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
