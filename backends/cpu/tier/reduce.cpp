// Reductions. Floats are combined pairwise along any axis.

#include "../../formulas/reductions.hpp"
#include "../../scalar.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// How many neighbouring lines are reduced together when they lie across memory.
constexpr int64_t kColumns = 512;

/// Rows up to this long would leave most of a vector idle, or spend their time in combining its lanes.
constexpr int64_t kShortRow = 24;

/// Transposed rows come first in the workspace, and then the partial results of columns, for each level of the pairing.
constexpr int64_t kTransposedRows = 128, kTransposedBytes = kShortRow * kTransposedRows * sizeof(double);
static_assert(kTransposedBytes + 64 * kColumns * sizeof(double) <= kWorkspaceBytes);

/// Turns blocks of short rows into columns, for `for_lines`.
template <class T, class Columns>
REEL_INLINE void transpose_rows(const T* x, int64_t length, int64_t begin, int64_t end, Columns columns) {
  T* block = workspace<T>();
  for (int64_t position = begin; position < end; position += kTransposedRows) {
    const int64_t count = smaller(kTransposedRows, end - position);
    transpose(x + position * length, length, count, length, block, kTransposedRows);
    columns(block, kTransposedRows, position, count);
  }
}

/// Calls `row(x, position)` for each line whose elements are adjacent, or `columns(x, stride, position, count)` for
/// blocks of neighbouring lines.
template <class T, class Row, class Columns>
REEL_INLINE void for_lines(const ReduceCall& call, Row row, Columns columns) {
  const int64_t outer = call.lines.outer, length = call.lines.length, inner = call.lines.inner;
  const T* x = static_cast<const T*>(call.x);
  // A thread needs several cache lines of each row, or the processor fetches its neighbour's too.
  constexpr int64_t kNarrowestShare = sizeof(T) == 1 ? 256 : 64;
  const int parts = parts_for(outer * (length + 16) * inner, outer * ceil_div(inner, kNarrowestShare));
  if (inner == 1) {
    return parallel_for(outer, parts, [&](int64_t begin, int64_t end, int /*part*/) {
      if constexpr (std::is_floating_point_v<T>) {
        if (length <= kShortRow && end - begin >= 8) return transpose_rows(x, length, begin, end, columns);
      }
      for (int64_t o = begin; o < end; ++o) row(x + o * length, o);
    });
  }
  parallel_for(outer * inner, parts, [&](int64_t begin, int64_t end, int /*part*/) {
    for (int64_t position = begin, o = begin / inner; position < end;) {
      const int64_t left = position - o * inner, count = smaller(smaller(kColumns, inner - left), end - position);
      columns(x + o * length * inner + left, inner, position, count);
      position += count;
      if (left + count == inner) ++o;
    }
  });
}

/// Shares a lone line out among the threads.
template <class A, class T, class Row, class Combine>
REEL_INLINE A only_line(const T* x, int64_t length, Row row, Combine combine) {
  const int parts = parts_for(length);
  A partial[kMaxThreads];
  parallel_for(length, parts,
               [&](int64_t begin, int64_t end, int part) { partial[part] = row(x + begin, end - begin); });
  for (int part = 1; part < parts; ++part) partial[0] = combine(partial[0], partial[part]);
  return partial[0];
}

template <class Fold, class T>
struct FloatReduction {
  using A = typename Fold::template Accumulator<T>;
  using V = Vec<A>;
  static constexpr int kWidth = V::kWidth;
  static constexpr A kIdentity = Fold::template identity<A>;

  static REEL_INLINE V term(const T* x, int64_t count = kWidth) {
    V v = kIdentity;
    if constexpr (std::is_same_v<A, T>) {
      v = count == kWidth ? V::load(x) : select(V::first_lanes(count), V::load(x, count), v);
    } else {
      const auto narrow = Vec<T>::load(x, count).lanes;
      REEL_UNROLL
      for (int i = 0; i < kWidth; ++i) v.lanes[i] = narrow[i];
      if (count < kWidth) v = select(V::first_lanes(count), v, kIdentity);
    }
    return Fold::term(v);
  }

  static REEL_INLINE V short_row(const T* x, int64_t length) {
    V a = kIdentity, b = a, c = a, d = a;
    int64_t i = 0;
    for (; i + 4 * kWidth <= length; i += 4 * kWidth) {
      a = Fold::combine(a, term(x + i));
      b = Fold::combine(b, term(x + i + kWidth));
      c = Fold::combine(c, term(x + i + 2 * kWidth));
      d = Fold::combine(d, term(x + i + 3 * kWidth));
    }
    if (i > 0) a = Fold::combine(Fold::combine(a, b), Fold::combine(c, d));
    for (; i < length; i += kWidth) a = Fold::combine(a, term(x + i, smaller(kWidth, length - i)));
    return a;
  }

