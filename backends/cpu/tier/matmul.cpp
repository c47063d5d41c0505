// Shares a batch of products out among threads.

#include "product.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

constexpr int64_t kTinyTerms = 32;

template <class T>
REEL_INLINE Product<T> product_of(const MatmulCall& call, int64_t batch) {
  const auto operand = [&](const Matrix& matrix) {
    return Operand<T>{static_cast<const T*>(matrix.data) + batch * matrix.batch_stride, matrix.row_stride,
                      matrix.column_stride};
  };
  T* out = static_cast<T*>(call.out) + batch * call.m * call.n;
  return {call.m,
          call.n,
          call.k,
          operand(call.a),
          operand(call.b),
          out,
          call.n,
          static_cast<const T*>(call.bias),
          call.accumulate,
          call.zero_absorbs,
          nullptr,
          {call.rectifies || call.gate,
           call.gate ? reinterpret_cast<intptr_t>(call.gate) - reinterpret_cast<intptr_t>(call.out) : 0}};
}

/// Splitting the columns spares each thread the packing of the others' share of b, but makes it read all of a. With
/// a transposed, as in a weight's gradient, the rows are split: each thread then keeps the same rows of the weight in
/// the forward pass, the backward pass and the optimizer.
template <class T>
void multiply_in_parts(const Product<T>& whole, int parts) {
  constexpr int64_t kColumnGrain = 64 / sizeof(T), kRowGrain = 2;
  const bool a_transposed = whole.a.column_stride != 1;
  const bool by_columns = whole.n >= kColumnGrain * parts && (a_transposed ? whole.m < 12 * parts : whole.m <= whole.n);
  const int64_t size = by_columns ? whole.n : whole.m, grain = by_columns ? kColumnGrain : kRowGrain;
  const int64_t pieces = ceil_div(size, grain);
  parallel_for(pieces, static_cast<int>(smaller(parts, pieces)), [&](int64_t begin, int64_t end, int /*part*/) {
    Product<T> mine = whole;
    const int64_t first = begin * grain, count = smaller(end * grain, size) - first;
    if (by_columns) {
      mine.n = count;
      mine.b = whole.b.from(0, first);
      mine.out += first;
      if (mine.bias) mine.bias += first;
    } else {
      mine.m = count;
      mine.a = whole.a.from(first, 0);
      mine.out += first * whole.out_stride;
    }
    multiply_part(mine, suits_dots(whole));
  });
}

/// For a small result of a deep product, such as a weight's gradient over a long batch. Each thread reads only its own
/// part of both operands, and the partial results are added afterwards.
template <class T>
bool multiply_by_depths(const Product<T>& whole, int parts) {
  const int64_t count = whole.m * whole.n, stride = ceil_div(count, 16) * 16;
  if (2 * count * (parts - 1) > whole.k * (whole.m + whole.n) || whole.k < 256 * parts) return false;
  T* partial = static_cast<T*>(scratch((parts - 1) * stride * int64_t{sizeof(T)}));
  if (!partial) return false;
  parallel_for(whole.k, parts, [&](int64_t begin, int64_t end, int part) {
    Product<T> mine{whole.m, whole.n, end - begin, whole.a.from(0, begin), whole.b.from(begin, 0), whole.out, whole.n};
    mine.zero_absorbs = whole.zero_absorbs;
    if (part == 0) mine.bias = whole.bias, mine.accumulate = whole.accumulate;
    if (part > 0) mine.out = partial + (part - 1) * stride;
    multiply(mine);
  });
  parallel_for(count, parts_for(8 * count), [&](int64_t begin, int64_t end, int /*part*/) {
    for (int part = 1; part < parts; ++part) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) whole.out[i] += partial[(part - 1) * stride + i];
    }
  });
  rectify(whole);
  return true;
}

/// For a product of so few terms that setting up a tile would be most of the work. False if it has met a NaN, which it
/// leaves to the tiles, and then it has written nothing.
template <class T>
REEL_INLINE bool multiply_tiny(const Product<T>& p) {
  T sums[kTinyTerms], total = 0;
  for (int64_t i = 0, at = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j, ++at) {
      T sum = 0;
      for (int64_t k = 0; k < p.k; ++k) sum += *p.a.from(i, k).data * *p.b.from(k, j).data;
      total += sum;
      sums[at] = p.accumulate ? sum + p.out[at] : p.bias ? sum + p.bias[j] : sum;
    }
  }
  if (__builtin_isnan(total)) return false;
  for_vectors<T>(p.m * p.n, [&](int64_t at, int64_t lanes)
                                REEL_LAMBDA { Vec<T>::load(sums + at, lanes).store(p.out + at, lanes); });
  if (p.rectifier.is_on) rectify(p);
  return true;
}

template <class T>
[[gnu::noinline]] void multiply_batches(const MatmulCall& call, int64_t work) {
  const int parts = parts_for(call.batches * work);
  if (parts == 1 || call.batches % parts == 0 || call.batches >= 8 * parts || parts_for(work) < parts) {
    return parallel_for(call.batches, parts, [&](int64_t begin, int64_t end, int /*part*/) {
      const bool is_tiny = call.batches > 1 && call.m * call.n * call.k <= kTinyTerms;
      for (int64_t batch = begin; batch < end; ++batch) {
        if (!is_tiny || !multiply_tiny(product_of<T>(call, batch))) multiply(product_of<T>(call, batch));
      }
    });
  }
  for (int64_t batch = 0; batch < call.batches; ++batch) {
    const Product<T> whole = product_of<T>(call, batch);
    const bool deep = whole.a.column_stride != 1 || whole.m * whole.n <= whole.k;
    if (!deep || !multiply_by_depths(whole, parts)) multiply_in_parts(whole, parts);
  }
}

}  // namespace

Status matmul(const MatmulCall& call) {
  if (!has_workspace()) return Status::out_of_memory;
  with_float(call.dtype, [&]<class T>(T) {
    // A multiply-add of doubles in registers costs about an eighth of an addition in memory; reading the operands costs
    // extra. Floats take half as long for both.
    const int64_t arithmetic = call.m * call.n * call.k / 8 + (call.m + call.n) * call.k;
    const int64_t work = arithmetic / (sizeof(T) == 4 ? 2 : 1) + call.m * call.n;
    // Most calls are one small product, for which sharing out would be a good part of the time.
    call.batches == 1 && parts_for(work) == 1 ? multiply(product_of<T>(call, 0)) : multiply_batches<T>(call, work);
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
