// gather and scatter.

#include <concepts>

#include "../../formulas/reductions.hpp"
#include "arena.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

using formula::kHugeTerm;

REEL_INLINE bool is_outside(int64_t index, int64_t length) {
  return static_cast<uint64_t>(index) >= static_cast<uint64_t>(length);
}

Status check_indices(const IndexCall& call) {
  const auto [outer, length, inner] = call.lines;
  const int64_t count = call.per_element ? outer * call.count * inner : call.count;
  const auto is_bad = [&, limit = length](int64_t i) REEL_LAMBDA { return is_outside(call.index[i], limit); };
  bool any_bad = false;
  parallel_for(count, parts_for(count), [&](int64_t begin, int64_t end, int /*part*/) {
    int64_t bad = 0;
#pragma omp simd reduction(+ : bad)
    for (int64_t i = begin; i < end; ++i) bad += is_bad(i) ? 1 : 0;
    if (bad > 0) __atomic_store_n(&any_bad, true, __ATOMIC_RELAXED);
  });
  if (!any_bad) return Status::ok;
  int64_t first = 0;
  while (!is_bad(first)) ++first;
  return bad_index(call.op, call.index[first], first, length);
}

/// With one index per element, a pass of its own over them would cost a good part of the whole. So the loops below
/// check each as they use it. But a write to a user's tensor must not stop half way.
Status check_indices_first(const IndexCall& call) {
  return call.per_element && !call.overwrites ? Status::ok : check_indices(call);
}

/// Calls `visit(table element, picked element)` along two rows, while it loads a row of the table that comes later.
template <class T, class Visit>
REEL_INLINE void visit_rows(T* __restrict table, T* __restrict picked, const T* later, int64_t count, Visit visit) {
  constexpr int64_t kLine = 64 / sizeof(T);
  int64_t start = 0;
  for (; start + kLine <= count; start += kLine) {
    prefetch(later, start);
#pragma omp simd
    for (int64_t i = 0; i < kLine; ++i) visit(table[start + i], picked[start + i]);
  }
  prefetch(later, count - 1);
#pragma omp simd
  for (int64_t i = start; i < count; ++i) visit(table[i], picked[i]);
}

/// The visitor of a gather.
struct Pick {
  template <class T>
  REEL_INLINE void operator()(const T& entry, T& picked) const {
    picked = entry;
  }
};

/// The compiler's own loop would take the end of each row one by one, and that is all of a short row.
template <std::floating_point T>
REEL_INLINE void visit_rows(T* table, T* picked, const T* later, int64_t count, Pick /*pick*/) {
  prefetch(later, count - 1);
  for_vectors<T>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA {
    prefetch(later, i);
    Vec<T>::load(table + i, lanes).store(picked + i, lanes);
  });
}

/// The visitor of a scatter of floats. It leaves huge terms to `add_huge_terms`, and notes that it has met one.
template <class T>
struct AddOrdinary {
  bool* met_huge;
  int64_t to_next_row;  ///< Of the terms. The processor cannot foresee that step if threads share each row.

  REEL_INLINE void operator()(T& entry, T term) const {
    if (__builtin_fabs(term) >= kHugeTerm<T>) [[unlikely]] {
      *met_huge = true;
    } else {
      entry += term;
    }
  }
};

template <class T>
REEL_INLINE void visit_rows(T* table, T* picked, const T* later, int64_t count, AddOrdinary<T> add) {
  using V = Vec<T>;
  prefetch(later, count - 1);
  for_vectors<T>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA {
    prefetch(later, i), prefetch(picked, add.to_next_row + i);
    V terms = V::load(picked + i, lanes);
    if (const Mask<T> huge = abs(terms) >= kHugeTerm<T>; any(huge)) [[unlikely]]
      *add.met_huge = true, terms = select(huge, 0, terms);
    (V::load(table + i, lanes) + terms).store(table + i, lanes);
  });
}

