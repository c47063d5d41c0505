// nll_loss and the cross-entropies.

#include "lines.hpp"

namespace reel::cpu::REEL_TIER {
namespace {

using formula::scaled;

/// One thread's share of the reduction, on a cache line of its own.
struct alignas(64) Totals {
  double loss, divisor;
  bool bad_label;
};

REEL_INLINE bool is_kept(const ClassLossCall& call, int64_t position) {
  return (!call.mask || call.mask[position]) && (!call.labels || call.labels[position] != call.ignore_index);
}

REEL_INLINE bool is_class(const ClassLossCall& call, int64_t label) {
  return static_cast<uint64_t>(label) < static_cast<uint64_t>(call.lines.length);
}

/// The loss on one group of lines.
template <class T, class Group>
class GroupLoss {
  using V = Vec<T>;

 public:
  REEL_INLINE GroupLoss(const ClassLossCall& call, const Group& group)
      : call_(call),
        group_(group),
        x_(static_cast<const T*>(call.x)),
        weight_(static_cast<const T*>(call.weight)),
        out_(static_cast<T*>(call.out)),
        tops_(static_cast<T*>(call.cache) + 1),
        keep_(1 - call.smoothing),
        spread_(call.smoothing == 0 ? 0 : call.smoothing / static_cast<double>(call.lines.length)) {
    if (!call.labels) {
      factor_ = call.mask ? group.per_position([&](int lane) { return T(is_kept(call, group.position + lane)); }) : 1;
      kept_ = factor_;
      return;
    }
    // A dropped position points at class 0, so that the loops over lanes need no branch.
    int64_t labels[V::kWidth];
    kept_ = group.per_position([&](int lane) REEL_LAMBDA {
      const int64_t label = call.labels[group.position + lane];
      const bool kept = is_kept(call, group.position + lane), good = is_class(call, label);
      bad_label_ |= kept & !good;
      labels[lane] = (kept & good) ? label : 0;
      places_[lane] = group.start(lane) + labels[lane] * group.class_stride;
      return T(kept & good);
    });
    factor_ = weight_ ? scaled(kept_, group.per_position([&](int lane) { return weight_[labels[lane]]; })) : kept_;
  }

  REEL_INLINE void forward(Totals& totals) const {
    const V loss = select(kept_ == 0, 0, call_.labels ? label_loss() : dense_loss());
    totals.bad_label |= bad_label_;
    if (call_.reduction == Reduction::none) return group_.store_positions(out_, loss);
    totals.loss += sum_of_positions(group_, loss);
    totals.divisor += sum_of_positions(group_, factor_);
  }

  REEL_INLINE void backward() const {
    const T* grad = static_cast<const T*>(call_.grad);
    const V upstream = call_.reduction == Reduction::none ? group_.load_positions(grad) : V(*grad);
    const V g = scaled(kept_, scaled(V(tops_[-1]), upstream));
    call_.labels ? label_grad(g) : dense_grad(g);
  }

 private:
  template <class Cursor>
  REEL_INLINE V weight_at(Cursor at) const {
    return weight_ ? at.per_class(weight_) : V(1);
  }
  template <class Cursor>
  REEL_INLINE V share_at(Cursor at, const T* target) const {
    return formula::class_share(at.load(target), weight_at(at), keep_, spread_);
  }
  REEL_INLINE V label_scores() const {
    return group_.per_position([&](int lane) REEL_LAMBDA { return x_[places_[lane]]; });
  }
  REEL_INLINE T* rests() const { return tops_ + call_.lines.outer * call_.lines.inner; }

  REEL_INLINE Summary<V> summarise_and_cache(const T* x) const {
    const Summary<V> line = summarise(group_, x);
    group_.store_positions(tops_, line.top);
    group_.store_positions(rests(), line.rest);
    return line;
  }

  REEL_INLINE V label_loss() const {
    if (call_.scores == Scores::log_probabilities) return scaled(factor_, 0 - label_scores());
    LineBuffer<T> buffer;
    const T* x = group_.read(x_, buffer);
    const Summary<V> line = summarise_and_cache(x);
    const V log_sum = log1p(line.rest);
    const auto surprise = [&](V score) REEL_LAMBDA { return 0 - formula::log_probability(score, line.top, log_sum); };
    const V loss = scaled(factor_ * keep_, surprise(label_scores()));
    if (call_.smoothing == 0) return loss;
    return loss +
           spread_ * group_.sum([&](auto at) REEL_LAMBDA { return scaled(weight_at(at), surprise(at.load(x))); });
  }

  V dense_loss() const {
    LineBuffer<T> buffer, target_buffer;
    const T* x = group_.read(x_, buffer);
    const T* target = group_.read(static_cast<const T*>(call_.dense), target_buffer);
    if (call_.scores == Scores::probabilities) {
      return 0 - group_.sum([&](auto at) REEL_LAMBDA { return scaled(share_at(at, target), log(at.load(x))); });
    }
    const Summary<V> line = summarise_and_cache(x);
    const V log_sum = log1p(line.rest);
    return 0 - group_.sum([&](auto at) REEL_LAMBDA {
      return scaled(share_at(at, target), formula::log_probability(at.load(x), line.top, log_sum));
    });
  }

