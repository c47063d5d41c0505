#include "kernels.hpp"
#include "lines.hpp"

namespace reel::detail::gpu {
namespace {

template <class T, int kSize>
REEL_KERNEL void softmax_forward(const Teams teams, SoftmaxOp op, const T* x, T* out) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  const Summary<T> line = summarise(team, x);
  if (op == SoftmaxOp::softmax) {
    const V scale = 1 / (1 + line.rest);
    return team.write(out, [&](int64_t, V value) { return exp(formula::shifted(value, line.top)) * scale; }, x);
  }
  const V log_sum = log1p(line.rest);
  if (op == SoftmaxOp::log_softmax) {
    team.write(out, [&](int64_t, V value) { return formula::log_probability(value, line.top, log_sum); }, x);
  } else if (team.leads) {
    out[team.position] = (line.top + log_sum).value;
  }
}

template <class T, int kSize>
REEL_KERNEL void softmax_gradient(const Teams teams, SoftmaxOp op, const T* result, const T* grad, T* out) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  if (op == SoftmaxOp::softmax) {
    const V dot =
        team.template sum<V>([](int64_t, V g, V y) { return formula::absorbing_product(y, g); }, grad, result);
    team.write(out, [&](int64_t, V g, V y) { return formula::softmax_grad(g, y, dot); }, grad, result);
  } else {
    const V total = team.template sum<V>([](int64_t, V g) { return g; }, grad);
    team.write(out, [&](int64_t, V g, V y) { return formula::log_softmax_grad(g, y, total); }, grad, result);
  }
}

}  // namespace

void softmax(const SoftmaxCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams(call.lines);
    const T* x = static_cast<const T*>(call.values);
    T* out = static_cast<T*>(call.out);
    launch(teams.fit_packs(x, out) ? softmax_forward<T, kPackSize<T>> : softmax_forward<T, 1>, teams.grid(), teams,
           call.op, x, out);
  });
}

void softmax_backward(const SoftmaxCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams(call.lines);
    const T *result = static_cast<const T*>(call.values), *grad = static_cast<const T*>(call.grad);
    T* out = static_cast<T*>(call.out);
    launch(teams.fit_packs(result, grad, out) ? softmax_gradient<T, kPackSize<T>> : softmax_gradient<T, 1>,
           teams.grid(), teams, call.op, result, grad, out);
  });
}

}  // namespace reel::detail::gpu
