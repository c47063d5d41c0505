// Attention, one tile of scores at a time, so that its memory does not grow with the lengths. The forward pass rescales
// what a query has summed whenever a later tile holds a higher score. The backward pass computes each tile again.

#include "../../formulas/attention.hpp"
#include "kernels.hpp"
#include "product.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

constexpr int64_t kTileKeys = 256, kTileQueries = 96;

/// How the scores of every head are cut up.
struct ScoreTiling {
  explicit ScoreTiling(const AttentionCall& call)
      : rows(call.causal && call.queries < 512 ? (call.queries < 256 ? 32 : 64)
                                               : kTileQueries),  // Low tiles skip more keys.
        bands(ceil_div(call.queries, rows)),
        stride(ceil_div(smaller(call.keys, kTileKeys), 16) * 16 + (call.keys > 112 ? 16 : 0)) {}

  int64_t rows;
  int64_t bands;   ///< Of `rows` queries each.
  int64_t stride;  ///< Between a tile's rows. It is no large power of two, which would crowd the cache's sets.
};

/// The scores of some queries for some keys, in one head.
template <class T>
class ScoreTile {
 public:
  using V = Vec<T>;

  ScoreTile(const AttentionCall& call, const ScoreTiling& tiling, int64_t head, int64_t band, int64_t first_key,
            T* room)
      : call_(call),
        head_(head),
        query_(band * tiling.rows),
        rows_(smaller(tiling.rows, call.queries - query_)),
        key_(first_key),
        end_(call.causal ? smaller(call.keys, call.query_offset + query_ + rows_) : call.keys),
        keys_(smaller(kTileKeys, end_ - key_)),
        stride_(tiling.stride),
        scores_(room),
        score_grads_(room + tiling.rows * stride_),
        summaries_(static_cast<T*>(call.summaries) + 2 * (head * call.queries + query_)) {}

  bool is_empty() const { return keys_ <= 0; }

  void forward() const {
    const bool first = key_ == 0, last = key_ + keys_ == end_;
    T tops[kTileQueries], factors[kTileKeys];
    score(tops);
    T* out = head_row<T>(call_, call_.out, head_, query_);
    for (int64_t r = 0; r < rows_; ++r) {
      T *row = scores_ + r * stride_, *summary = summaries_ + 2 * r;
      const V top = first ? V(tops[r]) : fast_max(tops[r], V(summary[0]));
      V sum = 0;
      const int64_t seen = visible(r);
      int64_t j = 0;
      for (; j < seen; j += V::kWidth) {
        const V weight = formula::relative_weight(V::load(row + j), top);
        sum = sum + weight;
        weight.store(row + j);
      }
      for (; j < keys_; j += V::kWidth) V(0).store(row + j);
      sum = sum.total();
      if (!first) {
        const V shrink = formula::relative_weight(V(summary[0]), top);
        sum = fma(V(summary[1]), shrink, sum);
        scale_row(out + r * call_.out.row_stride, call_.value_depth, shrink);
      }
      summary[0] = top.first();
      summary[1] = (last ? formula::inverse_weight_sum(sum) : sum).first();
      if (call_.dropout > 0) {
        draw_dropout(r, factors);
        for (j = 0; j < seen; j += V::kWidth) (V::load(row + j) * V::load(factors + j)).store(row + j);
      }
    }
    // A hidden key has the weight 0, and must not count even if its value is NaN.
    const bool hides_keys = call_.mask.data || call_.bias.data || visible(0) < keys_;
    multiply<T>({rows_, call_.value_depth, keys_, weights(), matrix(call_.v, key_), out, call_.out.row_stride, nullptr,
                 !first, hides_keys});
    for (int64_t r = 0; r < rows_ && last; ++r) {
      scale_row(out + r * call_.out.row_stride, call_.value_depth, summaries_[2 * r + 1]);
    }
  }

