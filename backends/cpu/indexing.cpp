// Kernels that follow indices from the user, and report the bad ones.

#include <algorithm>
#include <cstring>
#include <numeric>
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
  for (int64_t row = begin; row < end;) {
    const int64_t first = row / count * count, last = std::min(end, first + count);
    T* table = static_cast<T*>(call.table) + row / count * call.lines.length * inner;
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
        for (int64_t i = left; i < right; ++i) visit(table_row[i], picked_row[i]);
      }
    }
  }
}

int64_t work_of(const IndexCall& call) {
  return call.lines.outer * call.count * call.lines.inner * (call.per_element || call.lines.inner < 8 ? 8 : 1);
}

/// Adds samples [begin, end) to `cells`, and returns where it stopped.
template <class T>
int64_t count_samples(const backend::ConfusionCall& call, int64_t begin, int64_t end, T* cells) {
  const auto [dtype, count, classes, labels, predictions, any_weights, out] = call;
  const auto* weights = static_cast<const T*>(any_weights);
  for (int64_t i = begin; i < end; ++i) {
    if (!below(labels[i], classes) || !below(predictions[i], classes)) return i;
    T& cell = cells[labels[i] * classes + predictions[i]];
    cell = (backend::Scalar<T>(cell) + (weights ? weights[i] : T{1})).value;
  }
  return end;
}

template <class T>
Status count_all(const backend::ConfusionCall& call) {
  const int64_t cells = call.classes * call.classes;
  // Each further thread has a matrix of its own, which only pays while that is small beside the samples.
  const int parts = parts_for(8 * call.count, 1 + call.count / (4 * cells + 1));
  T* out = static_cast<T*>(call.out);
  T* spare = static_cast<T*>(scratch(cells * (parts - 1) * 8 + 1));
  if (!spare) return Status::out_of_memory;
  int64_t stops[kMaxThreads];
  parallel_for(call.count, parts, [&](int64_t begin, int64_t end, int part) {
    T* mine = part == 0 ? out : spare + (part - 1) * cells;
    if (part > 0) std::fill_n(mine, cells, T{});
    const int64_t stop = count_samples(call, begin, end, mine);
    stops[part] = stop < end ? stop : call.count;
  });
  if (const int64_t i = *std::min_element(stops, stops + parts); i < call.count) {
    const int64_t value = below(call.labels[i], call.classes) ? call.predictions[i] : call.labels[i];
    return bad_index("confusion_matrix", value, i, call.classes);
  }
  for (int part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < cells; ++i) out[i] = (backend::Scalar<T>(out[i]) + spare[(part - 1) * cells + i]).value;
  }
  return Status::ok;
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

Status iota(int64_t* out, int64_t count) {
  parallel_for(count, parts_for(count),
               [&](int64_t begin, int64_t end, int /*part*/) { std::iota(out + begin, out + end, begin); });
  return Status::ok;
}

Status confusion(const backend::ConfusionCall& call) {
  return call.dtype == DType::f64 ? count_all<double>(call) : count_all<int64_t>(call);
}

}  // namespace reel::cpu
