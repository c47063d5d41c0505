// Attention in one launch forward and two backward. Scores exist only in registers, one square tile at a time. A block
// owns some rows of one result and walks along their tiles, so no two blocks add to one element.

#include "../formulas/attention.hpp"
#include "collectives.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

constexpr int kSide = 64;  ///< Of a tile. Wider results get one layer of the grid for each kSide columns.
constexpr int kPatch = 4;  ///< The side of one thread's part of a tile.
constexpr int kAcross = kSide / kPatch;
static_assert(kAcross * kAcross == kBlock);
/// While one block waits for a tile, another computes.
template <class T>
constexpr int kBlocksPerProcessor = sizeof(T) == 4 ? 2 : 1;

#define REEL_EACH(i) REEL_EACH_OF (i, kPatch)

/// Some rows of one head's matrix. Those past the end read as zeros.
template <class T>
struct Rows {
  T* first;
  int64_t stride, count, length;
};

/// One of two squares in shared memory. The packs of a row are permuted by the row's number (an XOR swizzle), so that
/// threads which read down a column use different banks.
template <class T>
struct Tile {
  static constexpr int kSize = kPackSize<T>, kPacks = kSide / kSize;
  T* first;

  REEL_DEVICE explicit Tile(int which) : first(shared_memory<T>() + which * kSide * kSide) {}
  REEL_DEVICE Pack<T>& at(int row, int pack) const {
    return reinterpret_cast<Pack<T>*>(first)[row * kPacks + (pack ^ (row / kPatch % 8))];
  }

  /// Brings in the columns from `left` on, and says whether this thread met a NaN or an infinity.
  REEL_DEVICE bool fill(const Rows<T>& from, int64_t left) const {
    constexpr int kRowsAtOnce = kBlock / kPacks;
    const int pack = static_cast<int>(threadIdx.x) % kPacks, top = static_cast<int>(threadIdx.x) / kPacks;
    const int64_t column = left + pack * kSize;
    Pack<T> packs[kSide / kRowsAtOnce] = {};
    REEL_EACH_OF (turn, kSide / kRowsAtOnce) {
      const int row = top + turn * kRowsAtOnce;
      if (row < from.count)
        packs[turn] = Pack<T>::load_up_to(from.first + row * from.stride + column, from.length - column);
    }
    T zero = 0;  // Or NaN.
    REEL_EACH_OF (turn, kSide / kRowsAtOnce) {
      at(top + turn * kRowsAtOnce, pack) = packs[turn];
      REEL_EACH_OF (i, kSize) zero = std::fma(packs[turn].at[i], T{0}, zero);
    }
    return zero != zero;
  }
};

/// One head's matrices, from a given row on.
template <class T>
struct Head {
  const AttentionCall& call;
  int64_t number;

  REEL_DEVICE Rows<T> by_query(const HeadMatrices& matrices, int64_t query, int64_t length) const {
    return {head_row<T>(call, matrices, number, query), matrices.row_stride, call.queries - query, length};
  }
  REEL_DEVICE Rows<T> by_key(const HeadMatrices& matrices, int64_t key, int64_t length) const {
    return {head_row<T>(call, matrices, number, key), matrices.row_stride, call.keys - key, length};
  }
};

/// A thread's part of a tile.
template <class T>
struct Patch {
  using V = Scalar<T>;
  V at[kPatch][kPatch];

  static REEL_DEVICE int top() { return static_cast<int>(threadIdx.x) / kAcross * kPatch; }
  static REEL_DEVICE int left() { return static_cast<int>(threadIdx.x) % kAcross * kPatch; }
  static REEL_DEVICE Patch zeros() {
    Patch patch;
    for (auto& row : patch.at) {
      for (auto& entry : row) entry = 0;
    }
    return patch;
  }

  /// a b^T. With kZeroAbsorbs, a factor of 0 beats an infinite or NaN one.
  template <bool kZeroAbsorbs = false>
  static REEL_DEVICE Patch of_dots(const Rows<T>& a, const Rows<T>& b) {
    Patch dots = zeros();
    for (int64_t front = 0; front < a.length; front += kSide) {
      __syncthreads();
      const bool in_a = Tile<T>(0).fill(a, front), in_b = Tile<T>(1).fill(b, front);
      const bool finite = __syncthreads_or(kZeroAbsorbs && (in_a || in_b) ? 1 : 0) == 0;
      const auto packs = static_cast<int>(ceil_div(smaller(kSide, a.length - front), kSize));
      if (!kZeroAbsorbs || finite) {
#pragma unroll 2
        for (int pack = 0; pack < packs; ++pack) dots.template add_dots<false>(pack);
      } else {
#pragma unroll 1
        for (int pack = 0; pack < packs; ++pack) dots.template add_dots<true>(pack);
      }
    }
    return dots;
  }

