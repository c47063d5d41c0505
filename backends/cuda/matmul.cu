// Products, by cuBLAS.

#include <cublas_v2.h>
#include <ucontext.h>

#include <exception>
#include <optional>

#include "graph.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

/// What cuBLAS recommends for Hopper. With a workspace of ours it allocates nothing during a step.
constexpr int64_t kWorkspaceBytes = 32 << 20;

bool lacked_memory(cublasStatus_t status) { return status == CUBLAS_STATUS_ALLOC_FAILED; }

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  (void)cudaGetLastError();
  if (lacked_memory(status)) throw Status::out_of_memory;
  fail(call, cublasGetStatusString(status));
}

cublasStatus_t direct(cublasHandle_t handle, cudaStream_t to, void* workspace) {
  const cublasStatus_t status = cublasSetStream(handle, to);  // First, since it resets the workspace.
  return status == CUBLAS_STATUS_SUCCESS ? cublasSetWorkspace(handle, workspace, kWorkspaceBytes) : status;
}

void make_handle(Blas& blas) {
  empty_cache();  // cuBLAS allocates for itself here, and would not retry.
  void* workspace = nullptr;
  cublasHandle_t handle = nullptr;
  allocate(kWorkspaceBytes, &workspace);
  try {
    check_blas(cublasCreate(&handle), "cublasCreate");
    check_blas(direct(handle, context().stream, workspace), "cublasSetStream");
  } catch (Status) {
    if (handle) (void)cublasDestroy(handle);
    release(workspace, kWorkspaceBytes);
    throw;
  }
  blas.handle = handle;
  blas.workspace = workspace;
}

/// While it lives, products go into the graph that is being captured. They get a workspace of the graph's, since a
/// launch may come between the kernels of another thread's product. It has the usual size, so cuBLAS picks the usual
/// algorithm.
class CapturedProducts {
 public:
  explicit CapturedProducts(Blas& blas) : restore_{blas} {
    check_blas(direct(blas.handle, stream(), workspace_.data()), "cublasSetStream");
  }

 private:
  struct Restore {
    Blas& blas;
    ~Restore() { (void)direct(blas.handle, context().stream, blas.workspace); }
  };
  Scratch<char> workspace_{kWorkspaceBytes};
  Restore restore_;
};

/// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
struct Transposed {
  cublasOperation_t operation;
  int64_t leading;

  Transposed(const Matrix& matrix, int64_t columns) {
    const bool row_major = matrix.column_stride == 1 && matrix.row_stride >= columns;
    operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    leading = row_major ? matrix.row_stride : matrix.column_stride;
  }
};

void multiply_matrices(Blas& blas, const Gemm& call) {
  if (!blas.handle) make_handle(blas);
  std::optional<CapturedProducts> captured;
  if (capturing()) captured.emplace(blas);

  const bool wide = call.dtype == DType::f64;
  const cudaDataType type = wide ? CUDA_R_64F : CUDA_R_32F;
  const cublasComputeType_t narrow_compute = *blas.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const cublasComputeType_t compute = wide ? CUBLAS_COMPUTE_64F : narrow_compute;
  const float narrow_alpha = static_cast<float>(call.alpha), narrow_beta = static_cast<float>(call.beta);
  const void* alpha = wide ? static_cast<const void*>(&call.alpha) : &narrow_alpha;
  const void* beta = wide ? static_cast<const void*>(&call.beta) : &narrow_beta;

  // The transpose of the result is that of b times that of a.
  const Transposed a(call.a, call.k), b(call.b, call.n);
  const auto multiply = [&] {
    if (call.batches == 1) {
      return cublasGemmEx_64(blas.handle, b.operation, a.operation, call.n, call.m, call.k, alpha, call.b.data, type,
                             b.leading, call.a.data, type, a.leading, beta, call.out, type, call.out_row_stride,
                             compute, CUBLAS_GEMM_DEFAULT);
    }
    return cublasGemmStridedBatchedEx_64(blas.handle, b.operation, a.operation, call.n, call.m, call.k, alpha,
                                         call.b.data, type, b.leading, call.b.batch_stride, call.a.data, type,
                                         a.leading, call.a.batch_stride, beta, call.out, type, call.out_row_stride,
                                         call.out_batch_stride, call.batches, compute, CUBLAS_GEMM_DEFAULT);
  };
  cublasStatus_t status = multiply();
  if (lacked_memory(status)) {
    empty_cache();
    status = multiply();
  }
  check_blas(status, "cublasGemm");
}

struct Job {
  Blas& blas;
  const Gemm& call;
  std::exception_ptr failure = {};
};
constinit thread_local Job* job = nullptr;  // makecontext passes no pointers.

void run_job() {
  try {
    multiply_matrices(job->blas, job->call);
  } catch (...) {
    job->failure = std::current_exception();
  }
}

}  // namespace

// cuBLAS puts 66 KB on the stack, which is more than a caller on a fiber has. So it runs on one of its own.
void gemm(const Gemm& call) {
  constexpr std::size_t kStackBytes = 1 << 20;
  Blas& blas = context().blas;
  const std::lock_guard lock(blas.mutex);
  if (!blas.stack) blas.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  Job own{blas, call};
  ucontext_t caller, callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = blas.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  callee.uc_link = &caller;
  makecontext(&callee, run_job, 0);
  job = &own;
  swapcontext(&caller, &callee);
  job = nullptr;
  if (own.failure) std::rethrow_exception(own.failure);
}

void matmul(const MatmulCall& call) {
  if (call.bias) repeat_row(call.dtype, call.bias, call.out, call.batches * call.m, call.n);
  gemm({call.dtype, call.batches, call.m, call.n, call.k, call.a, call.b, call.out, call.m * call.n, call.n, 1,
        call.bias || call.accumulate ? 1.0 : 0.0});
}

}  // namespace reel::detail::gpu