  /// Writes each line as if no class were the label, and then the label's entry.
  REEL_INLINE void label_grad(V g) const {
    LineBuffer<T> buffer;
    T* out = group_.write(out_, buffer);
    V at_label;
    if (call_.scores == Scores::log_probabilities) {
      group_.each([&](auto at) REEL_LAMBDA { at.store(out, 0); });
      at_label = scaled(factor_, 0 - g);
    } else {
      const T* x = group_.read(x_, buffer);
      const V top = group_.load_positions(tops_), rest = group_.load_positions(rests()), scale = 1 / (1 + rest);
      const auto power = [&](V score) REEL_LAMBDA { return exp(formula::shifted(score, top)); };
      const V miss = (power(label_scores()) - 1 - rest) * scale;  // The label's probability less 1, without cancelling.
      if (call_.smoothing == 0) {
        const V weighted = scaled(factor_, g), per_power = scaled(weighted, scale);
        group_.each([&](auto at) REEL_LAMBDA { at.store(out, scaled(per_power, power(at.load(x)))); });
        at_label = scaled(weighted, miss);
      } else {
        const V weights = group_.sum([&](auto at) REEL_LAMBDA { return weight_at(at); });
        const V total = factor_ * keep_ + spread_ * weights;
        group_.each([&](auto at) REEL_LAMBDA {
          at.store(out, formula::logit_grad(g, power(at.load(x)) * scale, spread_ * weight_at(at), total));
        });
        at_label = scaled(g, scaled(total, miss) + spread_ * (weights - factor_));
      }
    }
    group_.commit(out_, buffer);
    T values[V::kWidth];
    at_label.store(values);
    for (int lane = 0; lane < group_.count; ++lane) out_[places_[lane]] = values[lane];
  }

  void dense_grad(V g) const {
    LineBuffer<T> buffer, target_buffer;
    const T* x = group_.read(x_, buffer);
    const T* target = group_.read(static_cast<const T*>(call_.dense), target_buffer);
    T* out = group_.write(out_, buffer);
    if (call_.scores == Scores::probabilities) {
      group_.each([&](auto at)
                      REEL_LAMBDA { at.store(out, formula::probability_grad(g, at.load(x), share_at(at, target))); });
    } else {
      const V top = group_.load_positions(tops_), scale = 1 / (1 + group_.load_positions(rests()));
      const V total = group_.sum([&](auto at) REEL_LAMBDA { return share_at(at, target); });
      group_.each([&](auto at) REEL_LAMBDA {
        const V probability = exp(formula::shifted(at.load(x), top)) * scale;
        at.store(out, formula::logit_grad(g, probability, share_at(at, target), total));
      });
    }
    group_.commit(out_, buffer);
  }

  const ClassLossCall& call_;
  const Group& group_;
  const T* x_;
  const T* weight_;
  T* out_;
  T* tops_;
  V keep_, spread_;
  V kept_;                     ///< 1 or 0.
  V factor_;                   ///< What the position adds to a mean's divisor.
  int64_t places_[V::kWidth];  ///< Of the labels' entries in x.
  bool bad_label_ = false;
};

int parts_for_loss(const ClassLossCall& call) {
  return parts_for_lines(call.lines, call.scores == Scores::log_probabilities ? 1 : 6);
}

Status report_bad_label(const ClassLossCall& call) {
  int64_t position = 0;
  while (!is_kept(call, position) || is_class(call, call.labels[position])) ++position;
  return bad_index(call.op, call.labels[position], position, call.lines.length);
}

template <class T>
Status forward(const ClassLossCall& call) {
  const int parts = parts_for_loss(call);
  Totals totals[kMaxThreads];
  for (int part = 0; part < parts; ++part) totals[part].loss = totals[part].divisor = totals[part].bad_label = false;
  for_groups<T>(call.lines, parts, [&]<class Group>(const Group& group, int part) {
    GroupLoss<T, Group>(call, group).forward(totals[part]);
  });
  double loss = 0, divisor = 0;
  for (int part = 0; part < parts; ++part) {
    if (totals[part].bad_label) return report_bad_label(call);
    loss += totals[part].loss;
    divisor += totals[part].divisor;
  }
  if (call.reduction != Reduction::mean) divisor = 1;
  *static_cast<T*>(call.cache) = static_cast<T>(divisor == 0 ? 0 : 1 / divisor);
  if (call.reduction != Reduction::none) *static_cast<T*>(call.out) = static_cast<T>(divisor == 0 ? 0 : loss / divisor);
  return Status::ok;
}

}  // namespace

Status class_loss(const ClassLossCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return forward<T>(call); });
}

Status class_loss_backward(const ClassLossCall& call) {
  with_float(call.dtype, [&]<class T>(T) {
    for_groups<T>(call.lines, parts_for_loss(call),
                  [&]<class Group>(const Group& group, int) { GroupLoss<T, Group>(call, group).backward(); });
  });
  return Status::ok;
}

}  // namespace reel::cpu::REEL_TIER
