#pragma once

// The arguments of each kernel family. Pointers are in the back end's own memory and, unless strides come with them,
// dense and row-major. Sizes and strides count elements. The caller has checked everything but the values of indices.

#include <cstdint>

#include "dtype.hpp"

namespace reel::detail::backend {

inline constexpr int kMaxRank = 8;
inline constexpr int kMaxMapInputs = 5;

enum class [[nodiscard]] Status : uint8_t { ok, out_of_memory, bad_index, device_error };

/// The details of a status other than ok.
struct Failure {
  const char* what;  ///< For bad_index the op's name, else a description.
  int64_t value, position, limit;
};

template <class Call>
using Kernel = Status (*)(const Call&);

/// A dense array seen as (outer, length, inner). A line runs along `length`; a position is one (outer, inner) pair.
struct Lines {
  int64_t outer, length, inner;
};

struct MapOperand {
  void* data;  ///< Null for a constant.
  DType dtype;
  alignas(8) unsigned char constant[8];  ///< One element of `dtype`, so that a plain number needs no upload.
  int64_t strides[kMaxRank];
};

/// out = formula(in...), element by element; also every copy, cast and fill. Inputs are converted to `dtype`, and the
/// result from it. `out` may be one of the inputs. The shape is not empty, its last axis has the smallest stride of
/// `out`, and those that can merge are merged, so a dense call has rank 1.
struct MapCall {
  int kernel;   ///< See formulas.hpp.
  DType dtype;  ///< Never boolean, which computes as u8.
  int inputs;
  int rank;
  int64_t shape[kMaxRank];
  MapOperand out;
  MapOperand in[kMaxMapInputs];
};

enum class ReduceOp : uint8_t { sum, prod, max, min, norm, squares, argmax, argmin };

/// One result per position, from lines that are not empty. It is i64 for argmax and argmin (the first of equals) and
/// for integer sums and products, else `dtype`. NaN wins every comparison. `squares` is their sum, and `norm`
/// its root. No float overflows on the way to a result that fits.
struct ReduceCall {
  ReduceOp op;
  DType dtype;  ///< Never boolean.
  Lines lines;
  const void* x;
  void* out;
  double divisor = 1;  ///< Divides a sum of floats or of squares, before the root.
};

/// Running sums or products along each line, accumulated in f64 or i64.
struct ScanCall {
  ReduceOp op;  ///< sum or prod.
  DType dtype;  ///< f32, f64 or i64.
  Lines lines;
  bool reverse;
  bool exclusive;  ///< Leaves each element out of its own result.
  const void* x;
  void* out;
};

/// The indices of the `k` largest or smallest entries of each row, best first. NaN is largest; equals keep their order.
struct TopkCall {
  DType dtype;  ///< Never boolean.
  int64_t rows, length, k;
  bool largest;
  const void* x;
  int64_t* indices;
};

/// For each of a row's `count` values, how many entries of that row of `sorted` come before it. NaN is largest.
struct SearchCall {
  DType dtype;  ///< Never boolean.
  int64_t rows, length, count;
  bool after_equals;
  const void* sorted;
  const void* values;
  int64_t* indices;
};

/// Pairs table[o, index(o, j, i), i] with picked[o, j, i]. Gather reads the table. Scatter adds to it, or overwrites
/// it, in order of j.
struct IndexCall {
  const char* op;        ///< Named when an index is out of range.
  DType dtype;           ///< Never boolean.
  Lines lines;           ///< The table's shape. Only its length may be 0.
  int64_t count;         ///< The length of `picked`.
  const int64_t* index;  ///< If it is null, a gather picks all entries, from the last to the first.
  bool per_element;      ///< Whether `index` has the shape of `picked`, or just `count` entries.
  void* table;
  void* picked;
  bool overwrites = false;
};

/// The places of the `count` nonzero bytes among `length`, in rising order.
struct NonzeroCall {
  int64_t length, count;
  const uint8_t* mask;
  int64_t* places;
};

/// 0, 1, 2, ...
struct IotaCall {
  int64_t count;
  int64_t* out;
};

/// With a `count` above this, scatter_add adds f32 in f64, since very many terms may meet in one place.
inline constexpr int64_t kLongestNarrowSum = 64;

struct Matrix {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

/// out = a b (+ bias) (+ out), for floats, with no size 0. In each matrix one stride is 1, and the other at least the
/// length of that axis, as BLAS wants. A batch stride may be 0.
struct MatmulCall {
  DType dtype;
  int64_t batches, m, n, k;
  Matrix a, b;
  void* out;
  const void* bias = nullptr;  ///< One entry per column.
  bool accumulate = false;     ///< Never with a bias.
  bool zero_absorbs = false;   ///< For gradients: a term with a factor of 0 is 0, even if the other is infinite or NaN.
  // Only on the CPU, for compiled functions.
  bool rectifies = false;      ///< Applies ReLU to the result.
  const void* gate = nullptr;  ///< Or ReLU's derivative: the result is kept where this, shaped like it, is positive.
};

/// Whether the CPU takes dot products for it, since its tiles would be mostly padding. They sum in another order.
REEL_INLINE bool multiplies_by_dots(int64_t m, int64_t n, int64_t k, int64_t a_column_stride, int64_t b_row_stride) {
  const int64_t few = m < n ? m : n;
  return a_column_stride == 1 && b_row_stride == 1 && (few <= 3 || m * n <= 64) && k >= 32 * few;
}

enum class Distribution : uint8_t { uniform, normal, integer };

/// A seed and a stream in the back end's own memory. If a call has one, it counts in place of the call's own two: a
/// captured graph freezes its arguments, but reads memory anew at each launch.
using LiveStream = const uint64_t*;

/// Element i depends only on (seed, stream, i): see random.hpp.
struct RandomCall {
  Distribution distribution;
  DType dtype;  ///< i64 for `integer`, else a float.
  uint64_t seed, stream;
  uint64_t range;  ///< Integers are below it.
  int64_t count;
  void* out;
  LiveStream live = nullptr;
};

/// out = x times dropout_gain, but 0 wherever the stream's uniform f32 is below `probability`. So a seed drops the same
/// elements in both dtypes, and the backward pass needs no mask.
struct DropoutCall {
  DType dtype;
  uint64_t seed, stream;
  double probability;
  int64_t count;
  const void* x;
  void* out;  ///< It may be `x`.
  LiveStream live = nullptr;
};

enum class SoftmaxOp : uint8_t { softmax, log_softmax, logsumexp };

/// Forward: `values` is the input, and logsumexp writes one element per position.
/// Backward, not for logsumexp: `values` is the forward's result, and `out` may be `grad`.
struct SoftmaxCall {
  SoftmaxOp op;
  DType dtype;
  Lines lines;
  const void* values;
  const void* grad;
  void* out;
};

enum class Scores : uint8_t { logits, log_probabilities, probabilities };

/// A loss over the classes that run along each line; no size is 0. Labels go with logits or log-probabilities, and a
/// dense target with logits or probabilities. A dropped position gives 0 whatever it holds, a bad label included.
struct ClassLossCall {
  const char* op;  ///< Named when a label is out of range.
  Scores scores;
  DType dtype;
  Reduction reduction;
  Lines lines;
  const void* x;
  const int64_t* labels;  ///< One per position, or null.
  const void* dense;      ///< Shaped like x, or null.
  const void* weight;     ///< One per class, or null.
  const bool* mask;       ///< One per position, or null.
  int64_t ignore_index;
  double smoothing;  ///< 0 with log-probabilities.
  /// Forward writes it and backward reads it. Element 0 is the factor that the reduction applies: 1, or for a mean
  /// 1 / divisor, or 0 if the divisor is 0. With logits, room for two elements per position follows.
  void* cache;
  const void* grad;  ///< Backward only: the gradient of the loss.
  void* out;         ///< Forward: the loss, one element or one per position. Backward: the gradient of x.
};

enum class StepRule : uint8_t { sgd, sgd_momentum, adam, rmsprop, adadelta };

/// What one parameter's update depends on. formulas/optimizers.hpp says what each rule reads.
template <class T>
struct StepSettings {
  T lr, beta1, beta2, rest1, rest2, eps;  ///< rest = 1 - beta, rounded once.
  T weight_decay;                         ///< Added to the gradient, times the parameter.
  T decay;                                ///< The share of the parameter that AdamW takes away.
  T correction;                           ///< Multiplies the root of Adam's second moment.
  bool nesterov;
};

struct StepTensor {
  void* parameter;
  const void* gradient;
  void* state[2];  ///< As many as the rule has.
  int64_t count;
  StepSettings<double> settings;
};

/// One optimizer step for several parameters. The list itself is in host memory.
struct StepCall {
  StepRule rule;
  DType dtype;
  const StepTensor* tensors;
  int64_t count;
  /// For a captured graph: one per tensor, in the back end's own memory, in place of their `settings`.
  const StepSettings<double>* live = nullptr;
};

/// Adds each sample's weight, or 1, to out[label, prediction].
struct ConfusionCall {
  DType dtype;  ///< Of `weights` and `out`: i64, or with weights f64.
  int64_t count, classes;
  const int64_t* labels;
  const int64_t* predictions;
  const void* weights;
  void* out;
};

}  // namespace reel::detail::backend