/// Calls `visit(table element, picked element)` for each row o * count + j in [begin, end), and column in [left,
/// right). False if it has stopped at a bad index.
template <class T, class Visit>
bool visit_pairs(const IndexCall& call, int64_t begin, int64_t end, int64_t left, int64_t right, Visit visit) {
  const int64_t count = call.count, length = call.lines.length, inner = call.lines.inner;
  const int64_t ahead = smaller(ceil_div(4096 / sizeof(T), right - left), 16);
  for (int64_t row = begin, o = begin / count; row < end; ++o) {
    const int64_t first = o * count, last = smaller(end, first + count);
    T* table = static_cast<T*>(call.table) + o * length * inner;
    T* picked = static_cast<T*>(call.picked);
    const int64_t* index = call.index;
    if (inner == 1 && !call.per_element) {
#pragma GCC unroll 4
      for (; row < last; ++row) visit(table[index[row - first]], picked[row]);
    } else if (inner == 1) {
#pragma GCC unroll 4
      for (; row < last; ++row) {
        if (is_outside(index[row], length)) return false;
        visit(table[index[row]], picked[row]);
      }
    } else if (call.per_element) {
      for (; row < last; ++row) {
        for (int64_t i = left, at = row * inner + left; i < right; ++i, ++at) {
          if (is_outside(index[at], length)) return false;
          visit(table[index[at] * inner + i], picked[at]);
        }
      }
    } else {
      const auto table_row = [&](int64_t j) REEL_LAMBDA { return table + index[j - first] * inner + left; };
      for (; row < last; ++row) {
        visit_rows(table_row(row), picked + row * inner + left, table_row(smaller(row + ahead, last - 1)), right - left,
                   visit);
      }
    }
  }
  return true;
}

/// Adds what AddOrdinary has left out, in sums that may leave the dtype's range on the way.
template <class T>
Status add_huge_terms(const IndexCall& call) {
  using Sum = formula::SafeSum<double>;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  auto* sums = static_cast<Sum*>(scratch(length * int64_t{sizeof(Sum)}));
  if (!sums) return Status::out_of_memory;
  for (int64_t position = 0; position < call.lines.outer * inner; ++position) {
    const int64_t o = position / inner, i = position % inner;
    T* table = static_cast<T*>(call.table) + o * length * inner + i;
    const auto for_terms = [&](auto visit) {
      for (int64_t j = 0, at = o * call.count * inner + i; j < call.count; ++j, at += inner) {
        const int64_t k = call.index[call.per_element ? at : j];
        const T term = static_cast<const T*>(call.picked)[at];
        if (__builtin_fabs(term) >= kHugeTerm<T>) visit(sums[k], table[k * inner], term);
      }
    };
    for_terms([](Sum& sum, T entry, T) { sum = Sum::of(entry); });
    for_terms([](Sum& sum, T, T term) { sum = sum + Sum::of(term); });
    for_terms([](Sum& sum, T& entry, T) { entry = static_cast<T>(sum.result({})); });
  }
  return Status::ok;
}

int64_t work_of(const IndexCall& call) {
  return call.lines.outer * call.count * call.lines.inner * (call.per_element || call.lines.inner < 8 ? 8 : 1);
}

/// scatter of f32 with sums in f64, for one index per element. The columns [left, right) of table `o`.
Status add_elements_widely(const IndexCall& call, int64_t o, int64_t left, int64_t right) {
  const int64_t length = call.lines.length, inner = call.lines.inner, count = call.count, width = right - left;
  auto* sums = static_cast<double*>(scratch((length * width + 1) * int64_t{sizeof(double)}));
  if (!sums) return Status::out_of_memory;
  float* table = static_cast<float*>(call.table) + o * length * inner + left;
  const float* picked = static_cast<const float*>(call.picked) + o * count * inner + left;
  const int64_t* index = call.index + (call.per_element ? o * count * inner + left : 0);
  bool is_bad = false;
  const auto for_terms = [&](auto visit) REEL_LAMBDA {
    const auto visit_good = [&](int64_t at, int64_t i) REEL_LAMBDA {
      if (is_outside(index[at], length)) [[unlikely]] {
        is_bad = true;
      } else {
        visit(index[at], i, picked[at]);
      }
    };
    for (int64_t j = 0; j < count && width == 1; ++j) visit_good(j * inner, 0);
    for (int64_t j = 0; j < count && width > 1; ++j) {
      for (int64_t i = 0; i < width; ++i) visit_good(j * inner + i, i);
    }
  };
  const auto for_entries = [&](auto visit) REEL_LAMBDA {
    if (length > 4 * count)
      return for_terms([&](int64_t k, int64_t i, float) REEL_LAMBDA { visit(k * width + i, k * inner + i); });
    if (inner == 1) {
#pragma omp simd
      for (int64_t k = 0; k < length; ++k) visit(k, k);
      return;
    }
    for (int64_t k = 0; k < length; ++k) {
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) visit(k * width + i, k * inner + i);
    }
  };
  for_entries([&](int64_t sum, int64_t entry) REEL_LAMBDA { sums[sum] = table[entry]; });
  for_terms([&](int64_t k, int64_t i, float term) REEL_LAMBDA { sums[k * width + i] += term; });
  for_entries([&](int64_t sum, int64_t entry) REEL_LAMBDA { table[entry] = static_cast<float>(sums[sum]); });
  return is_bad ? Status::bad_index : Status::ok;
}

