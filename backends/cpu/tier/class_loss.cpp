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

REEL_INLINE bool is_class(int64_t label, int64_t classes) {
  return static_cast<uint64_t>(label) < static_cast<uint64_t>(classes);
}

/// The loss on one group of lines.
template <class T, class Group>
class GroupLoss {
  using V = Vec<T>;
  using PerLine = typename Group::PerLine;

 public:
  GroupLoss(const ClassLossCall& call, const Group& group, V* buffer, V* target_buffer)
      : call_(call),
        group_(group),
        x_(static_cast<const T*>(call.x)),
        weight_(static_cast<const T*>(call.weight)),
        out_(static_cast<T*>(call.out)),
        tops_(static_cast<T*>(call.cache) + 1),
        buffer_(buffer),
        target_buffer_(target_buffer),
        keep_(1 - call.smoothing),
        spread_(call.smoothing == 0 ? 0 : call.smoothing / static_cast<double>(call.lines.length)),
        kept_(call.mask ? group.one_by_one([&](int64_t line) { return call.mask[group.position + line]; })
                        : group.filled(1)) {
    if (call.labels) read_labels();
    group.update(
        factor_, [](V kept, V weight) REEL_LAMBDA { return scaled(kept, weight); }, kept_,
        call.labels && weight_ ? group.one_by_one([&](int64_t line) { return weight_[labels_[line]]; })
                               : group.filled(1));
  }

  void forward(Totals& totals) const {
    const PerLine loss = group_.per_line([](V kept, V value) REEL_LAMBDA { return select(kept == 0, 0, value); }, kept_,
                                         call_.labels ? label_loss() : dense_loss());
    totals.bad_label |= bad_label_;
    if (call_.reduction == Reduction::none) return group_.store_positions(out_, loss);
    totals.loss += total_of(loss);
    totals.divisor += total_of(factor_);
  }

  void backward() const {
    const T* grad = static_cast<const T*>(call_.grad);
    const PerLine g =
        group_.per_line([&](V kept, V upstream) REEL_LAMBDA { return scaled(kept, scaled(V(tops_[-1]), upstream)); },
                        kept_, call_.reduction == Reduction::none ? group_.load_positions(grad) : group_.filled(*grad));
    call_.labels ? label_grad(g) : dense_grad(g);
    group_.commit(out_, buffer_);
  }

 private:
  /// A dropped position points at class 0, so that the loops over lines need no branch.
  REEL_INLINE void read_labels() {
    const int64_t* given = call_.labels + group_.position;
    const int64_t count = group_.count, length = group_.length, ignored = call_.ignore_index;
    bool bad = false;
    for (int64_t line = 0; line < count; ++line) {
      const int64_t label = given[line];
      labels_[line] = label;
      if (is_class(label, length) && label != ignored) [[likely]]
        continue;
      bad |= label != ignored && kept_.values[line] != 0;
      labels_[line] = 0;
      kept_.values[line] = 0;
    }
    bad_label_ = bad;
  }

