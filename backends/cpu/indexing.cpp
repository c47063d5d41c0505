// Kernels that follow indices from the user, and report the bad ones.

#include <algorithm>
#include <type_traits>

#include "../scalar.hpp"
#include "portable.hpp"
#include "threads.hpp"

namespace reel::cpu {
namespace {

using backend::IndexCall;

thread_local backend::Failure last_failure{"", 0, 0, 0};

bool below(int64_t index, int64_t limit) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(limit); }

Status check_indices(const IndexCall& call) {
  const auto [outer, length, inner] = call.lines;
  const int64_t count = call.per_element ? outer * call.count * inner : call.count;
  for (int64_t i = 0; i < count; ++i) {
    if (!below(call.index[i], length)) return bad_index(call.op, call.index[i], i, length);
  }
  return Status::ok;
}

/// Calls `visit(table element, picked element)` for each row o * count + j in [begin, end), and column in [left,
/// right).
template <class T, class Visit>
void visit_pairs(const IndexCall& call, int64_t begin, int64_t end, int64_t left, int64_t right, Visit visit) {
  const int64_t count = call.count, inner = call.lines.inner;
  for (int64_t row = begin, o = begin / count; row < end; ++o) {
    const int64_t first = o * count, last = std::min(end, first + count);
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
      for (; row < last; ++row) {
        T* __restrict table_row = table + index[row - first] * inner;
        T* __restrict picked_row = picked + row * inner;
#ifdef _OPENMP
#pragma omp simd
#endif
        for (int64_t i = left; i < right; ++i) visit(table_row[i], picked_row[i]);
      }
    }
  }
}

int64_t work_of(const IndexCall& call) {
  return call.lines.outer * call.count * call.lines.inner * (call.per_element || call.lines.inner < 8 ? 8 : 1);
}

/// Adds `weight(i)` for samples [begin, end) to `cells`, and returns the first bad one, or the count of all.
template <class Cell, class Weight>
int64_t count_samples(const backend::ConfusionCall& call, int64_t begin, int64_t end, Cell* cells, Weight weight) {
  const int64_t classes = call.classes, *labels = call.labels, *predictions = call.predictions;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t label = labels[i], prediction = predictions[i];
    if (std::max<uint64_t>(label, prediction) >= static_cast<uint64_t>(classes)) return i;
    Cell& cell = cells[label * classes + prediction];
    cell = (backend::Scalar<Cell>(cell) + weight(i)).value;
  }
  return call.count;
}

/// While the matrix is small beside the samples, each thread has one of its own, with elements of type Cell.
template <class T, class Cell, class Weight>
Status count_all(const backend::ConfusionCall& call, Weight weight) {
  const int64_t cells = call.classes * call.classes;
  T* out = static_cast<T*>(call.out);
  int64_t first_bad = 0;
  if (call.count < 8 * cells) {
    first_bad = count_samples(call, 0, call.count, out, weight);
  } else {
    const int parts = parts_for(8 * call.count, call.count / (4 * cells + 1) + 1);
    const int64_t stride = cells + 16;  // So that threads share no cache line.
    auto* partial = static_cast<Cell*>(scratch(parts * stride * int64_t{sizeof(Cell)}));
    if (!partial) return Status::out_of_memory;
    int64_t stops[kMaxThreads];
    parallel_for(call.count, parts, [&](int64_t begin, int64_t end, int part) {
      std::fill_n(partial + part * stride, cells, Cell{});
      stops[part] = count_samples(call, begin, end, partial + part * stride, weight);
    });
    first_bad = *std::min_element(stops, stops + parts);
    for (int part = 0; part < parts; ++part) {
      for (int64_t i = 0; i < cells; ++i) out[i] = (backend::Scalar<T>(out[i]) + partial[part * stride + i]).value;
    }
  }
  if (first_bad == call.count) return Status::ok;
  const int64_t label = call.labels[first_bad];
  return bad_index("confusion_matrix", below(label, call.classes) ? call.predictions[first_bad] : label, first_bad,
                   call.classes);
}

template <class T>
Status count_weighted(const backend::ConfusionCall& call) {
  return count_all<T, T>(call, [weights = static_cast<const T*>(call.weights)](int64_t i) { return weights[i]; });
}

}  // namespace

const backend::Failure& failure() { return last_failure; }

Status bad_index(const char* op, int64_t value, int64_t position, int64_t limit) {
  last_failure = {op, value, position, limit};
  return Status::bad_index;
}

Status gather(const IndexCall& call) {
  if (const Status status = check_indices(call); status != Status::ok) return status;
  const int64_t rows = call.lines.outer * call.count;
  backend::with_type(call.dtype, [&]<class T>(T) {
    parallel_for(rows, parts_for(work_of(call), rows), [&](int64_t begin, int64_t end, int /*part*/) {
      visit_pairs<T>(call, begin, end, 0, call.lines.inner, [](const T& table, T& picked) { picked = table; });
    });
  });
  return Status::ok;
}

Status scatter_add(const IndexCall& call) {
  if (const Status status = check_indices(call); status != Status::ok) return status;
  // Threads share out the positions, never a line, so every sum keeps its order.
  constexpr int64_t kColumns = 32;
  const int64_t outer = call.lines.outer, inner = call.lines.inner;
  const int64_t pieces = outer > 1 ? outer : ceil_div(inner, kColumns);
  backend::with_type(call.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      const auto add = [](T& table, const T& picked) { table = (backend::Scalar<T>(table) + picked).value; };
      parallel_for(pieces, parts_for(work_of(call), pieces), [&](int64_t begin, int64_t end, int /*part*/) {
        if (outer > 1) {
          visit_pairs<T>(call, begin * call.count, end * call.count, 0, inner, add);
        } else {
          visit_pairs<T>(call, 0, call.count, begin * kColumns, std::min(end * kColumns, inner), add);
        }
      });
    }
  });
  return Status::ok;
}

Status confusion(const backend::ConfusionCall& call) {
  if (call.weights) return call.dtype == DType::f64 ? count_weighted<double>(call) : count_weighted<int64_t>(call);
  // Narrow counts keep more classes in the first cache.
  const auto one = [](int64_t /*sample*/) { return 1; };
  return call.count <= INT32_MAX ? count_all<int64_t, int32_t>(call, one) : count_all<int64_t, int64_t>(call, one);
}

}  // namespace reel::cpu
