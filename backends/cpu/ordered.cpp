// Kernels that depend on the order along a line: running totals, sorting and searching.

#include <algorithm>
#include <atomic>
#include <type_traits>

#include "../formulas/reductions.hpp"
#include "../scalar.hpp"
#include "portable.hpp"
#include "threads.hpp"

namespace reel::cpu {
namespace {

/// Scans `columns` neighbouring lines together, so that memory is read in order.
template <class T, class Fold, int kColumns>
void scan_columns(const backend::ScanCall& call, int64_t offset, int64_t columns) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  using V = backend::Scalar<Wide>;
  const int64_t length = call.lines.length, step = call.reverse ? -call.lines.inner : call.lines.inner;
  const bool exclusive = call.exclusive;
  if (call.reverse) offset -= (length - 1) * step;
  V totals[kColumns];
  std::fill_n(totals, columns, V(Fold::template identity<Wide>));
  for (int64_t k = 0; k < length; ++k, offset += step) {
    const T* x = static_cast<const T*>(call.x) + offset;
    T* out = static_cast<T*>(call.out) + offset;
    for (int64_t i = 0; i < (kColumns == 1 ? 1 : columns); ++i) {
      const V before = totals[i];
      totals[i] = Fold::combine(before, V(x[i]));
      out[i] = static_cast<T>(exclusive ? before.value : totals[i].value);
    }
  }
}

template <class T, class Fold>
void scan_all(const backend::ScanCall& call) {
  constexpr int kColumns = 512;
  const int64_t length = call.lines.length, inner = call.lines.inner;
  const int64_t blocks = ceil_div(inner, kColumns), pieces = call.lines.outer * blocks;
  parallel_for(pieces, parts_for(8 * call.lines.outer * length * inner, pieces), [&](int64_t begin, int64_t end, int) {
    for (int64_t piece = begin; piece < end; ++piece) {
      if (inner == 1) {
        scan_columns<T, Fold, 1>(call, piece * length, 1);
      } else {
        const int64_t left = piece % blocks * kColumns;
        scan_columns<T, Fold, kColumns>(call, piece / blocks * length * inner + left, smaller(kColumns, inner - left));
      }
    }
  });
}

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

Status scan(const backend::ScanCall& call) {
  const auto run = [&]<class T>(T) {
    call.op == backend::ReduceOp::sum ? scan_all<T, formula::SumFold>(call) : scan_all<T, formula::ProdFold>(call);
  };
  is_float(call.dtype) ? backend::with_float(call.dtype, run) : run(int64_t{});
  return Status::ok;
}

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
    for (int64_t i = begin; i < end; ++i) {
      const double* row = call.sorted + i / call.count * call.length;
      call.indices[i] = std::upper_bound(row, row + call.length - 1, call.values[i]) - row;
    }
  });
  return Status::ok;
}

}  // namespace reel::cpu