  /// Adds the product of a tile with this layer's columns of b. A factor of 0 beats an infinite or NaN one: a hidden
  /// key has the weight 0, and a query that the loss ignores has the gradient 0.
  REEL_DEVICE void add_product(const Patch& a, const Rows<T>& b) {
    const Tile<T> a_tile(0), b_tile(1);
    __syncthreads();
    V zero = 0;  // Or NaN.
    REEL_EACH_OF (i, kPatch * kPatch) zero = fma(a.at[i / kPatch][i % kPatch], V(0), zero);
    REEL_EACH (i)
      REEL_EACH_OF (p, kPatch / kSize) {
        Pack<T> pack;
        REEL_EACH_OF (j, kSize) pack.at[j] = a.at[i][p * kSize + j].value;
        a_tile.at(top() + i, left() / kSize + p) = pack;
      }
    const bool finite = __syncthreads_or(b_tile.fill(b, int64_t{blockIdx.y} * kSide) || isnan(zero) ? 1 : 0) == 0;
    const auto packs = static_cast<int>(ceil_div(smaller(kSide, b.count), kSize));
    if (finite) {
#pragma unroll 2
      for (int pack = 0; pack < packs; ++pack) add_pack<false>(pack);
    } else {
#pragma unroll 1
      for (int pack = 0; pack < packs; ++pack) add_pack<true>(pack);
    }
  }

  /// To this layer's columns.
  REEL_DEVICE void store(const Rows<T>& to) const {
    REEL_EACH (i)
      REEL_EACH (j) {
        const int64_t column = int64_t{blockIdx.y} * kSide + left() + j;
        if (top() + i < to.count && column < to.length) to.first[(top() + i) * to.stride + column] = at[i][j].value;
      }
  }

 private:
  static constexpr int kSize = kPackSize<T>;

  /// Adds the terms of one pack of both tiles' columns.
  template <bool kZeroAbsorbs>
  REEL_DEVICE void add_dots(int pack) {
    Pack<T> rows[kPatch], columns[kPatch];
    REEL_EACH (i) rows[i] = Tile<T>(0).at(top() + i, pack), columns[i] = Tile<T>(1).at(left() + i, pack);
    REEL_EACH_OF (k, kSize)
      REEL_EACH (i)
        REEL_EACH (j) {
          at[i][j] = formula::multiply_add<kZeroAbsorbs, V>(rows[i].at[k], columns[j].at[k], at[i][j]);
        }
  }

  /// Adds the terms of one pack of the first tile's columns, and as many of the second tile's rows.
  template <bool kZeroAbsorbs>
  REEL_DEVICE void add_pack(int pack) {
    Pack<T> rows[kPatch];
    REEL_EACH (i) rows[i] = Tile<T>(0).at(top() + i, pack);
    REEL_EACH_OF (k, kSize)
      REEL_EACH_OF (p, kPatch / kSize) {
        const Pack<T> columns = Tile<T>(1).at(pack * kSize + k, left() / kSize + p);
        REEL_EACH (i)
          REEL_EACH_OF (j, kSize) {
            at[i][p * kSize + j] =
                formula::multiply_add<kZeroAbsorbs, V>(rows[i].at[k], columns.at[j], at[i][p * kSize + j]);
          }
      }
  }
};

/// What the options do to one query's scores for kPatch neighbouring keys.
template <class T>
struct Query {
  using V = Scalar<T>;
  int64_t seen;  ///< How many of the keys exist and are not in its future.
  const bool* mask;
  const T* bias;
  V scale, factors[kPatch];  ///< Dropout multiplies the weights by the factors.

  REEL_DEVICE Query(const Head<T>& head, int64_t query, int64_t key) : scale(head.call.scale) {
    const AttentionCall& call = head.call;
    seen =
        query < call.queries ? (call.causal ? smaller(call.keys, call.query_offset + query + 1) : call.keys) - key : 0;
    mask = call.mask.data && seen > 0 ? head_row<bool>(call, call.mask, head.number, query) + key : nullptr;
    bias = call.bias.data && seen > 0 ? head_row<T>(call, call.bias, head.number, query) + key : nullptr;
    for (auto& factor : factors) factor = 1;
    if (call.dropout == 0 || seen <= 0) return;
    const RandomBlock block = dropout_block(with_live_stream(call), head.number, query, key / 4);
    REEL_EACH (j)
      factors[j] = block.uniform<float>(j) < static_cast<float>(call.dropout) ? 0 : dropout_gain(call.dropout);
  }

