// layer_norm and rms_norm.

#include "../../formulas/sequence.hpp"
#include "../kernels.hpp"
#include "../lines.hpp"
#include "kernels.hpp"

namespace reel::gpu {
namespace {

template <class V>
struct TwoSums {
  V first, second;
  friend REEL_DEVICE TwoSums operator+(TwoSums a, TwoSums b) { return {a.first + b.first, a.second + b.second}; }
};

template <class T, int kSize>
REEL_KERNEL void normalise(const Teams teams, const RowNormCall call) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  const T *x = static_cast<const T*>(call.x), *weight = static_cast<const T*>(call.weight),
          *bias = static_cast<const T*>(call.bias);
  V mean = 0;
  if (call.centred) {
    // Measured from the first entry, so that a large offset costs no digits, and a constant row gives exactly 0.
    const V first = x[team.offset(0)];
    mean = first + team.template sum<V>([&](int64_t, V value) { return value - first; }, x) / call.length;
  }
  const auto square = [&](int64_t, V value) {
    const V centred = value - mean, shrunk = centred * formula::kRowShrink<T>;
    return TwoSums<V>{centred * centred, shrunk * shrunk};
  };
  const TwoSums<V> squares = team.fold(TwoSums<V>{0, 0}, Plus{}, square, x);
  const V inverse =
      formula::inverse_deviation<T, V>(squares.first / call.length, squares.second / call.length, call.eps);
  team.write(
      static_cast<T*>(call.out),
      [&](int64_t k, V value) {
        return fma((value - mean) * inverse, V(weight ? weight[k] : 1), V(bias ? bias[k] : 0));
      },
      x);
  if (!team.leads) return;
  static_cast<T*>(call.moments)[team.position] = mean.value;
  static_cast<T*>(call.moments)[call.rows + team.position] = inverse.value;
}

template <class T, int kSize>
REEL_KERNEL void input_gradient(const Teams teams, const RowNormCall call) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  const T *x = static_cast<const T*>(call.x), *grad = static_cast<const T*>(call.grad),
          *weight = static_cast<const T*>(call.weight), *moments = static_cast<const T*>(call.moments);
  T* out = static_cast<T*>(call.out);
  const V mean = moments[team.position], inverse = moments[call.rows + team.position];
  const auto term = [&](int64_t k, V value, V upstream) {
    const V g = weight ? upstream * weight[k] : upstream;
    return TwoSums<V>{g, g * ((value - mean) * inverse)};
  };
  const TwoSums<V> sums = team.fold(TwoSums<V>{0, 0}, Plus{}, term, x, grad);
  const V g_mean = call.centred ? sums.first / call.length : V(0), product_mean = sums.second / call.length;
  team.write(
      out,
      [&](int64_t k, V value, V upstream) {
        const V g = term(k, value, upstream).first;
        const V result = formula::row_norm_grad(g, (value - mean) * inverse, inverse, g_mean, product_mean);
        return call.accumulate ? result + out[team.offset(k)] : result;
      },
      x, grad);
}

/// A team has one column, and each layer of the grid some of the rows.
template <class T>
REEL_KERNEL void affine_gradient(const Teams teams, const RowNormCall call, T* pieces) {
  using V = Scalar<T>;
  const Team<1> team(teams);
  const T* moments = static_cast<const T*>(call.moments);
  const auto term = [&](int64_t row, V value, V g) {
    return TwoSums<V>{g * ((value - moments[row]) * moments[call.rows + row]), g};
  };
  const TwoSums<V> sums =
      team.fold(TwoSums<V>{0, 0}, Plus{}, term, static_cast<const T*>(call.x), static_cast<const T*>(call.grad));
  if (!team.leads) return;
  T* out = pieces + 2 * call.length * blockIdx.y + team.position;
  out[0] = sums.first.value;
  out[call.length] = sums.second.value;
}

template <class T>
void sum_columns(const RowNormCall& call) {
  Teams teams({1, call.rows, call.length});
  const int64_t team_size = int64_t{1} << teams.size_log2;
  const int64_t wanted =
      smaller(ceil_div(call.rows, 64 * team_size), ceil_div(kThreadsToFill, call.length * team_size));
  teams.piece_length = ceil_div(call.rows, smaller(wanted, 1024));
  const Grid grid = teams.grid();
  if (grid.layers == 1) return launch(affine_gradient<T>, grid, teams, call, static_cast<T*>(call.affine_grad));
  const Scratch<T> pieces(2 * call.length * grid.layers);
  launch(affine_gradient<T>, grid, teams, call, pieces.data());
  reduce({ReduceOp::sum, call.dtype, {1, grid.layers, 2 * call.length}, pieces.data(), call.affine_grad});
}

}  // namespace

void row_norm(const RowNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams({call.rows, call.length, 1});
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.out);
    launch(packs ? normalise<T, kPackSize<T>> : normalise<T, 1>, teams.grid(), teams, call);
  });
}

void row_norm_backward(const RowNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    if (call.affine_grad) sum_columns<T>(call);
    if (!call.out) return;
    const Teams teams({call.rows, call.length, 1});
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.grad, call.out);
    launch(packs ? input_gradient<T, kPackSize<T>> : input_gradient<T, 1>, teams.grid(), teams, call);
  });
}

}  // namespace reel::gpu