  static V long_row(const T* x, int64_t length) {
    if (length <= 128 * kWidth) return short_row(x, length);
    const int64_t half = length / (8 * kWidth) * (4 * kWidth);
    const V first = long_row(x, half);
    return Fold::combine(first, long_row(x + half, length - half));
  }

  static REEL_INLINE A row(const T* x, int64_t length) {
    const V lanes = length <= 128 * kWidth ? short_row(x, length) : long_row(x, length);
    return lanes.fold([](V a, V b) REEL_LAMBDA { return Fold::combine(a, b); }).first();
  }

  /// `out` is in the workspace, and what follows it there is overwritten.
  static void columns(const T* x, int64_t rows, int64_t stride, int64_t count, V* out) {
    if (rows <= 16) {
      return for_vectors<A>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA {
        V even = term(x + i, lanes), odd = kIdentity;
        int64_t r = 1;
        for (; r + 1 < rows; r += 2) {
          odd = Fold::combine(odd, term(x + r * stride + i, lanes));
          even = Fold::combine(even, term(x + (r + 1) * stride + i, lanes));
        }
        if (r < rows) odd = Fold::combine(odd, term(x + r * stride + i, lanes));
        out[i / kWidth] = Fold::combine(even, odd);
      });
    }
    const int64_t half = ceil_div(rows, 32) * 16;
    V* second = out + kColumns / kWidth;
    columns(x, half, stride, count, out);
    columns(x + half * stride, rows - half, stride, count, second);
    for (int64_t i = 0; i < ceil_div(count, kWidth); ++i) out[i] = Fold::combine(out[i], second[i]);
  }

  /// The same for all the columns of a narrow matrix. Several rows make one, so that they fill the vectors.
  static void narrow_columns(const T* x, int64_t rows, int64_t count, V* out) {
    const int64_t together = 4 * kWidth / count, whole = rows / together, left = rows % together * count;
    A totals[4 * kWidth];
    columns(x, whole, together * count, together * count, out);
    for_vectors<A>(together * count, [&](int64_t i, int64_t /*lanes*/) REEL_LAMBDA {
      const V last = i < left ? term(x + whole * together * count + i, smaller(kWidth, left - i)) : V(kIdentity);
      Fold::combine(out[i / kWidth], last).store(totals + i);
    });
    out[0] = V::load(totals, count);
    for (int64_t r = 1; r < together; ++r) out[0] = Fold::combine(out[0], V::load(totals + r * count, count));
  }

  /// Sets `doubtful`, if given, when a result may not be finite or is below `least`.
  static void run(const ReduceCall& call, double least = 0, bool* doubtful = nullptr) {
    const int64_t length = call.lines.length, inner = call.lines.inner;
    T* out = static_cast<T*>(call.out);
    // Copies, which the compiler need not load again after each store.
    const auto finish = [divisor = call.divisor, divides = call.divisor != 1,
                         is_root = call.op == ReduceOp::norm](V total) REEL_LAMBDA {
      if (divides) total = total / divisor;
      return is_root ? sqrt(total) : total;
    };
    // `marks` is 0 in each lane, unless one of that lane's results is doubtful.
    const auto mark = [least](V result, V marks) REEL_LAMBDA {
      marks = marks + result * 0;
      return std::is_same_v<Fold, formula::SumFold> ? marks : select(abs(result) < least, V(NAN), marks);
    };
    const auto report = [doubtful](V marks) REEL_LAMBDA {
      if (doubtful && any(isnan(marks))) __atomic_store_n(doubtful, true, __ATOMIC_RELAXED);
    };
    const auto finish_one = [=](A total) REEL_LAMBDA {
      const V result = finish(total);
      report(mark(result, 0));
      return static_cast<T>(result.first());
    };
    if (call.lines.outer * inner == 1) {
      const A total = only_line<A>(
          static_cast<const T*>(call.x), length, [](const T* x, int64_t count) { return row(x, count); },
          [](A a, A b) { return Fold::combine(V(a), V(b)).first(); });
      *out = finish_one(total);
      return;
    }
    for_lines<T>(
        call, [&](const T* x, int64_t position) { out[position] = finish_one(row(x, length)); },
        [&](const T* x, int64_t stride, int64_t position, int64_t count) {
          V* totals = workspace<V>() + kTransposedBytes / sizeof(V);
          const bool narrow = count == stride && count <= kWidth / 2 && length >= ceil_div(8 * kWidth, count);
          narrow ? narrow_columns(x, length, count, totals) : columns(x, length, stride, count, totals);
          V marks = 0;
          for_vectors<A>(count, [&marks, finish, mark, totals, out, position](int64_t i, int64_t lanes) REEL_LAMBDA {
            const V result = finish(totals[i / kWidth]);
            marks = mark(result, marks);
            if constexpr (std::is_same_v<A, T>) {
              result.store(out + position + i, lanes);
            } else {
              for (int lane = 0; lane < lanes; ++lane) out[position + i + lane] = static_cast<T>(result.lanes[lane]);
            }
          });
          report(marks);
        });
  }
};