  /// Replaces the scores by the weights, and finds the gradient of the scores.
  void differentiate() const {
    T factors[kTileKeys];
    score(nullptr);
    const Operand<T> grad = matrix(call_.grad, query_), out = matrix(call_.out, query_);
    multiply_absorbing(
        {rows_, keys_, call_.value_depth, grad, matrix(call_.v, key_).transposed(), score_grads_, stride_});
    const V scale = call_.scale;
    const bool drops = call_.dropout > 0;
    for (int64_t r = 0; r < rows_; ++r) {
      T *row = scores_ + r * stride_, *grad_row = score_grads_ + r * stride_;
      V dot = 0;
      for_vectors<T>(call_.value_depth, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
        dot = formula::scaled_fma(V::load(grad.from(r, j).data, lanes), V::load(out.from(r, j).data, lanes), dot);
      });
      dot = dot.total();
      if (drops) draw_dropout(r, factors);
      const V top = summaries_[2 * r], inverse = summaries_[2 * r + 1];
      int64_t j = 0;
      for (const int64_t seen = visible(r); j < seen; j += V::kWidth) {
        const V weight = formula::relative_weight(V::load(row + j), top) * inverse;
        const V factor = drops ? V::load(factors + j) : V(1);
        (formula::score_grad(V::load(grad_row + j) * factor, weight, dot) * scale).store(grad_row + j);
        (weight * factor).store(row + j);
      }
      for (; j < keys_; j += V::kWidth) V(0).store(row + j), V(0).store(grad_row + j);
    }
  }

  void give_to_queries() const {
    multiply_absorbing({rows_, call_.depth, keys_, score_grads(), matrix(call_.k, key_),
                        head_row<T>(call_, call_.q_grad, head_, query_), call_.q_grad.row_stride, nullptr, key_ > 0});
  }

  /// The last band sees the most keys, so it comes first, and the others add to it.
  void give_to_keys() const {
    const bool adds = query_ + rows_ < call_.queries;
    multiply_absorbing({keys_, call_.value_depth, rows_, weights().transposed(), matrix(call_.grad, query_),
                        head_row<T>(call_, call_.v_grad, head_, key_), call_.v_grad.row_stride, nullptr, adds});
    multiply_absorbing({keys_, call_.depth, rows_, score_grads().transposed(), matrix(call_.q, query_),
                        head_row<T>(call_, call_.k_grad, head_, key_), call_.k_grad.row_stride, nullptr, adds});
  }

 private:
  Operand<T> matrix(const HeadMatrices& matrices, int64_t row) const {
    return {head_row<T>(call_, matrices, head_, row), matrices.row_stride, 1};
  }
  Operand<T> weights() const { return {scores_, stride_, 1}; }
  Operand<T> score_grads() const { return {score_grads_, stride_, 1}; }
  /// How many of the tile's keys are not in the future of row `r`. It may be negative.
  int64_t visible(int64_t r) const {
    return call_.causal ? smaller(keys_, call_.query_offset + query_ + r + 1 - key_) : keys_;
  }

  /// For the backward pass, in which a gradient of 0 beats an infinite or NaN factor.
  static void multiply_absorbing(Product<T> product) {
    product.zero_absorbs = true;
    multiply(product);
  }

  static REEL_INLINE void scale_row(T* row, int64_t length, V factor) {
    for_vectors<T>(length, [&](int64_t j, int64_t lanes)
                               REEL_LAMBDA { (V::load(row + j, lanes) * factor).store(row + j, lanes); });
  }

  /// Each row gets whole vectors of scores up to its last visible key, and -inf for what is hidden.
  void score(T* tops) const {
    multiply<T>(
        {rows_, keys_, call_.depth, matrix(call_.q, query_), matrix(call_.k, key_).transposed(), scores_, stride_});
    const bool adjusted = call_.mask.data || call_.bias.data;
    if (adjusted) apply_bias_and_mask();
    const V scale = adjusted ? 1 : call_.scale;
    for (int64_t r = 0; r < rows_; ++r) {
      T* row = scores_ + r * stride_;
      V top = formula::kLowestScore<T>;
      for_vectors<T>(visible(r), [&](int64_t j, int64_t lanes) REEL_LAMBDA {
        V scores = V::load(row + j) * scale;
        if (lanes < V::kWidth) scores = select(V::first_lanes(lanes), scores, -formula::kInfinity);
        scores.store(row + j);
        top = fast_max(top, scores);
      });
      if (tops) tops[r] = top.largest().first();
    }
  }

  void apply_bias_and_mask() const {
    const T scale = static_cast<T>(call_.scale), hidden = -static_cast<T>(formula::kInfinity);
    const T* bias = call_.bias.data ? head_row<T>(call_, call_.bias, head_, query_) + key_ : nullptr;
    const uint8_t* mask = call_.mask.data ? head_row<uint8_t>(call_, call_.mask, head_, query_) + key_ : nullptr;
    for (int64_t r = 0; r < rows_; ++r) {
      T* row = scores_ + r * stride_;
      const int64_t seen = visible(r);
      for_vectors<T>(seen, [&](int64_t j, int64_t lanes) REEL_LAMBDA {
        const V addend = bias ? V::load(bias + r * call_.bias.row_stride + j, lanes) : V(0);
        formula::biased_score(V::load(row + j), V(scale), addend).store(row + j);
      });
      if (!mask) continue;
      const uint8_t* kept = mask + r * call_.mask.row_stride;
#pragma omp simd
      for (int64_t j = 0; j < seen; ++j) {
        const T value = row[j];
        row[j] = kept[j] ? value : hidden;
      }
    }
  }

  /// What dropout multiplies the weights of row `r` by, in whole vectors.
  void draw_dropout(int64_t r, T* factors) const {
    const auto threshold = static_cast<float>(call_.dropout);
    const auto gain = static_cast<T>(dropout_gain(call_.dropout));
    const int64_t quads = ceil_div(visible(r), 16) * 4;
    for (int64_t quad = 0; quad < quads; ++quad) {
      const RandomBlock block = dropout_block(call_, head_, query_ + r, key_ / 4 + quad);
      REEL_UNROLL
      for (int i = 0; i < 4; ++i) factors[4 * quad + i] = block.uniform<float>(i) < threshold ? T{} : gain;
    }
  }

  const AttentionCall& call_;
  int64_t head_, query_, rows_, key_, end_, keys_, stride_;
  T *scores_, *score_grads_, *summaries_;
};

