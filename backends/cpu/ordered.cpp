// Sorting and searching.

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <numeric>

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
      if (i >= k) {
        const T bar = kept[k - 1].value;
        while (i < length && !better(x[i], bar)) ++i;
        if (i == length) break;
      }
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

template <class T>
using Key = std::conditional_t<sizeof(T) == 8, uint64_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint8_t>>;

/// An unsigned number that has the order of `x`. NaN is the largest, and the two zeros are equal.
template <class T>
Key<T> key_of(T x) {
  constexpr Key<T> kSign = Key<T>{1} << (8 * sizeof(T) - 1), kOnes = ~Key<T>{0};
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key<T>>(x + 0);
    return x != x ? kOnes : bits ^ (kSign | (0 - bits / kSign));
  }
  return static_cast<Key<T>>(x) ^ (std::is_signed_v<T> ? kSign : 0);
}

/// A stable sort with no branch on the keys, since a comparison sort mispredicts half of its own. `spare` has room for
/// another `length` entries.
template <class K>
void sort_keys(Ranked<K>* keys, Ranked<K>* spare, int64_t length, int64_t* out) {
  if (length <= 52) {  // So few are quicker to place by counting those that come before each.
    for (int64_t i = 0; i < length; ++i) {
      int64_t place = 0;
      for (int64_t j = 0; j < i; ++j) place += keys[j].value <= keys[i].value ? 1 : 0;
      for (int64_t j = i + 1; j < length; ++j) place += keys[j].value < keys[i].value ? 1 : 0;
      out[place] = i;
    }
    return;
  }
  // A radix sort on the highest 32 bits in which the keys differ, from the least significant byte up.
  uint64_t differing = 0;
  for (int64_t i = 0; i < length; ++i) differing |= keys[i].value ^ keys[0].value;
  const int top = static_cast<int>(std::bit_width(differing)), bottom = std::max(top - 32, 0);
  for (int shift = bottom; shift < top; shift += 8) {
    const auto digit = [&](int64_t i) { return keys[i].value >> shift & 255; };
    int64_t places[256] = {};
    for (int64_t i = 0; i < length; ++i) ++places[digit(i)];
    std::exclusive_scan(places, places + 256, places, int64_t{0});
    for (int64_t i = 0; i < length; ++i) spare[places[digit(i)]++] = keys[i];
    std::swap(keys, spare);
  }
  // Few keys agree in all those bits.
  for (int64_t first = 0, end = 1; bottom > 0 && first < length; first = end++) {
    while (end < length && keys[end].value >> bottom == keys[first].value >> bottom) ++end;
    if (end - first == 1) continue;
    std::sort(keys + first, keys + end, [](const Ranked<K>& a, const Ranked<K>& b) {
      return a.value < b.value || (a.value == b.value && a.index < b.index);
    });
  }
  for (int64_t i = 0; i < length; ++i) out[i] = keys[i].index;
}

template <class T>
void sort_row(const T* x, int64_t length, bool descending, int64_t* out, void* room) {
  auto* keys = static_cast<Ranked<Key<T>>*>(room);
  for (int64_t i = 0; i < length; ++i) keys[i] = {static_cast<Key<T>>(descending ? ~key_of(x[i]) : key_of(x[i])), i};
  sort_keys(keys, keys + length, length, out);
}

/// Several binary searches run side by side, since each step of one waits for the step before it.
template <class T, class Before>
void search_values(const backend::SearchCall& call, int64_t begin, int64_t end, Before is_before) {
  constexpr int kTogether = 6;
  const int64_t length = call.length, count = call.count;
  const T *values = static_cast<const T*>(call.values),
          *row = static_cast<const T*>(call.sorted) + begin / count * length;
  for (int64_t i = begin, row_end = (begin / count + 1) * count; i < end; i += kTogether) {
    const T *rows[kTogether], *low[kTogether];
    T value[kTogether];
    REEL_UNROLL
    for (int k = 0; k < kTogether; ++k) {
      const int64_t own = std::min(i + k, end - 1);
      if (own == row_end) row += length, row_end += count;
      low[k] = rows[k] = row;
      value[k] = values[own];
    }
    for (int64_t left = length; left > 0; left >>= 1) {
      REEL_UNROLL
      for (int k = 0; k < kTogether; ++k) low[k] += -int64_t{is_before(low[k][left >> 1], value[k])} & (left + 1) >> 1;
    }
    REEL_UNROLL
    for (int k = 0; k < kTogether; ++k) {
      // A plain comparison cannot place NaN.
      call.indices[std::min(i + k, end - 1)] =
          value[k] == value[k] ? low[k] - rows[k] : formula::count_before(rows[k], length, value[k], call.after_equals);
    }
  }
}

}  // namespace

Status topk(const backend::TopkCall& call) {
  // Where most entries of a short row would be kept for a while, sorting it is quicker, since that takes no branch.
  constexpr int64_t kShortRow = 24;
  const bool sorts_all = call.k == call.length || call.length <= std::min(kShortRow, 5 * call.k);
  const int64_t capacity = sorts_all ? 2 * call.length : std::min(call.length, 2 * call.k + 2);
  std::atomic<bool> starved = false;
  backend::with_type(call.dtype, [&]<class T>(T) {
    // NaN is the largest. In this form, one comparison turns most entries away.
    const auto larger = [](T a, T b) { return !(a <= b) && b == b; };
    const auto lesser = [&](T a, T b) { return larger(b, a); };
    parallel_for(call.rows, parts_for(16 * call.rows * call.length, call.rows), [&](int64_t begin, int64_t end, int) {
      auto* kept = static_cast<Ranked<T>*>(scratch(capacity * int64_t{sizeof(Ranked<T>)}));
      if (!kept) starved = true;
      for (int64_t row = begin; kept && row < end; ++row) {
        const T* x = static_cast<const T*>(call.x) + row * call.length;
        int64_t* out = call.indices + row * call.k;
        if (sorts_all) {
          int64_t order[kShortRow];
          sort_row(x, call.length, call.largest, call.k == call.length ? out : order, kept);
          if (call.k < call.length) std::copy_n(order, call.k, out);
        } else {
          call.largest ? top_of_row(x, call.length, call.k, out, kept, capacity, larger)
                       : top_of_row(x, call.length, call.k, out, kept, capacity, lesser);
        }
      }
    });
  });
  return starved ? Status::out_of_memory : Status::ok;
}

Status search(const backend::SearchCall& call) {
  const int64_t count = call.rows * call.count, steps = 1 + std::bit_width(static_cast<uint64_t>(call.length));
  parallel_for(count, parts_for(4 * steps * count, count), [&](int64_t begin, int64_t end, int /*part*/) {
    backend::with_type(call.dtype, [&]<class T>(T) {
      call.after_equals ? search_values<T>(call, begin, end, std::less_equal())
                        : search_values<T>(call, begin, end, std::less());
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
