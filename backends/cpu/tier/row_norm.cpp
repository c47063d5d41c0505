// layer_norm, rms_norm and group_norm.

#include "../../formulas/norms.hpp"
#include "kernels.hpp"
#include "lines.hpp"
#include "map_rows.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// Calls `visit(run, first)` for each run of a row, with the place of its first element.
template <class T, class Visit>
REEL_INLINE void for_runs(const RowNormCall& call, int64_t row, Visit visit) {
  const int64_t count = call.length / call.run;
  for (int64_t i = row * count; i < (row + 1) * count; ++i) visit(Along<T>{call.run, i}, i * call.run);
}

/// As in an elementwise op, a result that is too large for the cache bypasses it, unless it has just been read.
template <class T>
REEL_INLINE bool streams_runs(const RowNormCall& call) {
  constexpr int64_t kSize = sizeof(T), kShortestBytes = 1024;
  return call.run * kSize >= kShortestBytes && call.rows * call.length * kSize >= kStreamedBytes && !call.accumulate &&
         call.out != call.grad;
}

/// Stores `value(cursor)` along a run.
template <class T, class Value>
REEL_INLINE void write_run(const RowNormCall& call, T* out, Value value) {
  using Cursor = typename Along<T>::Cursor;
  constexpr int64_t kWidth = Vec<T>::kWidth;
  const int64_t length = call.run;
  const bool streams = streams_runs<T>(call);
  int64_t i = streams ? -reinterpret_cast<uintptr_t>(out) % sizeof(Vec<T>) / sizeof(T) : 0;
  if (i > 0) value(Cursor{0, i}).store(out, i);
  for (; i + kWidth <= length; i += kWidth) {
    const Vec<T> whole = value(Cursor{i, kWidth});
    streams ? whole.stream(out + i) : whole.store(out + i);
  }
  if (i < length) value(Cursor{i, length - i}).store(out + i, length - i);
}

template <class T, class Group>
void normalise(const RowNormCall& call, const Group& group) {
  using V = Vec<T>;
  LineBuffer<T> buffer;
  const T* x = group.read(static_cast<const T*>(call.x), buffer);
  const T *weight = static_cast<const T*>(call.weight), *bias = static_cast<const T*>(call.bias);
  const V length = static_cast<double>(call.length);
  const auto mean = [&](auto term) REEL_LAMBDA {
    return group.sum([&](auto at) REEL_LAMBDA { return term(at.load(x)); }) / length;
  };
  const V first = std::is_same_v<Group, Along<T>> ? V(*x) : V::load(x);
  const auto standardize = formula::measure_moments<T>(first, call.centred, call.eps, mean).standardizer(call.eps);
  if (call.run > 0) {
    for_runs<T>(call, group.position, [&](const Along<T>& run, int64_t first) REEL_LAMBDA {
      const V factor = run.load_positions(weight), shift = run.load_positions(bias);
      const T* in = static_cast<const T*>(call.x) + first;
      write_run(call, static_cast<T*>(call.out) + first,
                [&](auto at) REEL_LAMBDA { return fma(standardize(at.load(in)), factor, shift); });
    });
    if (streams_runs<T>(call)) finish_streaming();
  } else {
    T* out = group.write(static_cast<T*>(call.out), buffer);
    group.each([&](auto at) REEL_LAMBDA {
      const V normal = standardize(at.load(x));
      at.store(out, fma(normal, weight ? at.per_class(weight) : V(1), bias ? at.per_class(bias) : V(0)));
    });
    group.commit(static_cast<T*>(call.out), buffer);
  }
  T* saved = static_cast<T*>(call.standardizers);
  standardize.write([&](int i, V field) REEL_LAMBDA { group.store_positions(saved + i * call.rows, field); });
}

/// One thread's sums for the gradients of the weight and the bias. Rows are added in T, and batches of rows in f64.
template <class T>
class AffineSums {
 public:
  static constexpr int kBatch = 256;

