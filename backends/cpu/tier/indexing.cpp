// gather and scatter_add.

#include "../../scalar.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::cpu::REEL_TIER {
namespace {

Status check_indices(const IndexCall& call) {
  const auto [outer, length, inner] = call.lines;
  const int64_t count = call.per_element ? outer * call.count * inner : call.count;
  const auto is_bad = [&, limit = static_cast<uint64_t>(length)](int64_t i)
                          REEL_LAMBDA { return static_cast<uint64_t>(call.index[i]) >= limit; };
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

/// Calls `visit(table element, picked element)` for each row o * count + j in [begin, end), and column in [left,
/// right).
template <class T, class Visit>
void visit_pairs(const IndexCall& call, int64_t begin, int64_t end, int64_t left, int64_t right, Visit visit) {
  const int64_t count = call.count, inner = call.lines.inner;
  const int64_t ahead = smaller(ceil_div(4096 / sizeof(T), right - left), 16);
  for (int64_t row = begin, o = begin / count; row < end; ++o) {
    const int64_t first = o * count, last = smaller(end, first + count);
    T* table = static_cast<T*>(call.table) + o * call.lines.length * inner;
    T* picked = static_cast<T*>(call.picked);
    const int64_t* index = call.index;
    if (inner == 1) {
      const int64_t shift = call.per_element ? 0 : first;
      for (; row < last; ++row) visit(table[index[row - shift]], picked[row]);
    } else if (call.per_element) {
      for (; row < last; ++row) {
        for (int64_t i = left; i < right; ++i)
          visit(table[index[row * inner + i] * inner + i], picked[row * inner + i]);
      }
    } else {
      const auto table_row = [&](int64_t j) REEL_LAMBDA { return table + index[j - first] * inner + left; };
      for (; row < last; ++row) {
        visit_rows(table_row(row), picked + row * inner + left, table_row(smaller(row + ahead, last - 1)), right - left,
                   visit);
      }
    }
  }
}

int64_t work_of(const IndexCall& call) {
  return call.lines.outer * call.count * call.lines.inner * (call.per_element || call.lines.inner < 8 ? 8 : 1);
}

}  // namespace

Status gather(const IndexCall& call) {
  if (const Status status = check_indices(call); status != Status::ok) return status;
  const int64_t rows = call.lines.outer * call.count;
  with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      parallel_for(rows, parts_for(work_of(call), rows), [&](int64_t begin, int64_t end, int /*part*/) {
        visit_pairs<T>(call, begin, end, 0, call.lines.inner, [](const T& table, T& picked) { picked = table; });
      });
    }
  });
  return Status::ok;
}

Status scatter_add(const IndexCall& call) {
  if (const Status status = check_indices(call); status != Status::ok) return status;
  // Threads share out the positions, never a line, so every sum keeps its order.
  constexpr int64_t kColumns = 32;
  const int64_t outer = call.lines.outer, inner = call.lines.inner;
  const int64_t pieces = outer > 1 ? outer : ceil_div(inner, kColumns);
  with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      const auto add = [](T& table, const T& picked) { table = (Scalar<T>(table) + picked).value; };
      parallel_for(pieces, parts_for(work_of(call), pieces), [&](int64_t begin, int64_t end, int /*part*/) {
        if (outer > 1) {
          visit_pairs<T>(call, begin * call.count, end * call.count, 0, inner, add);
        } else {
          visit_pairs<T>(call, 0, call.count, begin * kColumns, smaller(end * kColumns, inner), add);
        }
      });
    }
  });
  return Status::ok;
}

}  // namespace reel::cpu::REEL_TIER
