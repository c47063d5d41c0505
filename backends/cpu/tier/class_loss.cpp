// nll_loss and the cross-entropies.

#include "../../scalar.hpp"
#include "panels.hpp"

namespace reel::detail::cpu::REEL_TIER {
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
  REEL_INLINE GroupLoss(const ClassLossCall& call, const Group& group, const Arrays<T>& arrays)
      : call_(call),
        group_(group),
        x_(arrays.x),
        dense_(arrays.other),
        weight_(static_cast<const T*>(call.weight)),
        out_(arrays.out),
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
    if (call_.reduction == Reduction::none) return group_.store_positions(static_cast<T*>(call_.out), loss);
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

  REEL_INLINE Summary<V> summarise_and_cache(const T* x, const T* target = nullptr) const {
    const Summary<V> line = summarise<T>(group_, x, [&](auto at, V) REEL_LAMBDA {
      if (target) group_.fetch_next(target, at);
    });
    group_.store_positions(tops_, line.top);
    group_.store_positions(rests(), line.rest);
    return line;
  }

  REEL_INLINE V label_loss() const {
    LineBuffer<T> buffer;
    const T* x = group_.read(x_, buffer);
    const Summary<V> line = summarise_and_cache(x);
    const V log_sum = log1p(line.rest);
    const V loss = formula::class_term(factor_ * keep_, label_scores(), line.top, log_sum);
    if (call_.smoothing == 0) return loss;
    const auto term = [&](auto at)
                          REEL_LAMBDA { return formula::class_term(weight_at(at), at.load(x), line.top, log_sum); };
    return loss + spread_ * group_.sum(term);
  }

  V dense_loss() const {
    LineBuffer<T> buffer, target_buffer;
    const T* x = group_.read(x_, buffer);
    const T* target = group_.read(dense_, target_buffer);
    if (call_.scores == Scores::probabilities) {
      return 0 - group_.sum([&](auto at) REEL_LAMBDA { return scaled(share_at(at, target), log(at.load(x))); });
    }
    const Summary<V> line = summarise_and_cache(x, target);
    const V log_sum = log1p(line.rest);
    return group_.sum(
        [&](auto at) REEL_LAMBDA { return formula::class_term(share_at(at, target), at.load(x), line.top, log_sum); });
  }

  /// Writes each line as if no class were the label, and then the label's entry.
  REEL_INLINE void label_grad(V g) const {
    LineBuffer<T> buffer;
    T* out = group_.write(out_, buffer);
    V at_label;
    const T* x = group_.read(x_, buffer);
    const formula::Logits<V> line{group_.load_positions(tops_), group_.load_positions(rests())};
    const V scale = line.scale(), miss = line.miss(label_scores());
    if (call_.smoothing == 0) {
      const V weighted = scaled(factor_, g), per_power = scaled(weighted, scale);
      group_.each([&](auto at) REEL_LAMBDA { at.store(out, scaled(per_power, line.power(at.load(x)))); });
      at_label = scaled(weighted, miss);
    } else {
      const V weights = group_.sum([&](auto at) REEL_LAMBDA { return weight_at(at); });
      const formula::SmoothedLabel<V> label{factor_, weights, keep_, spread_};
      group_.each([&](auto at) REEL_LAMBDA {
        at.store(out, label.other_grad(g, line.power(at.load(x)) * scale, weight_at(at)));
      });
      at_label = label.label_grad(g, miss);
    }
    group_.commit(out_, buffer);
    T values[V::kWidth];
    at_label.store(values);
    for (int lane = 0; lane < group_.count; ++lane) out_[places_[lane]] = values[lane];
  }

  void dense_grad(V g) const {
    LineBuffer<T> buffer, target_buffer;
    const T* x = group_.read(x_, buffer);
    const T* target = group_.read(dense_, target_buffer);
    T* out = group_.write(out_, buffer);
    if (call_.scores == Scores::probabilities) {
      group_.each([&](auto at)
                      REEL_LAMBDA { at.store(out, formula::probability_grad(g, at.load(x), share_at(at, target))); });
    } else {
      const V top = group_.load_positions(tops_), scale = 1 / (1 + group_.load_positions(rests()));
      const V total = group_.sum([&](auto at) REEL_LAMBDA { return share_at(at, target); });
      group_.each([&](auto at) REEL_LAMBDA {
        group_.fetch_next(target, at);
        const V probability = exp(formula::shifted(at.load(x), top)) * scale;
        at.store(out, formula::logit_grad(g, probability, share_at(at, target), total));
      });
    }
    group_.commit(out_, buffer);
  }

  const ClassLossCall& call_;
  const Group& group_;
  const T* x_;
  const T* dense_;
  const T* weight_;
  T* out_;
  T* tops_;
  V keep_, spread_;
  V kept_;                     ///< 1 or 0.
  V factor_;                   ///< What the position adds to a mean's divisor.
  int64_t places_[V::kWidth];  ///< Of the labels' entries in x.
  bool bad_label_ = false;
};