/// Narrow rows that follow each other are taken several at a time, so that they fill the vectors.
REEL_INLINE int64_t rows_together(int64_t length, int64_t stride, int64_t count) {
  return count == stride && count < 32 && length >= 16 ? smaller(length / 4, 128 / count) : 1;
}

template <class Fold, class T>
struct IntegerReduction {
  using A = typename Fold::template Accumulator<T>;
  static REEL_INLINE A combine(A a, A b) { return Fold::combine(Scalar<A>(a), Scalar<A>(b)).value; }

  static REEL_INLINE A row(const T* x, int64_t length) {
    A total = Fold::template identity<A>;
    for (int64_t i = 0; i < length; ++i) total = combine(total, x[i]);
    return total;
  }

  static void run(const ReduceCall& call) {
    const int64_t length = call.lines.length, inner = call.lines.inner;
    A* out = static_cast<A*>(call.out);
    if (call.lines.outer * inner == 1) {
      *out = only_line<A>(
          static_cast<const T*>(call.x), length, [](const T* x, int64_t count) { return row(x, count); },
          [](A a, A b) { return combine(a, b); });
      return;
    }
    for_lines<T>(
        call, [&](const T* x, int64_t position) { out[position] = row(x, length); },
        [&](const T* x, int64_t stride, int64_t position, int64_t count) {
          const int64_t together = rows_together(length, stride, count), width = together * count;
          A totals[kColumns];
          for (int64_t i = 0; i < width; ++i) totals[i] = x[i];
          int64_t r = together;
          // Several rows at once, so that their loads from memory overlap.
          for (const int64_t step = together * stride; r + 4 * together <= length; r += 4 * together) {
            const T* next = x + r * stride;
#pragma omp simd
            for (int64_t i = 0; i < width; ++i) {
              totals[i] = combine(combine(totals[i], combine(next[i], next[step + i])),
                                  combine(next[2 * step + i], next[3 * step + i]));
            }
          }
          for (; r < length; r += together) {
            const T* next = x + r * stride;
            const int64_t used = smaller(together, length - r) * count;
#pragma omp simd
            for (int64_t i = 0; i < used; ++i) totals[i] = combine(totals[i], next[i]);
          }
          for (int64_t i = width - 1; i >= count; --i) totals[i - count] = combine(totals[i - count], totals[i]);
          for (int64_t i = 0; i < count; ++i) out[position + i] = totals[i];
        });
  }
};

template <class Fold, class T>
using Reducer = std::conditional_t<std::is_floating_point_v<T>, FloatReduction<Fold, T>, IntegerReduction<Fold, T>>;

/// Finding the best value, and then its first place, keeps both passes vectorised.
template <class Fold, class T>
int64_t best_of_row(const T* x, int64_t length) {
  if (length < 12) {
    int64_t place = 0;
    T best = x[0];
    for (int64_t i = 1; i < length; ++i) {
      const bool better = Fold::beats(x[i], best);
      best = better ? x[i] : best;
      place = better ? i : place;
    }
    return place;
  }
  const T best = Reducer<Fold, T>::row(x, length);
  if constexpr (std::is_floating_point_v<T>) {
    using V = Vec<T>;
    for (int64_t i = 0;; i += V::kWidth) {
      const V v = V::load(x + i, smaller(V::kWidth, length - i));
      const Mask<T> found = (v == best) | isnan(v);
      if (any(found)) return i - static_cast<int>(select(found, -V::iota(), -V::kWidth).largest().first());
    }
  } else {
    int64_t i = 0;
    while (x[i] != best) ++i;
    return i;
  }
}

