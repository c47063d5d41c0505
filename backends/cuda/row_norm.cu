// layer_norm and rms_norm.

#include <algorithm>

#include "../formulas/norms.hpp"
#include "kernels.hpp"
#include "lines.hpp"

namespace reel::detail::gpu {
namespace {

template <class V>
struct TwoSums {
  V first, second;
  friend REEL_DEVICE TwoSums operator+(TwoSums a, TwoSums b) { return {a.first + b.first, a.second + b.second}; }
};

template <class T>
REEL_DEVICE formula::Standardizer<Scalar<T>> standardizer_of(const RowNormCall& call, int64_t row) {
  const T* saved = static_cast<const T*>(call.standardizers) + row;
  return formula::Standardizer<Scalar<T>>::read([&](int i) { return saved[i * call.rows]; });
}

template <class T, int kSize>
REEL_KERNEL void normalise(const Teams teams, const RowNormCall call) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  const T *x = static_cast<const T*>(call.x), *weight = static_cast<const T*>(call.weight),
          *bias = static_cast<const T*>(call.bias);
  const auto mean = [&](auto term) {
    return team.template sum<V>([&](int64_t, V value) { return term(value); }, x) / call.length;
  };
  const auto standardize =
      formula::measure_moments<T, V>(x[team.offset(0)], call.centred, call.eps, mean).standardizer(call.eps);
  team.write(
      static_cast<T*>(call.out),
      [&](int64_t, V value, V gain, V offset) { return fma(standardize(value), gain, offset); }, x,
      SameForAll<T>{weight, 1}, SameForAll<T>{bias, 0});
  T* saved = static_cast<T*>(call.standardizers) + team.position;
  if (team.leads) standardize.write([&](int i, V field) { saved[i * call.rows] = field.value; });
}

template <class T, int kSize>
REEL_KERNEL void input_gradient(const Teams teams, const RowNormCall call) {
  using V = Scalar<T>;
  const Team<kSize> team(teams);
  const T *x = static_cast<const T*>(call.x), *grad = static_cast<const T*>(call.grad);
  const SameForAll<T> weight{static_cast<const T*>(call.weight), 1};
  T* out = static_cast<T*>(call.out);
  const auto standardize = standardizer_of<T>(call, team.position);
  const auto term = [&](int64_t, V value, V upstream, V gain) {
    return TwoSums<V>{upstream * gain, formula::scaled(upstream * gain, standardize(value))};
  };
  const TwoSums<V> sums = team.fold(TwoSums<V>{0, 0}, Plus{}, term, x, grad, weight);
  const V g_mean = call.centred ? sums.first / call.length : V(0), product_mean = sums.second / call.length;
  team.write(
      out,
      [&](int64_t k, V value, V upstream, V gain) {
        const V result = standardize.input_grad(upstream * gain, standardize(value), g_mean, product_mean);
        return call.accumulate ? result + out[team.offset(k)] : result;
      },
      x, grad, weight);
}

/// A thread adds up a pack of columns over one piece of the rows. The sums go to (piece, weight or bias, column).
template <class T, int kSize>
REEL_KERNEL void affine_gradient(const RowNormCall call, int64_t piece_count, T* pieces) {
  using Columns = Pack<T, kSize>;
  const int64_t packs = call.length / kSize, piece = thread_index() / packs, column = thread_index() % packs * kSize;
  if (piece >= piece_count) return;
  Columns of_weight{}, of_bias{};
#pragma unroll 4
  for (int64_t row = piece; row < call.rows; row += piece_count) {
    const auto x = Columns::load(static_cast<const T*>(call.x) + row * call.length + column);
    const auto grad = Columns::load(static_cast<const T*>(call.grad) + row * call.length + column);
    const auto standardize = standardizer_of<T>(call, row);
    REEL_EACH_OF (i, kSize) {
      of_weight.at[i] += formula::scaled<Scalar<T>>(grad.at[i], standardize(x.at[i])).value;
      of_bias.at[i] += grad.at[i];
    }
  }
  of_weight.store(pieces + 2 * piece * call.length + column);
  of_bias.store(pieces + (2 * piece + 1) * call.length + column);
}

template <class T>
void sum_columns(const RowNormCall& call, bool packs) {
  constexpr int64_t kLeastRows = 8, kMostRows = 64;  // Per piece. Longer sums would lose digits.
  const int64_t threads_per_row = packs ? call.length / kPackSize<T> : call.length;
  const int64_t count = std::clamp(ceil_div(kThreadsToFill, threads_per_row), ceil_div(call.rows, kMostRows),
                                   ceil_div(call.rows, kLeastRows));
  const Scratch<T> pieces(2 * call.length * count);
  launch(packs ? affine_gradient<T, kPackSize<T>> : affine_gradient<T, 1>, threads_for(count * threads_per_row), call,
         count, pieces.data());
  reduce({ReduceOp::sum, call.dtype, {1, count, 2 * call.length}, pieces.data(), call.affine_grad});
}

}  // namespace

void row_norm(const RowNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams({call.rows, call.length, 1});
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.weight, call.bias, call.out);
    launch(packs ? normalise<T, kPackSize<T>> : normalise<T, 1>, teams.grid(), teams, call);
  });
}

void row_norm_backward(const RowNormCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams({call.rows, call.length, 1});
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.weight, call.grad, call.out);
    if (call.affine_grad) sum_columns<T>(call, packs);
    if (!call.out) return;
    launch(packs ? input_gradient<T, kPackSize<T>> : input_gradient<T, 1>, teams.grid(), teams, call);
  });
}

}  // namespace reel::detail::gpu