  REEL_DEVICE V score(int j, V dot) const {
    if (j >= seen || (mask && !mask[j])) return -formula::kInfinity;
    return bias ? formula::biased_score(dot, scale, V(bias[j])) : dot * scale;
  }
};

/// Combines the values of the threads that share rows of a tile, which are half a warp.
template <class V, class Combine>
REEL_DEVICE V along_row(V value, Combine combine) {
#pragma unroll
  for (int distance = kAcross / 2; distance > 0; distance /= 2) {
    value = combine(value, from_lane(value, static_cast<int>(threadIdx.x % kWarp) ^ distance));
  }
  return value;
}

REEL_DEVICE int64_t keys_seen_from(const AttentionCall& call, int64_t first_query) {
  return call.causal ? smaller(call.keys, call.query_offset + first_query + kSide) : call.keys;
}

template <class T>
__global__ __launch_bounds__(kBlock, kBlocksPerProcessor<T>) void attend(const AttentionCall call) {
  using V = Scalar<T>;
  using P = Patch<T>;
  const int64_t bands = ceil_div(call.queries, kSide), first = blockIdx.x % bands * kSide;
  const Head<T> head{call, blockIdx.x / bands};
  const auto higher = [](V a, V b) { return select(b > a, b, a); };
  P out = P::zeros();
  V tops[kPatch], sums[kPatch];  // Until the end, a sum covers only this thread's keys.
  REEL_EACH (i) tops[i] = formula::kLowestScore<T>, sums[i] = 0;
  for (int64_t key = 0; key < keys_seen_from(call, first); key += kSide) {
    P weights = P::of_dots(head.by_query(call.q, first, call.depth), head.by_key(call.k, key, call.depth));
    REEL_EACH (i) {
      const Query<T> query(head, first + P::top() + i, key + P::left());
      V top = tops[i];
      REEL_EACH (j) top = higher(top, weights.at[i][j] = query.score(j, weights.at[i][j]));
      top = along_row(top, higher);
      const V shrink = formula::relative_weight(tops[i], top);
      tops[i] = top;
      sums[i] = sums[i] * shrink;
      REEL_EACH (j) {
        const V weight = formula::relative_weight(weights.at[i][j], top);
        sums[i] = sums[i] + weight;
        weights.at[i][j] = weight * query.factors[j];
        out.at[i][j] = out.at[i][j] * shrink;
      }
    }
    out.add_product(weights, head.by_key(call.v, key, call.value_depth));
  }
  REEL_EACH (i) {
    const V inverse = formula::inverse_weight_sum(along_row(sums[i], Plus{}));
    REEL_EACH (j) out.at[i][j] = out.at[i][j] * inverse;
    const int64_t query = first + P::top() + i;
    if (P::left() > 0 || blockIdx.y > 0 || query >= call.queries) continue;
    T* summary = static_cast<T*>(call.summaries) + 2 * (head.number * call.queries + query);
    summary[0] = tops[i].value;
    summary[1] = inverse.value;
  }
  out.store(head.by_query(call.out, first, call.value_depth));
}

/// Each query's result times its gradient, by kAcross threads.
template <class T>
REEL_KERNEL void dot_results(const AttentionCall call, T* dots) {
  using V = Scalar<T>;
  const int64_t index = thread_index() / kAcross;
  const bool exists = index < call.batches * call.heads * call.queries;
  V dot = 0;
  if (exists) {
    const T* out = head_row<T>(call, call.out, index / call.queries, index % call.queries);
    const T* grad = head_row<T>(call, call.grad, index / call.queries, index % call.queries);
    for (int64_t j = threadIdx.x % kAcross; j < call.value_depth; j += kAcross) {
      dot = formula::scaled_fma<V>(grad[j], out[j], dot);
    }
  }
  dot = along_row(dot, Plus{});
  if (exists && threadIdx.x % kAcross == 0) dots[index] = dot.value;
}