  /// Short rows lie across the lanes of their vectors, and each lane has sums of its own.
  static int64_t lanes_for(int64_t length) { return length > kShortLine ? 1 : Vec<T>::kWidth; }
  static int64_t bytes_for(int64_t length) { return ceil_div(2 * length * (lanes_for(length) + 1), 8) * 64 + 64; }

  AffineSums(void* room, int64_t length, int part)
      : length_(length),
        lanes_(lanes_for(length)),
        groups_(reinterpret_cast<int64_t*>(static_cast<char*>(room) + part * bytes_for(length))),
        totals_(reinterpret_cast<double*>(groups_ + 8)),
        sums_(reinterpret_cast<T*>(totals_ + 2 * length)) {}

  T* of_weight() const { return sums_; }
  T* of_bias() const { return sums_ + length_ * lanes_; }
  const double* totals() const { return totals_; }

  void clear() const { __builtin_memset(groups_, 0, bytes_for(length_)); }
  void count_group() const {
    if (++*groups_ % kBatch == 0) flush();
  }
  void flush() const {
    if (lanes_ == 1) {
#pragma omp simd
      for (int64_t i = 0; i < 2 * length_; ++i) totals_[i] += sums_[i];
    } else {
      for (int64_t i = 0; i < 2 * length_; ++i) totals_[i] += Vec<T>::load(sums_ + i * lanes_).total().first();
    }
    __builtin_memset(sums_, 0, 2 * length_ * lanes_ * sizeof(T));
  }

 private:
  int64_t length_, lanes_;
  int64_t* groups_;
  double* totals_;
  T* sums_;
};

template <class T, class Group>
void normalise_backward(const RowNormCall& call, const Group& group, T* weight_sums, T* bias_sums) {
  using V = Vec<T>;
  LineBuffer<T> x_buffer, grad_buffer, buffer;
  const T* x = group.read(static_cast<const T*>(call.x), x_buffer);
  const T* grad = group.read(static_cast<const T*>(call.grad), grad_buffer);
  const T *weight = static_cast<const T*>(call.weight), *saved = static_cast<const T*>(call.standardizers);
  const auto run = [&](auto standardize) REEL_LAMBDA {
    const auto normal = [&](auto at) REEL_LAMBDA { return standardize(at.load(x)); };
    const auto g = [&](auto at) REEL_LAMBDA { return weight ? at.load(grad) * at.per_class(weight) : at.load(grad); };
    const V length = static_cast<double>(call.length);
    // The same pass adds to the gradients of the weight and the bias.
    const auto product = [&](auto at) REEL_LAMBDA {
      const V upstream = at.load(grad), value = normal(at), term = standardize.times(g(at), value);
      if (weight_sums) {
        at.store(weight_sums, standardize.times(upstream, value) + at.load(weight_sums));
        at.store(bias_sums, upstream + at.load(bias_sums));
      }
      return term;
    };
    const V product_mean = group.sum(product) / length;
    if (!call.out) return;
    const V g_mean = call.centred ? group.sum(g) / length : V(0);
    const T* addend = call.accumulate ? group.read(static_cast<const T*>(call.out), buffer) : nullptr;
    T* out = group.write(static_cast<T*>(call.out), buffer);
    group.each([&](auto at) REEL_LAMBDA {
      const V result = standardize.input_grad(g(at), normal(at), g_mean, product_mean);
      at.store(out, addend ? result + at.load(addend) : result);
    });
    group.commit(static_cast<T*>(call.out), buffer);
  };
  const auto general =
      formula::Standardizer<V>::read([&](int i) REEL_LAMBDA { return group.load_positions(saved + i * call.rows); });
  formula::is_plain(general) ? run(formula::PlainStandardizer<V>{general}) : run(general);
}

