// nll_loss and the cross-entropies. Forward, with its reduction, is one launch, and so is backward.

#include "fault.hpp"
#include "kernels.hpp"
#include "lines.hpp"

namespace reel::detail::gpu {
namespace {

using formula::scaled;

struct Totals {
  double loss, divisor;
  friend REEL_DEVICE Totals operator+(Totals a, Totals b) { return {a.loss + b.loss, a.divisor + b.divisor}; }
};

template <class T>
struct Loss {
  ClassLossCall call;
  Teams teams;
  IndexCheck classes;
  Scalar<T> keep, spread;  ///< See formula::class_share.
};

/// The loss on one line.
template <class T, int kSize>
class LineLoss {
  using V = Scalar<T>;

 public:
  REEL_DEVICE explicit LineLoss(const Loss<T>& loss)
      : loss_(loss),
        call_(loss.call),
        team_(loss.teams),
        x_(static_cast<const T*>(call_.x)),
        target_(static_cast<const T*>(call_.dense)),
        out_(static_cast<T*>(call_.out)),
        cache_(static_cast<T*>(call_.cache)),
        kept_(!call_.mask || call_.mask[team_.position]) {
    if (call_.labels) {
      label_ = call_.labels[team_.position];
      kept_ = kept_ && label_ != call_.ignore_index;
      bad_label_ = kept_ && static_cast<uint64_t>(label_) >= static_cast<uint64_t>(call_.lines.length);
      kept_ = kept_ && !bad_label_;
    }
    factor_ = !kept_ ? V(0) : call_.labels ? weight_at(label_) : V(1);
  }

  /// Returns what this thread adds to the reduction.
  template <bool kLabels>
  REEL_DEVICE Totals forward() const {
    const V loss = kLabels ? label_loss() : dense_loss();
    if (!team_.leads) return {0, 0};
    if (kLabels && bad_label_) loss_.classes.accepts(label_, team_.position);
    const T value = kept_ ? loss.value : T{0};
    if (call_.reduction == Reduction::none) out_[team_.position] = value;
    return {value, factor_.value};
  }

  REEL_DEVICE V upstream() const {
    const V grad = static_cast<const T*>(call_.grad)[call_.reduction == Reduction::none ? team_.position : 0];
    return kept_ ? scaled(V(cache_[0]), grad) : V(0);
  }

  REEL_DEVICE void label_grad(V g) const {
    if (call_.scores == Scores::log_probabilities) {
      const V at_label = scaled(factor_, 0 - g);
      return team_.write(out_, [&](int64_t k) { return k == label_ ? at_label : V(0); });
    }
    const formula::Logits<V> line{*cached_top(), *cached_rest()};
    const V scale = line.scale(), miss = line.miss(label_score());
    if (!smooths()) {
      const V weighted = scaled(factor_, g), per_power = scaled(weighted, scale), at_label = scaled(weighted, miss);
      const auto gradient = [&](int64_t k, V score) {
        return select(k == label_, at_label, scaled(per_power, line.power(score)));
      };
      return team_.write(out_, gradient, x_);
    }
    const V weights = team_.template sum<V>([&](int64_t k) { return weight_at(k); });
    const formula::SmoothedLabel<V> label{factor_, weights, loss_.keep, loss_.spread};
    const V at_label = label.label_grad(g, miss);
    const auto gradient = [&](int64_t k, V score) {
      return select(k == label_, at_label, label.other_grad(g, line.power(score) * scale, weight_at(k)));
    };
    team_.write(out_, gradient, x_);
  }

  REEL_DEVICE void dense_grad(V g) const {
    if (call_.scores == Scores::probabilities) {
      return team_.write(
          out_, [&](int64_t k, V p, V target) { return formula::probability_grad(g, p, share_at(k, target)); }, x_,
          target_);
    }
    const V top = *cached_top(), scale = 1 / (1 + V(*cached_rest()));
    const V total = team_.template sum<V>([&](int64_t k, V target) { return share_at(k, target); }, target_);
    const auto gradient = [&](int64_t k, V score, V target) {
      return formula::logit_grad(g, exp(formula::shifted(score, top)) * scale, share_at(k, target), total);
    };
    team_.write(out_, gradient, x_, target_);
  }

 private:
  REEL_DEVICE bool smooths() const { return call_.smoothing != 0; }
  REEL_DEVICE V weight_at(int64_t k) const { return call_.weight ? static_cast<const T*>(call_.weight)[k] : T{1}; }
  REEL_DEVICE V share_at(int64_t k, V target) const {
    return formula::class_share(target, weight_at(k), loss_.keep, loss_.spread);
  }
  REEL_DEVICE V label_score() const { return kept_ ? x_[team_.offset(label_)] : T{0}; }
  REEL_DEVICE T* cached_top() const { return cache_ + 1 + team_.position; }
  REEL_DEVICE T* cached_rest() const { return cached_top() + loss_.teams.positions; }