Status add_elements_widely(const IndexCall& call) {
  constexpr int64_t kColumns = 16;
  const int64_t strips = ceil_div(call.lines.inner, kColumns), pieces = call.lines.outer * strips;
  const int parts = parts_for(work_of(call), pieces);
  bool starved = false, met_bad = false;
  parallel_for(pieces, parts, [&](int64_t begin, int64_t end, int /*part*/) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t left = piece % strips * kColumns;
      const Status status = add_elements_widely(call, piece / strips, left, smaller(left + kColumns, call.lines.inner));
      if (status != Status::ok)
        return __atomic_store_n(status == Status::bad_index ? &met_bad : &starved, true, __ATOMIC_RELAXED);
    }
  });
  if (met_bad) return check_indices(call);
  return starved ? Status::out_of_memory : Status::ok;
}

/// Whether no row of the table gets so many terms that an f32 sum would lose digits. Needs one index per row.
bool has_short_sums(const IndexCall& call) {
  static_assert(kLongestNarrowSum < UINT8_MAX);
  const int64_t *const index = call.index, count = call.count, length = call.lines.length;
  auto* counts = static_cast<uint8_t*>(scratch(length));
  if (counts && length <= 64 * count) __builtin_memset(counts, 0, length);
  for (int64_t j = 0; counts && length > 64 * count && j < count; ++j) counts[index[j]] = 0;
  for (int64_t j = 0; counts && j < count; ++j) {
    if (++counts[index[j]] > kLongestNarrowSum) return false;
  }
  return counts != nullptr;
}

/// Sums in f64 for one index per row. Only the rows that are named get sums, a strip of columns at a time.
Status add_rows_widely(const IndexCall& call) {
  constexpr int64_t kColumns = 64, kNone = -1;
  const int64_t length = call.lines.length, inner = call.lines.inner, count = call.count;
  const int64_t strips = ceil_div(inner, kColumns), pieces = call.lines.outer * strips, most = smaller(length, count);
  const int parts = parts_for(work_of(call), pieces);
  int64_t *slot_of = nullptr, *row_of = nullptr, slots = 0;
  double* all_sums = nullptr;
  const bool has_memory = cut_scratch([&](Arena& arena) {
    slot_of = arena.take<int64_t>(length);
    row_of = arena.take<int64_t>(most);
    all_sums = arena.take<double>(parts * most * smaller(kColumns, inner));
  });
  if (!has_memory) return Status::out_of_memory;
  for (int64_t j = 0; j < count; ++j) slot_of[call.index[j]] = kNone;
  for (int64_t j = 0; j < count; ++j) {
    if (slot_of[call.index[j]] == kNone) row_of[slots] = call.index[j], slot_of[call.index[j]] = slots++;
  }
  parallel_for(pieces, parts, [&](int64_t begin, int64_t end, int part) {
    double* sums = all_sums + part * most * smaller(kColumns, inner);
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t o = piece / strips, left = piece % strips * kColumns, width = smaller(kColumns, inner - left);
      float* table = static_cast<float*>(call.table) + o * length * inner + left;
      const float* picked = static_cast<const float*>(call.picked) + o * count * inner + left;
      for (int64_t i = 0; i < slots * width; ++i) sums[i] = 0;
      for (int64_t j = 0; j < count; ++j) {
        double* sum = sums + slot_of[call.index[j]] * width;
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) sum[i] += picked[j * inner + i];
      }
      for (int64_t slot = 0; slot < slots; ++slot) {
        float* row = table + row_of[slot] * inner;
        for (int64_t i = 0; i < width; ++i) row[i] = static_cast<float>(row[i] + sums[slot * width + i]);
      }
    }
  });
  return Status::ok;
}

