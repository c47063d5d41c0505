#pragma once

// The kernel families, which may also call each other. calls.hpp says what each does.

#include "runtime.hpp"

namespace reel::gpu {

void map(const MapCall& call);
void reduce(const ReduceCall& call);
void scan(const ScanCall& call);
void topk(const TopkCall& call);
void search(const SearchCall& call);
void gather(const IndexCall& call);
void scatter_add(const IndexCall& call);
void iota(int64_t* out, int64_t count);
void random(const RandomCall& call);
void dropout(const DropoutCall& call);
void matmul(const MatmulCall& call);
void softmax(const SoftmaxCall& call);
void softmax_backward(const SoftmaxCall& call);
void class_loss(const ClassLossCall& call);
void class_loss_backward(const ClassLossCall& call);
void step(const StepCall& call);
void confusion(const ConfusionCall& call);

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
};

void gemm(const Gemm& call);

}  // namespace reel::gpu