  REEL_INLINE double total_of(const PerLine& v) const {
    constexpr int kSums = smaller(4, Group::kMostLines);
    double sums[kSums] = {};
    int64_t line = 0;
    for (; line + kSums <= group_.count; line += kSums) {
      REEL_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] += v.values[line + i];
    }
    for (; line < group_.count; ++line) sums[0] += v.values[line];
    for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
    return sums[0];
  }

  template <class Cursor>
  REEL_INLINE V weight_at(Cursor at) const {
    return weight_ ? at.per_class(weight_) : V(1);
  }
  template <class Cursor, class View>
  REEL_INLINE V share_at(Cursor at, const View& target) const {
    return formula::class_share(at.load(target), weight_at(at), keep_, spread_);
  }
  template <class View>
  REEL_INLINE PerLine label_scores(const View& x) const {
    return group_.one_by_one([&](int64_t line) REEL_LAMBDA { return group_.entry(x, line, labels_[line]); });
  }
  REEL_INLINE T* rests() const { return tops_ + call_.lines.outer * call_.lines.inner; }

  /// Caches the lines' summary for the backward pass, and gives their tops and the logarithms of their sums.
  template <class View, class Meanwhile>
  REEL_INLINE Summary<PerLine> log_summary(const View& x, Meanwhile meanwhile) const {
    Summary<PerLine> lines = group_.summarise(x, [&](auto at, V) REEL_LAMBDA { meanwhile(at); });
    group_.store_positions(tops_, lines.top);
    group_.store_positions(rests(), lines.rest);
    group_.update(lines.rest, [](V rest) REEL_LAMBDA { return log1p(rest); }, lines.rest);
    return lines;
  }

  [[gnu::noinline]] PerLine label_loss() const {
    const Group group = group_;
    const auto x = group.read(x_, buffer_);
    const Summary<PerLine> logs = log_summary(x, [](auto) REEL_LAMBDA {});
    const auto label_term = [&](V factor, V score, V top, V log_sum)
                                REEL_LAMBDA { return formula::class_term(factor * keep_, score, top, log_sum); };
    PerLine loss = group.per_line(label_term, factor_, label_scores(x), logs.top, logs.rest);
    if (call_.smoothing == 0) return loss;
    const PerLine all = group.sum([&](auto at) REEL_LAMBDA {
      return formula::class_term(weight_at(at), at.load(x), at.of(logs.top), at.of(logs.rest));
    });
    group.update(loss, [&](V own, V others) REEL_LAMBDA { return own + spread_ * others; }, loss, all);
    return loss;
  }

  [[gnu::noinline]] PerLine dense_loss() const {
    const Group group = group_;
    const auto x = group.read(x_, buffer_), target = group.read(static_cast<const T*>(call_.dense), target_buffer_);
    if (call_.scores == Scores::probabilities) {
      return group.sum([&](auto at) REEL_LAMBDA {
        group.fetch_next(x, at), group.fetch_next(target, at);
        return 0 - scaled(share_at(at, target), log(at.load(x)));
      });
    }
    const Summary<PerLine> logs = log_summary(x, [&](auto at) REEL_LAMBDA { group.fetch_next(target, at); });
    return group.sum([&](auto at) REEL_LAMBDA {
      return formula::class_term(share_at(at, target), at.load(x), at.of(logs.top), at.of(logs.rest));
    });
  }

  /// Writes each line as if no class were the label, and then the label's entry.
  [[gnu::noinline]] void label_grad(const PerLine& g) const {
    using Logits = formula::Logits<V>;
    const Group group = group_;
    const auto x = group.read_once(x_, buffer_);
    const auto out = group.write(out_, buffer_);
    const PerLine tops = group.load_positions(tops_), rest = group.load_positions(rests());
    const PerLine scales = group.per_line([](V top, V r) REEL_LAMBDA { return Logits{top, r}.scale(); }, tops, rest);
    PerLine at_label = group.per_line([](V top, V r, V score) REEL_LAMBDA { return Logits{top, r}.miss(score); }, tops,
                                      rest, label_scores(x));
    const auto write = [&](auto gradient) REEL_LAMBDA {
      group.each([&](auto at) REEL_LAMBDA {
        group.fetch_next(x, at), group.fetch_next(out, at);
        at.store(out, gradient(at, exp(formula::shifted(at.load(x), at.of(tops)))));
      });
    };
    if (call_.smoothing == 0) {
      const auto times = [](V factor, V value) REEL_LAMBDA { return scaled(factor, value); };
      const PerLine weighted = group.per_line(times, factor_, g), per_power = group.per_line(times, weighted, scales);
      write([&](auto at, V power) REEL_LAMBDA { return scaled(at.of(per_power), power); });
      group.update(at_label, times, weighted, at_label);
    } else {
      const V weights = Along<T>{group.length, 0}.sum([&](auto at) REEL_LAMBDA { return weight_at(at); });
      const auto label = [&](V factor)
                             REEL_LAMBDA { return formula::SmoothedLabel<V>{factor, weights, keep_, spread_}; };
      write([&](auto at, V power) REEL_LAMBDA {
        return label(at.of(factor_)).other_grad(at.of(g), power * at.of(scales), weight_at(at));
      });
      group.update(
          at_label, [&](V factor, V upstream, V miss) REEL_LAMBDA { return label(factor).label_grad(upstream, miss); },
          factor_, g, at_label);
    }
    for (int64_t line = 0; line < group.count; ++line) group.entry(out, line, labels_[line]) = at_label.values[line];
  }

  [[gnu::noinline]] void dense_grad(const PerLine& g) const {
    const Group group = group_;
    const auto x = group.read_once(x_, buffer_),
               target = group.read(static_cast<const T*>(call_.dense), target_buffer_);
    const auto out = group.write(out_, buffer_);
    const auto fetch_next = [&](auto at) REEL_LAMBDA {
      group.fetch_next(x, at), group.fetch_next(target, at), group.fetch_next(out, at);
    };
    if (call_.scores == Scores::probabilities) {
      return group.each([&](auto at) REEL_LAMBDA {
        fetch_next(at);
        at.store(out, formula::probability_grad(at.of(g), at.load(x), share_at(at, target)));
      });
    }
    const PerLine tops = group.load_positions(tops_);
    const PerLine scales =
        group.per_line([](V rest) REEL_LAMBDA { return 1 / (1 + rest); }, group.load_positions(rests()));
    const PerLine totals = group.sum([&](auto at) REEL_LAMBDA { return share_at(at, target); });
    group.each([&](auto at) REEL_LAMBDA {
      fetch_next(at);
      const V probability = exp(formula::shifted(at.load(x), at.of(tops))) * at.of(scales);
      at.store(out, formula::logit_grad(at.of(g), probability, share_at(at, target), at.of(totals)));
    });
  }

  const ClassLossCall& call_;
  const Group& group_;
  const T* x_;
  const T* weight_;
  T* out_;
  T* tops_;
  V *buffer_, *target_buffer_;  ///< The gradient overwrites x in the first, element by element.
  V keep_, spread_;
  PerLine kept_;    ///< 1 or 0.
  PerLine factor_;  ///< What the position adds to a mean's divisor.
  int64_t labels_[Group::kMostLines];
  bool bad_label_ = false;
};