/// A gather without indices, for the elements [begin, end) of its result.
template <class T>
void reverse(const IndexCall& call, int64_t begin, int64_t end) {
  const int64_t length = call.lines.length, inner = call.lines.inner;
  const T* const from = static_cast<const T*>(call.table);
  T* const to = static_cast<T*>(call.picked);
  for (int64_t at = begin, i = begin % inner, j = begin / inner % length; at < end; i = 0) {
    const int64_t run = smaller(inner == 1 ? length - j : inner - i, end - at);
    const T* const mirrored = from + at + (length - 1 - 2 * j) * inner;
    if (inner == 1) {
#pragma omp simd
      for (int64_t k = 0; k < run; ++k) to[at + k] = mirrored[-k];
    } else {
      __builtin_memcpy(to + at, mirrored, run * sizeof(T));
    }
    at += run;
    j = inner == 1 || j + 1 == length ? 0 : j + 1;
  }
}

Status reverse(const IndexCall& call) {
  const int64_t count = call.lines.outer * call.count * call.lines.inner;
  const int64_t run = call.lines.inner > 1 ? call.lines.inner : call.count;
  parallel_for(count, parts_for(count / 2 + 16 * (count / run)), [&](int64_t begin, int64_t end, int /*part*/) {
    with_type(call.dtype, [&]<class T>(T) { reverse<T>(call, begin, end); });
  });
  return Status::ok;
}

}  // namespace

Status gather(const IndexCall& call) {
  if (!call.index) return reverse(call);
  if (const Status status = check_indices_first(call); status != Status::ok) return status;
  const int64_t rows = call.lines.outer * call.count;
  bool met_bad = false;
  with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      parallel_for(rows, parts_for(work_of(call), rows), [&](int64_t begin, int64_t end, int /*part*/) {
        if (!visit_pairs<T>(call, begin, end, 0, call.lines.inner, Pick{}))
          __atomic_store_n(&met_bad, true, __ATOMIC_RELAXED);
      });
    }
  });
  return met_bad ? check_indices(call) : Status::ok;
}

Status scatter(const IndexCall& call) {
  if (const Status status = check_indices_first(call); status != Status::ok) return status;
  if (!call.overwrites && call.dtype == DType::f32 && call.count > kLongestNarrowSum) {
    if (call.per_element) return add_elements_widely(call);
    if (!has_short_sums(call)) return call.lines.inner == 1 ? add_elements_widely(call) : add_rows_widely(call);
  }
  // Threads share out the positions, never a line, so every sum keeps its order.
  constexpr int64_t kColumns = 32;
  const int64_t outer = call.lines.outer, inner = call.lines.inner;
  const int64_t pieces = outer > 1 ? outer : ceil_div(inner, kColumns);
  bool met_huge = false, met_bad = false;
  with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      parallel_for(pieces, parts_for(work_of(call), pieces), [&](int64_t begin, int64_t end, int /*part*/) {
        const int64_t first = outer > 1 ? begin * call.count : 0, last = outer > 1 ? end * call.count : call.count;
        const int64_t left = outer > 1 ? 0 : begin * kColumns,
                      right = outer > 1 ? inner : smaller(end * kColumns, inner);
        const auto run = [&](auto visit) {
          if (!visit_pairs<T>(call, first, last, left, right, visit))
            __atomic_store_n(&met_bad, true, __ATOMIC_RELAXED);
        };
        if (call.overwrites) return run([](T& table, const T& picked) { table = picked; });
        if constexpr (std::is_floating_point_v<T>) {
          bool met_here = false;
          run(AddOrdinary<T>{&met_here, inner});
          if (met_here) __atomic_store_n(&met_huge, true, __ATOMIC_RELAXED);
        } else {
          run([](T& table, const T& picked) { table = (Scalar<T>(table) + picked).value; });
        }
      });
    }
  });
  if (met_bad) return check_indices(call);
  return met_huge ? with_float(call.dtype, [&]<class T>(T) { return add_huge_terms<T>(call); }) : Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