template <class Fold, class T>
void find_best(const ReduceCall& call) {
  const int64_t length = call.lines.length;
  auto* out = static_cast<int64_t*>(call.out);
  for_lines<T>(
      call, [&](const T* x, int64_t position) { out[position] = best_of_row<Fold>(x, length); },
      [&](const T* x, int64_t stride, int64_t position, int64_t count) {
        const int64_t together = rows_together(length, stride, count), width = together * count;
        T best[kColumns];
        int64_t place[kColumns];
        for (int64_t i = 0; i < width; ++i) best[i] = x[i], place[i] = 0;
        for (int64_t r = together; r < length; r += together) {
          const int64_t used = smaller(together, length - r) * count;
#pragma omp simd
          for (int64_t i = 0; i < used; ++i) {
            const T value = x[r * stride + i];
            const bool better = Fold::beats(value, best[i]);
            best[i] = better ? value : best[i];
            place[i] = better ? r : place[i];
          }
        }
        for (int64_t r = 1; r < together; ++r) {
          for (int64_t i = 0, other = r * count; i < count; ++i, ++other) {
            const int64_t at = place[other] + r;
            const bool wins = at < place[i] ? !Fold::beats(best[i], best[other]) : Fold::beats(best[other], best[i]);
            if (wins) best[i] = best[other], place[i] = at;
          }
        }
        for (int64_t i = 0; i < count; ++i) out[position + i] = place[i];
      });
}

template <class Safe, class T>
Safe safe_total(const T* x, int64_t length, int64_t stride) {
  if (length > 32) {
    return safe_total<Safe>(x, length / 2, stride) +
           safe_total<Safe>(x + length / 2 * stride, length - length / 2, stride);
  }
  Safe total = Safe::none();
  for (int64_t i = 0; i < length; ++i) total = total + Safe::of(x[i * stride]);
  return total;
}

/// Runs `Fold`, and then goes over each line again whose result is not finite, or below `least`.
template <class Fold, class Safe, class T>
void reduce_safely(const ReduceCall& call, double least) {
  using V = Vec<T>;
  bool has_doubts = false;
  FloatReduction<Fold, T>::run(call, least, &has_doubts);
  if (!has_doubts) return;
  const int64_t length = call.lines.length, inner = call.lines.inner, positions = call.lines.outer * inner;
  T* out = static_cast<T*>(call.out);
  const auto is_doubtful = [&](V result) REEL_LAMBDA { return any(isnan(result * 0) | (abs(result) < least)); };
  parallel_for(positions, parts_for(positions / 2), [&](int64_t begin, int64_t end, int /*part*/) {
    for_vectors<T>(end - begin, [&](int64_t offset, int64_t lanes) REEL_LAMBDA {
      if (!is_doubtful(select(V::first_lanes(lanes), V::load(out + begin + offset, lanes), 1))) return;
      for (int64_t i = begin + offset; i < begin + offset + lanes; ++i) {
        const T* line = static_cast<const T*>(call.x) + i / inner * length * inner + i % inner;
        if (is_doubtful(out[i])) out[i] = static_cast<T>(safe_total<Safe>(line, length, inner).result(call));
      }
    });
  });
}

template <class T>
void reduce_as(const ReduceCall& call) {
  if constexpr (std::is_floating_point_v<T>) {
    if (call.op == ReduceOp::sum) return reduce_safely<formula::SumFold, formula::SafeSum<T>, T>(call, 0);
    if (call.op == ReduceOp::prod)
      return reduce_safely<formula::ProdFold, formula::SafeProduct, T>(call, Vec<T>::kSmallestNormal);
    if (call.op == ReduceOp::norm || call.op == ReduceOp::squares) {
      if constexpr (sizeof(T) == 4) return FloatReduction<formula::SquaresFold, T>::run(call);
      return reduce_safely<formula::SquaresFold, formula::SafeSquares<T>, T>(call, 0x1p-450);
    }
  }
  switch (call.op) {
    case ReduceOp::sum: return Reducer<formula::SumFold, T>::run(call);
    case ReduceOp::prod: return Reducer<formula::ProdFold, T>::run(call);
    case ReduceOp::max: return Reducer<formula::MaxFold, T>::run(call);
    case ReduceOp::min: return Reducer<formula::MinFold, T>::run(call);
    case ReduceOp::argmax: return find_best<formula::MaxFold, T>(call);
    case ReduceOp::argmin: return find_best<formula::MinFold, T>(call);
    case ReduceOp::norm:
    case ReduceOp::squares: return;  // Only floats have them.
  }
}

}  // namespace

Status reduce(const ReduceCall& call) {
  if (!has_workspace()) return Status::out_of_memory;
  with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) reduce_as<T>(call);
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