/// Calls `visit(position, place of its label's entry, weight)` for the kept positions in [begin, end).
template <class T, class Visit>
REEL_INLINE bool for_labels(const ClassLossCall& given, int64_t begin, int64_t end, Visit visit) {
  const ClassLossCall call = given;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  const T* weight = static_cast<const T*>(call.weight);
  int64_t i = begin % inner, start = (begin - i) * length;
  for (int64_t position = begin; position < end; ++position) {
    if (is_kept(call, position)) {
      const int64_t label = call.labels[position];
      if (!is_class(call, label)) return false;
      visit(position, start + label * inner + i, Scalar<T>(weight ? weight[label] : T{1}));
    }
    if (++i == inner) i = 0, start += length * inner;
  }
  return true;
}

/// nll_loss reads one entry of each line, so it needs no vectors.
template <class T>
void nll_forward(const ClassLossCall& call, int parts, Totals* totals) {
  const T* x = static_cast<const T*>(call.x);
  T* out = call.reduction == Reduction::none ? static_cast<T*>(call.out) : nullptr;
  parallel_for(call.lines.outer * call.lines.inner, parts, [&](int64_t begin, int64_t end, int part) {
    if (out) __builtin_memset(out + begin, 0, (end - begin) * sizeof(T));
    double total = 0, divisor = 0;
    const bool good = for_labels<T>(call, begin, end, [&](int64_t position, int64_t place, Scalar<T> weight) {
      const T loss = scaled(weight, 0 - Scalar<T>(x[place])).value;
      if (out) out[position] = loss;
      total += loss;
      divisor += weight.value;
    });
    totals[part] = {total, divisor, !good};
  });
}

/// Zeroes a block of lines, and then writes its labels' entries while it is in the cache.
template <class T>
void nll_backward(const ClassLossCall& call) {
  const int64_t length = call.lines.length, inner = call.lines.inner, positions = call.lines.outer * inner;
  const int64_t block = ceil_div(1 << 15, length) < 1024 && inner > 1 ? 1024 : ceil_div(1 << 15, length);
  const T* grad = static_cast<const T*>(call.grad);
  const Scalar<T> factor = *static_cast<const T*>(call.cache);
  const bool per_position = call.reduction == Reduction::none;
  T* out = static_cast<T*>(call.out);
  parallel_for(positions, parts_for_lines(call.lines, 1), [&](int64_t begin, int64_t end, int /*part*/) {
    while (begin < end) {
      const int64_t i = begin % inner, wanted = smaller(block, end - begin);
      const int64_t count = i == 0 && wanted >= inner ? wanted / inner * inner : smaller(wanted, inner - i);
      T* first = out + (begin - i) * length + i;
      if (count >= inner) __builtin_memset(first, 0, count * length * sizeof(T));
      for (int64_t k = 0; count < inner && k < length; ++k) __builtin_memset(first + k * inner, 0, count * sizeof(T));
      for_labels<T>(call, begin, begin + count, [&](int64_t position, int64_t place, Scalar<T> weight) {
        out[place] = scaled(weight, scaled(factor, 0 - Scalar<T>(grad[per_position ? position : 0]))).value;
      });
      begin += count;
    }
  });
}

template <class T>
Arrays<T> arrays_of(const ClassLossCall& call, void* out) {
  return {static_cast<const T*>(call.x), static_cast<const T*>(call.dense), static_cast<T*>(out)};
}

Status report_bad_label(const ClassLossCall& call) {
  int64_t position = 0;
  while (!is_kept(call, position) || is_class(call, call.labels[position])) ++position;
  return bad_index(call.op, call.labels[position], position, call.lines.length);
}

template <class T>
Status forward(const ClassLossCall& call) {
  const bool is_nll = call.scores == Scores::log_probabilities;
  const int parts = parts_for_lines(call.lines, is_nll ? 0 : 6);
  if (!has_workspace()) return Status::out_of_memory;
  static_assert(kMaxThreads * sizeof(Totals) <= kWorkspaceBytes);
  auto* totals = workspace<Totals>();
  for (int part = 0; part < parts; ++part) totals[part] = {};
  const auto add_group = [&]<class Group>(const Group& group, const Arrays<T>& arrays, int part) {
    GroupLoss<T, Group>(call, group, arrays).forward(totals[part]);
  };
  if (is_nll) {
    nll_forward<T>(call, parts, totals);
  } else if (const Status status = for_lines(call.lines, parts, arrays_of<T>(call, nullptr), add_group);
             status != Status::ok) {
    return status;
  }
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
  return with_float(call.dtype, [&]<class T>(T) {
    if (call.scores == Scores::log_probabilities) return nll_backward<T>(call), Status::ok;
    return for_lines(call.lines, parts_for_lines(call.lines, 6), arrays_of<T>(call, call.out),
                     [&]<class Group>(const Group& group, const Arrays<T>& arrays, int) {
                       GroupLoss<T, Group>(call, group, arrays).backward();
                     });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