/// Takes pieces from both ends in turn. Under a causal mask their costs differ, and this evens out every range.
int64_t zigzag(int64_t turn, int64_t count) { return turn % 2 == 0 ? turn / 2 : count - 1 - turn / 2; }

int64_t work_of(const AttentionCall& call) {
  const int64_t depths = call.depth + call.value_depth;
  return call.batches * call.heads * call.keys * (call.queries * (depths / 8 + 4) + depths);
}

/// Calls `task(head, piece, room)` for `pieces` of each head. The room holds two tiles.
template <class T, class Task>
Status for_heads(const AttentionCall& call, const ScoreTiling& tiling, int64_t pieces, int64_t work, Task task) {
  const int64_t tasks = call.batches * call.heads * pieces, room_size = 2 * tiling.rows * tiling.stride;
  const int parts = parts_for(work, tasks);
  T* rooms = static_cast<T*>(scratch(parts * room_size * int64_t{sizeof(T)}));
  if (!rooms || !has_workspace()) return Status::out_of_memory;
  parallel_for(tasks, parts, [&](int64_t begin, int64_t end, int part) {
    for (int64_t i = begin; i < end; ++i) task(i / pieces, zigzag(i % pieces, pieces), rooms + part * room_size);
  });
  return Status::ok;
}

/// Calls `visit(tile)` along one band of queries.
template <class T, class Visit>
Status for_bands(const AttentionCall& call, const ScoreTiling& tiling, Visit visit) {
  return for_heads<T>(call, tiling, tiling.bands, work_of(call), [&](int64_t head, int64_t band, T* room) {
    for (int64_t key = 0;; key += kTileKeys) {
      const ScoreTile<T> tile(call, tiling, head, band, key, room);
      if (tile.is_empty()) return;
      visit(tile);
    }
  });
}

template <class T>
Status attend_backward(const AttentionCall& call) {
  const ScoreTiling tiling(call);
  const int64_t work = 2 * work_of(call), strips = ceil_div(call.keys, kTileKeys);
  // A thread that has a whole head finds all three gradients from each tile. Threads that share one would write to the
  // same queries, so those get a pass of their own.
  const bool shares_heads = strips > 1 && 2 * call.batches * call.heads <= parts_for(work);
  const auto run_strip = [&](int64_t head, int64_t strip, T* room) {
    const int64_t first = strip * kTileKeys, end = smaller(first + kTileKeys, call.keys);
    const int64_t seen = call.causal ? call.query_offset + call.queries : end;
    for (int64_t unseen = first > seen ? first : seen; unseen < end; ++unseen) {
      __builtin_memset(head_row<T>(call, call.k_grad, head, unseen), 0, call.depth * sizeof(T));
      __builtin_memset(head_row<T>(call, call.v_grad, head, unseen), 0, call.value_depth * sizeof(T));
    }
    for (int64_t band = tiling.bands - 1; band >= 0; --band) {
      const ScoreTile<T> tile(call, tiling, head, band, first, room);
      if (tile.is_empty()) return;
      tile.differentiate();
      tile.give_to_keys();
      if (!shares_heads) tile.give_to_queries();
    }
  };
  if (!shares_heads) {
    return for_heads<T>(call, tiling, 1, work, [&](int64_t head, int64_t /*piece*/, T* room) {
      for (int64_t strip = 0; strip < strips; ++strip) run_strip(head, strip, room);
    });
  }
  if (const Status status = for_heads<T>(call, tiling, strips, work, run_strip); status != Status::ok) return status;
  return for_bands<T>(call, tiling, [](const ScoreTile<T>& tile) {
    tile.differentiate();
    tile.give_to_queries();
  });
}

}  // namespace

Status attention(const AttentionCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    return for_bands<T>(call, ScoreTiling(call), [](const ScoreTile<T>& tile) { tile.forward(); });
  });
}

Status attention_backward(const AttentionCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return attend_backward<T>(call); });
}

}  // namespace reel::detail::cpu::REEL_TIER