/// Calls `visit(position, place of its label's entry, weight)` for the kept positions in [begin, end). `kFetches` loads
/// those entries of x ahead, since on an inner axis they jump between more streams than the processor follows.
template <class T, bool kFetches = false, class Visit>
REEL_INLINE bool for_labels(const ClassLossCall& given, int64_t begin, int64_t end, Visit visit) {
  const ClassLossCall call = given;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  const T* weight = static_cast<const T*>(call.weight);
  int64_t i = begin % inner, start = (begin - i) * length;
  for (int64_t position = begin; position < end; ++position) {
    if (constexpr int64_t kAhead = 96; kFetches && i + kAhead < inner) {
      const int64_t label = call.labels[position + kAhead];
      if (is_class(label, length)) prefetch(static_cast<const T*>(call.x), start + label * inner + i + kAhead);
    }
    if (is_kept(call, position)) {
      const int64_t label = call.labels[position];
      if (!is_class(label, length)) return false;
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
    const bool good = for_labels<T, true>(call, begin, end, [&](int64_t position, int64_t place, Scalar<T> weight) {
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

Status report_bad_label(const ClassLossCall& call) {
  int64_t position = 0;
  while (!is_kept(call, position) || is_class(call.labels[position], call.lines.length)) ++position;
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
  const auto add_group = [&]<class Group>(const Group& group, Vec<T>* a, Vec<T>* b, int part) {
    GroupLoss<T, Group>(call, group, a, b).forward(totals[part]);
  };
  if (is_nll) {
    nll_forward<T>(call, parts, totals);
  } else if (const Status status = for_panels<T>(call.lines, parts, add_group); status != Status::ok) {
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
    return for_panels<T>(call.lines, parts_for_lines(call.lines, 6),
                         [&]<class Group>(const Group& group, Vec<T>* a, Vec<T>* b, int) {
                           GroupLoss<T, Group>(call, group, a, b).backward();
                         });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