  REEL_DEVICE Summary<T> summarise_and_cache() const {
    const Summary<T> line = summarise(team_, x_);
    if (team_.leads) {
      *cached_top() = line.top.value;
      *cached_rest() = line.rest.value;
    }
    return line;
  }

  REEL_DEVICE V label_loss() const {
    if (call_.scores == Scores::log_probabilities) return scaled(factor_, 0 - label_score());
    const Summary<T> line = summarise_and_cache();
    const V log_sum = log1p(line.rest);
    const V loss = formula::class_term(factor_ * loss_.keep, label_score(), line.top, log_sum);
    if (!smooths()) return loss;
    const auto term = [&](int64_t k, V score) { return formula::class_term(weight_at(k), score, line.top, log_sum); };
    return loss + loss_.spread * team_.template sum<V>(term, x_);
  }

  REEL_DEVICE V dense_loss() const {
    if (call_.scores == Scores::probabilities) {
      const auto term = [&](int64_t k, V p, V target) { return scaled(share_at(k, target), log(p)); };
      return 0 - team_.template sum<V>(term, x_, target_);
    }
    const Summary<T> line = summarise_and_cache();
    const V log_sum = log1p(line.rest);
    const auto term = [&](int64_t k, V score, V target) {
      return formula::class_term(share_at(k, target), score, line.top, log_sum);
    };
    return team_.template sum<V>(term, x_, target_);
  }

  const Loss<T>& loss_;
  const ClassLossCall& call_;
  const Team<kSize> team_;
  const T *x_, *target_;
  T *out_, *cache_;
  bool kept_, bad_label_ = false;
  int64_t label_ = 0;
  V factor_;  ///< What the position adds to a mean's divisor.
};

/// Each block leaves its totals in `partial`, and the last to finish adds them up, always in the same order.
template <class T, int kSize, bool kLabels>
REEL_KERNEL void loss_forward(const Loss<T> __grid_constant__ loss, Totals* partial, unsigned* finished) {
  const ClassLossCall& call = loss.call;
  Totals totals = LineLoss<T, kSize>(loss).template forward<kLabels>();
  if (call.reduction == Reduction::none) {
    if (thread_index() == 0) *static_cast<T*>(call.cache) = 1;
    return;
  }
  totals = block_reduce(totals);
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) partial[blockIdx.x] = totals;
    if (!is_last_block(finished)) return;
    const volatile Totals* blocks = partial;
    totals = {0, 0};
    for (unsigned i = threadIdx.x; i < gridDim.x; i += kBlock)
      totals = totals + Totals{blocks[i].loss, blocks[i].divisor};
    totals = block_reduce(totals);
  }
  if (threadIdx.x != 0) return;
  const double divisor = call.reduction == Reduction::mean ? totals.divisor : 1;
  *static_cast<T*>(call.cache) = static_cast<T>(divisor == 0 ? 0 : 1 / divisor);
  *static_cast<T*>(call.out) = static_cast<T>(divisor == 0 ? 0 : totals.loss / divisor);
}

template <class T, int kSize>
REEL_KERNEL void label_loss_gradient(const Loss<T> __grid_constant__ loss) {
  const LineLoss<T, kSize> line(loss);
  line.label_grad(line.upstream());
}

template <class T, int kSize>
REEL_KERNEL void dense_loss_gradient(const Loss<T> __grid_constant__ loss) {
  const LineLoss<T, kSize> line(loss);
  line.dense_grad(line.upstream());
}

template <class T>
Loss<T> describe(const ClassLossCall& call, const Teams& teams) {
  return {call, teams, IndexCheck(call.op, call.lines.length), 1 - call.smoothing,
          call.smoothing / static_cast<double>(call.lines.length)};
}

}  // namespace

void class_loss(const ClassLossCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    // nll_loss reads one entry of each line.
    const Teams teams = call.scores == Scores::log_probabilities ? Teams(call.lines, 1) : Teams(call.lines);
    const Scratch<Totals> partial(call.reduction == Reduction::none ? 0 : teams.grid().blocks);
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.dense);
    const auto for_labels = packs ? loss_forward<T, kPackSize<T>, true> : loss_forward<T, 1, true>;
    const auto for_dense = packs ? loss_forward<T, kPackSize<T>, false> : loss_forward<T, 1, false>;
    launch(call.labels ? for_labels : for_dense, teams.grid(), describe<T>(call, teams), partial.data(),
           finished_blocks());
  });
}

void class_loss_backward(const ClassLossCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const Teams teams(call.lines);
    const bool packs = teams.fit_packs(static_cast<const T*>(call.x), call.dense, call.out);
    const auto for_labels = packs ? label_loss_gradient<T, kPackSize<T>> : label_loss_gradient<T, 1>;
    const auto for_dense = packs ? dense_loss_gradient<T, kPackSize<T>> : dense_loss_gradient<T, 1>;
    launch(call.labels ? for_labels : for_dense, teams.grid(), describe<T>(call, teams));
  });
}

}  // namespace reel::detail::gpu