/// A run's weight is one number, so the sums for its gradient also give the row's means.
template <class T, class Standardizer>
void runs_backward(const RowNormCall& call, int64_t row, const Standardizer standardize) {
  using V = Vec<T>;
  const T *x = static_cast<const T*>(call.x), *grad = static_cast<const T*>(call.grad),
          *weight = static_cast<const T*>(call.weight);
  T *const out = static_cast<T*>(call.out), *const sums = static_cast<T*>(call.affine_grad);
  double g_total = 0, product_total = 0;
  for_runs<T>(call, row, [&](const Along<T>& run, int64_t first) REEL_LAMBDA {
    const V products = run.sum(
        [&](auto at) REEL_LAMBDA { return standardize.times(at.load(grad + first), standardize(at.load(x + first))); });
    const V upstream = run.sum([&](auto at) REEL_LAMBDA { return at.load(grad + first); });
    if (sums)
      run.store_positions(sums, products), run.store_positions(sums + call.rows * call.length / call.run, upstream);
    g_total += double{weight[run.position]} * upstream.first();
    product_total += double{weight[run.position]} * products.first();
  });
  if (!out) return;
  const V g_mean = g_total / static_cast<double>(call.length),
          product_mean = product_total / static_cast<double>(call.length);
  for_runs<T>(call, row, [&](const Along<T>& run, int64_t first) REEL_LAMBDA {
    const V factor = run.load_positions(weight);
    const bool accumulates = call.accumulate;
    write_run(call, out + first, [&](auto at) REEL_LAMBDA {
      const V result =
          standardize.input_grad(at.load(grad + first) * factor, standardize(at.load(x + first)), g_mean, product_mean);
      return accumulates ? result + at.load(out + first) : result;
    });
  });
  if (streams_runs<T>(call)) finish_streaming();
}

template <class T>
Status normalise_backward(const RowNormCall& call) {
  const Lines lines{call.rows, call.length, 1};
  const int parts = parts_for_lines(lines, 5);
  if (call.run > 0) {
    parallel_for(call.rows, parts, [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t row = begin; row < end; ++row) {
        const auto general = formula::Standardizer<Vec<T>>::read(
            [&](int i) REEL_LAMBDA { return Vec<T>(static_cast<const T*>(call.standardizers)[i * call.rows + row]); });
        formula::is_plain(general) ? runs_backward<T>(call, row, formula::PlainStandardizer<Vec<T>>{general})
                                   : runs_backward<T>(call, row, general);
      }
    });
    return Status::ok;
  }
  const int64_t bytes = call.affine_grad ? parts * AffineSums<T>::bytes_for(call.length) : 0;
  void* room = scratch(bytes + 1);
  if (!room) return Status::out_of_memory;
  // Each thread clears and sums in its own cache, unless that is too little work to start it for.
  const auto for_sums = [&](auto visit) {
    parallel_for(call.affine_grad ? parts : 0, parts_for(bytes / 4, parts), [&](int64_t begin, int64_t end, int) {
      for (auto part = static_cast<int>(begin); part < end; ++part) visit(AffineSums<T>(room, call.length, part));
    });
  };
  for_sums([](const AffineSums<T>& sums) { sums.clear(); });
  for_groups<T>(lines, parts, [&](const auto& group, int part) {
    if (!call.affine_grad) return normalise_backward<T>(call, group, nullptr, nullptr);
    const AffineSums<T> sums(room, call.length, part);
    normalise_backward<T>(call, group, sums.of_weight(), sums.of_bias());
    sums.count_group();
  });
  for_sums([](const AffineSums<T>& sums) { sums.flush(); });
  T* out = static_cast<T*>(call.affine_grad);
  parallel_for(out ? 2 * call.length : 0, parts_for(bytes / 4, parts), [&](int64_t begin, int64_t end, int /*part*/) {
    for (int part = 0; part < parts && out; ++part) {
      const double* totals = AffineSums<T>(room, call.length, part).totals();
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) out[i] = (part == 0 ? T{} : out[i]) + static_cast<T>(totals[i]);
    }
  });
  return Status::ok;
}

}  // namespace

Status row_norm(const RowNormCall& call) {
  const Lines lines{call.rows, call.length, 1};
  with_float(call.dtype, [&]<class T>(T) {
    for_groups<T>(lines, parts_for_lines(lines, 3), [&](const auto& group, int) { normalise<T>(call, group); });
  });
  return Status::ok;
}

Status row_norm_backward(const RowNormCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return normalise_backward<T>(call); });
}

}  // namespace reel::detail::cpu::REEL_TIER