/// A tile's weights after dropout, and the gradient of its products q k^T. With kByKey its rows are the keys.
template <class T, bool kByKey>
struct Differentiated {
  using V = Scalar<T>;
  using P = Patch<T>;
  P weights, grads;

  template <bool kZeroAbsorbs>
  static REEL_DEVICE P product(const Rows<T>& of_queries, const Rows<T>& of_keys) {
    return P::template of_dots<kZeroAbsorbs>(kByKey ? of_keys : of_queries, kByKey ? of_queries : of_keys);
  }

  REEL_DEVICE Differentiated(const Head<T>& head, const T* dots, int64_t first_query, int64_t first_key) {
    const AttentionCall& call = head.call;
    weights =
        product<false>(head.by_query(call.q, first_query, call.depth), head.by_key(call.k, first_key, call.depth));
    grads = product<true>(head.by_query(call.grad, first_query, call.value_depth),
                          head.by_key(call.v, first_key, call.value_depth));
    REEL_EACH (i) {
      const int64_t number = first_query + (kByKey ? P::left() : P::top()) + i;
      const Query<T> query(head, number, first_key + (kByKey ? P::top() : P::left()));
      const int64_t index = head.number * call.queries + smaller(number, call.queries - 1);
      const T* summary = static_cast<const T*>(call.summaries) + 2 * index;
      const V top = summary[0], inverse = summary[1], dot = dots[index];
      REEL_EACH (j) {
        V &weight = kByKey ? weights.at[j][i] : weights.at[i][j], &grad = kByKey ? grads.at[j][i] : grads.at[i][j];
        weight = formula::relative_weight(query.score(j, weight), top) * inverse;
        grad = formula::score_grad(grad * query.factors[j], weight, dot) * query.scale;
        weight = weight * query.factors[j];
      }
    }
  }
};

/// Each head has a block for every kSide keys, and then one for every kSide queries.
template <class T>
__global__ __launch_bounds__(kBlock, kBlocksPerProcessor<T>) void attend_backward(const AttentionCall call,
                                                                                  const T* dots) {
  const int64_t strips = ceil_div(call.keys, kSide), blocks = strips + ceil_div(call.queries, kSide);
  const Head<T> head{call, blockIdx.x / blocks};
  const int64_t block = blockIdx.x % blocks;
  Patch<T> sum = Patch<T>::zeros();
  if (block < strips) {
    const int64_t key = block * kSide;
    Patch<T> value_sum = sum;
    for (int64_t query = call.causal && key > call.query_offset ? key - call.query_offset : 0; query < call.queries;
         query += kSide) {
      const Differentiated<T, true> tile(head, dots, query, key);
      sum.add_product(tile.grads, head.by_query(call.q, query, call.depth));
      value_sum.add_product(tile.weights, head.by_query(call.grad, query, call.value_depth));
    }
    sum.store(head.by_key(call.k_grad, key, call.depth));
    value_sum.store(head.by_key(call.v_grad, key, call.value_depth));
  } else {
    const int64_t query = (block - strips) * kSide;
    for (int64_t key = 0; key < keys_seen_from(call, query); key += kSide) {
      sum.add_product(Differentiated<T, false>(head, dots, query, key).grads, head.by_key(call.k, key, call.depth));
    }
    sum.store(head.by_query(call.q_grad, query, call.depth));
  }
}

Grid grid_for(const AttentionCall& call, int64_t blocks_per_head, int64_t columns) {
  if (ceil_div(columns, kSide) > 65535) fail("attention", "a head is too deep for a grid");
  return {call.batches * call.heads * blocks_per_head, kBlock,
          static_cast<std::size_t>(size_of(call.dtype)) * 2 * kSide * kSide,
          static_cast<int>(ceil_div(columns, kSide))};
}

}  // namespace

void attention(const AttentionCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    launch(attend<T>, grid_for(call, ceil_div(call.queries, kSide), call.value_depth), call);
  });
}

void attention_backward(const AttentionCall& call) {
  on_float(call.dtype, [&]<class T>(T) {
    const int64_t queries = call.batches * call.heads * call.queries;
    const Scratch<T> dots(queries);
    launch(dot_results<T>, threads_for(queries * kAcross), call, dots.data());
    const int64_t blocks = ceil_div(call.keys, kSide) + ceil_div(call.queries, kSide);
    launch(attend_backward<T>, grid_for(call, blocks, call.depth > call.value_depth ? call.depth : call.value_depth),
           call, dots.data());
  });
}

}  // namespace reel::detail::gpu
