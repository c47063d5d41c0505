// Column-major products, with the argument checks of BLAS.

#include <sanitizer/asan_interface.h>

#include "include/cublas_v2.h"
#include "machine.hpp"

#pragma weak __asan_region_is_poisoned

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace {

struct ColumnMajor {
  const void* data;
  cublasOperation_t operation;
  int64_t rows, columns;  ///< After the operation.
  int64_t leading, batch_stride;

  int64_t row_stride() const { return operation == CUBLAS_OP_N ? 1 : leading; }
  int64_t column_stride() const { return operation == CUBLAS_OP_N ? leading : 1; }
  bool is_valid() const {
    return leading >= std::max<int64_t>(1, operation == CUBLAS_OP_N ? rows : columns) &&
           emulation::is_device_memory(data);
  }

  /// One matrix of the batch. Its bounds are checked here, so that the loops need no sanitizer.
  template <class T>
  T* matrix(int64_t batch) const {
    T* first = const_cast<T*>(static_cast<const T*>(data)) + batch * batch_stride;
    const int64_t span = rows * columns == 0 ? 0 : (rows - 1) * row_stride() + (columns - 1) * column_stride() + 1;
    if (&__asan_region_is_poisoned && __asan_region_is_poisoned(first, span * sizeof(T))) {
      emulation::violation("an operand of cuBLAS reaches past its allocation");
    }
    return first;
  }
};

template <class T>
void multiply(const ColumnMajor& a, const ColumnMajor& b, const ColumnMajor& c, int64_t batch, T alpha, T beta) {
  const T *left = a.matrix<T>(batch), *right = b.matrix<T>(batch);
  T* out = c.matrix<T>(batch);
  const int64_t left_step = a.column_stride(), right_step = b.row_stride();
  for (int64_t j = 0; j < c.columns; ++j) {
    for (int64_t i = 0; i < c.rows; ++i) {
      const T *row = left + i * a.row_stride(), *column = right + j * b.column_stride();
      T sum = 0;
      for (int64_t k = 0; k < a.columns; ++k) sum += row[k * left_step] * column[k * right_step];
      T& entry = out[i + j * c.leading];
      entry = beta == 0 ? alpha * sum : alpha * sum + beta * entry;
    }
  }
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter" : "the function failed";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {stream, nullptr};  // As in cuBLAS, the workspace is reset.
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t /*bytes*/) {
  const bool valid = emulation::is_device_memory(workspace) && reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  if (valid) handle->workspace = workspace;
  return valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                                             int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                                             cudaDataType a_type, int64_t lda, long long a_stride, const void* b,
                                             cudaDataType b_type, int64_t ldb, long long b_stride, const void* beta,
                                             void* c, cudaDataType c_type, int64_t ldc, long long c_stride,
                                             int64_t batches, cublasComputeType_t compute,
                                             cublasGemmAlgo_t /*algorithm*/) {
  const ColumnMajor left{a, a_op, m, k, lda, a_stride}, right{b, b_op, k, n, ldb, b_stride};
  const ColumnMajor out{c, CUBLAS_OP_N, m, n, ldc, c_stride};
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  if (a_type != b_type || a_type != c_type || wide != (a_type == CUDA_R_64F) || std::min({m, n, k, batches}) < 0 ||
      !left.is_valid() || !right.is_valid() || !out.is_valid()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (emulation::machine.free_bytes < emulation::machine.bytes_to_load_code) return CUBLAS_STATUS_ALLOC_FAILED;
  if (batches > 1 && c_stride == 0) emulation::violation("the results of a batch of products overlap");
  void* const workspace = handle->workspace;
  if (!workspace) emulation::violation("only products with a workspace of the caller's are emulated");
  // The factors are read at the call, also for a graph.
  const auto read = [&](const void* x) {
    return wide ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
  };
  const cudaError_t error = emulation::launch_library(handle->stream, [=, alpha = read(alpha), beta = read(beta)] {
    std::memset(workspace, 0xFF, 256);  // It spoils whatever else is kept there.
    emulation::machine.counts.tf32_products += compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    for (int64_t batch = 0; batch < batches; ++batch) {
      wide ? multiply<double>(left, right, out, batch, alpha, beta)
           : multiply<float>(left, right, out, batch, static_cast<float>(alpha), static_cast<float>(beta));
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
