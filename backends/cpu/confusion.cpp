#include <algorithm>

#include "../scalar.hpp"
#include "portable.hpp"
#include "threads.hpp"
#include "workspace.hpp"

namespace reel::detail::cpu {
namespace {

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
  return bad_index("confusion_matrix", label >= 0 && label < call.classes ? call.predictions[first_bad] : label,
                   first_bad, call.classes);
}

template <class T>
Status count_weighted(const backend::ConfusionCall& call) {
  return count_all<T, T>(call, [weights = static_cast<const T*>(call.weights)](int64_t i) { return weights[i]; });
}

}  // namespace

Status confusion(const backend::ConfusionCall& call) {
  if (call.weights) return call.dtype == DType::f64 ? count_weighted<double>(call) : count_weighted<int64_t>(call);
  // Narrow counts keep more classes in the first cache.
  const auto one = [](int64_t /*sample*/) { return 1; };
  return call.count <= INT32_MAX ? count_all<int64_t, int32_t>(call, one) : count_all<int64_t, int64_t>(call, one);
}

}  // namespace reel::detail::cpu
