#pragma once

// The kernel families, which may also call each other. calls.hpp says what each does.

#include "runtime.hpp"

namespace reel::detail::gpu {

void map(const MapCall& call);
void reduce(const ReduceCall& call);
void scan(const ScanCall& call);
void topk(const TopkCall& call);
void search(const SearchCall& call);
void nonzero(const NonzeroCall& call);
void gather(const IndexCall& call);
void scatter(const IndexCall& call);
void iota(const IotaCall& call);
void random(const RandomCall& call);
void dropout(const DropoutCall& call);
void matmul(const MatmulCall& call);
void softmax(const SoftmaxCall& call);
void softmax_backward(const SoftmaxCall& call);
void class_loss(const ClassLossCall& call);
void class_loss_backward(const ClassLossCall& call);
void step(const StepCall& call);
void confusion(const ConfusionCall& call);
void convolve(const ConvolutionCall& call);
void convolve_transposed(const ConvolutionCall& call);
void convolve_to_weight(const ConvolutionCall& call);
void pool(const PoolCall& call);
void unpool(const PoolCall& call);
void batch_norm(const BatchNormCall& call);
void row_norm(const RowNormCall& call);
void row_norm_backward(const RowNormCall& call);
void attention(const AttentionCall& call);
void attention_backward(const AttentionCall& call);
void recurrence(const RecurrenceCall& call);
void recurrence_backward(const RecurrenceCall& call);

/// Transposes each of a batch of dense matrices, which have `rows` and `columns` in `from`.
void transpose(DType dtype, const void* from, void* to, int64_t batches, int64_t rows, int64_t columns);
/// Sets each of the `rows` of a dense matrix to `row`.
void repeat_row(DType dtype, const void* row, void* to, int64_t rows, int64_t columns);

/// out = alpha a b + beta out, by cuBLAS. The rows of `out` may lie apart. With beta 0, `out` is not read.
struct Gemm {
  DType dtype;
  int64_t batches, m, n, k;
  Matrix a, b;  ///< As in MatmulCall.
  void* out;
  int64_t out_batch_stride, out_row_stride;
  double alpha = 1, beta = 0;
  bool zero_absorbs = false;  ///< As in MatmulCall. It takes one more launch, and an alpha of 1.
};

void gemm(const Gemm& call);

}  // namespace reel::detail::gpu
