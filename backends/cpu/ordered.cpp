// Sorting and searching.

#include <algorithm>
#include <atomic>

#include "../formulas/reductions.hpp"
#include "portable.hpp"
#include "threads.hpp"
#include "workspace.hpp"

namespace reel::detail::cpu {
namespace {

template <class T>
struct Ranked {
  T value;
  int64_t index;
};

/// Keeps up to `capacity` candidates. Whenever they fill up, the best k stay, and the k-th becomes the bar to pass.
template <class T, class Better>
void top_of_row(const T* x, int64_t length, int64_t k, int64_t* out, Ranked<T>* kept, int64_t capacity, Better better) {
  const auto before = [&](const Ranked<T>& a, const Ranked<T>& b) {
    return better(a.value, b.value) || (!better(b.value, a.value) && a.index < b.index);
  };
  if (k <= 16) {  // So few are quicker to keep in order.
    for (int64_t i = 0; i < length; ++i) {
      if (i >= k && !better(x[i], kept[k - 1].value)) continue;
      int64_t place = std::min(i, k - 1);
      for (; place > 0 && better(x[i], kept[place - 1].value); --place) kept[place] = kept[place - 1];
      kept[place] = {x[i], i};
    }
    for (int64_t i = 0; i < k; ++i) out[i] = kept[i].index;
    return;
  }
  for (int64_t i = 0; i < capacity; ++i) kept[i] = {x[i], i};
  for (int64_t i = capacity, count = capacity; count > k;) {
    std::nth_element(kept, kept + k - 1, kept + count, before);
    const T bar = kept[k - 1].value;
    for (count = k; i < length && count < capacity; ++i) {
      if (better(x[i], bar)) kept[count++] = {x[i], i};
    }
  }
  std::sort(kept, kept + k, before);
  for (int64_t i = 0; i < k; ++i) out[i] = kept[i].index;
}

}  // namespace

Status topk(const backend::TopkCall& call) {
  const int64_t capacity = std::min(call.length, 2 * call.k + 2);
  std::atomic<bool> starved = false;
  backend::with_type(call.dtype, [&]<class T>(T) {
    const auto larger = [](T a, T b) { return formula::MaxFold::beats(a, b); };
    const auto lesser = [](T a, T b) { return formula::MaxFold::beats(b, a); };
    parallel_for(call.rows, parts_for(16 * call.rows * call.length, call.rows), [&](int64_t begin, int64_t end, int) {
      auto* kept = static_cast<Ranked<T>*>(scratch(capacity * int64_t{sizeof(Ranked<T>)}));
      if (!kept) starved = true;
      for (int64_t row = begin; kept && row < end; ++row) {
        const T* x = static_cast<const T*>(call.x) + row * call.length;
        int64_t* out = call.indices + row * call.k;
        call.largest ? top_of_row(x, call.length, call.k, out, kept, capacity, larger)
                     : top_of_row(x, call.length, call.k, out, kept, capacity, lesser);
      }
    });
  });
  return starved ? Status::out_of_memory : Status::ok;
}

Status search(const backend::SearchCall& call) {
  const int64_t count = call.rows * call.count;
  parallel_for(count, parts_for(256 * count, count), [&](int64_t begin, int64_t end, int /*part*/) {
    backend::with_type(call.dtype, [&]<class T>(T) {
      for (int64_t i = begin; i < end; ++i) {
        const T* row = static_cast<const T*>(call.sorted) + i / call.count * call.length;
        call.indices[i] =
            formula::count_before(row, call.length, static_cast<const T*>(call.values)[i], call.after_equals);
      }
    });
  });
  return Status::ok;
}

Status nonzero(const backend::NonzeroCall& call) {
  const auto [length, count, mask, places] = call;
  // Without a branch, which a random mask would defeat: every place is written, and the false ones are written over.
  for (int64_t i = 0, found = 0; found < count; found += mask[i++] != 0 ? 1 : 0) places[found] = i;
  return Status::ok;
}

}  // namespace reel::detail::cpu
