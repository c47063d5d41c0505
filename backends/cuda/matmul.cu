// Products, by cuBLAS.

#include <cublas_v2.h>
#include <ucontext.h>

#include <exception>
#include <optional>

#include "../formulas/formula.hpp"
#include "graph.hpp"
#include "kernels.hpp"
#include "thread.hpp"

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

// cuBLAS puts 66 KB on the stack, which is more than a caller on a fiber has. So it runs on one of its own.
void multiply_on_own_stack(const Gemm& call) {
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

/// An element of a b, in which a factor of 0 beats an infinite or NaN one.
template <class T>
REEL_DEVICE T absorbing_dot(const Gemm& call, int64_t batch, int64_t row, int64_t column) {
  using Wide = Scalar<double>;  // One thread adds up the whole depth, which in f32 would lose digits.
  const T* a = static_cast<const T*>(call.a.data) + batch * call.a.batch_stride + row * call.a.row_stride;
  const T* b = static_cast<const T*>(call.b.data) + batch * call.b.batch_stride + column * call.b.column_stride;
  Wide sum = 0;
  for (int64_t k = 0; k < call.k && !isnan(sum); ++k) {
    sum = formula::absorbing_fma<Wide>(a[k * call.a.column_stride], b[k * call.b.row_stride], sum);
  }
  return static_cast<T>(sum.value);
}

/// The side of the square of a result that one block mends.
constexpr int kMendedSide = 32;

/// Computes again the elements of a product that came out as NaN. cuBLAS has left the product in `call.out` or, if it
/// is to be added to that, in the dense array `apart`.
template <class T>
REEL_KERNEL void mend_product(const Gemm __grid_constant__ call, const T* apart) {
  const int64_t across = ceil_div(call.n, kMendedSide), down = ceil_div(call.m, kMendedSide), block = blockIdx.x;
  const int64_t batch = block / across / down, top = block / across % down * kMendedSide,
                left = block % across * kMendedSide;
  const int thread = static_cast<int>(threadIdx.x);
  const auto place = [&](int64_t row, int64_t column) {
    return row < call.m && column < call.n
               ? static_cast<T*>(call.out) + batch * call.out_batch_stride + row * call.out_row_stride + column
               : nullptr;
  };
  if (!apart) {
    // An infinite or NaN factor spoils a whole row or column, so it shows in the square's first column or row.
    const T* edge = nullptr;
    if (thread < 2 * kMendedSide)
      edge = thread < kMendedSide ? place(top, left + thread) : place(top + thread - kMendedSide, left);
    if (__syncthreads_or(edge && *edge - *edge != 0 ? 1 : 0) == 0) return;
  }
  for (int i = thread; i < kMendedSide * kMendedSide; i += kBlock) {
    const int64_t row = top + i / kMendedSide, column = left + i % kMendedSide;
    T* out = place(row, column);
    if (!out) continue;
    T product = apart ? apart[(batch * call.m + row) * call.n + column] : *out;
    if (product != product) product = absorbing_dot<T>(call, batch, row, column);
    *out = apart ? static_cast<T>(call.beta) * *out + product : product;
  }
}

/// cuBLAS spreads a NaN whatever the other factor is, so its result is mended afterwards.
template <class T>
void multiply_absorbing(const Gemm& call) {
  // A NaN that is added to `out` would destroy its old value.
  const Scratch<T> apart(call.beta != 0 ? call.batches * call.m * call.n : 0);
  multiply_on_own_stack(apart.data() ? Gemm{call.dtype, call.batches, call.m, call.n, call.k, call.a, call.b,
                                            apart.data(), call.m * call.n, call.n}
                                     : call);
  launch(mend_product<T>, {call.batches * ceil_div(call.m, kMendedSide) * ceil_div(call.n, kMendedSide)}, call,
         apart.data());
}

}  // namespace

void gemm(const Gemm& call) {
  if (!call.zero_absorbs) return multiply_on_own_stack(call);
  on_float(call.dtype, [&]<class T>(T) { multiply_absorbing<T>(call); });
}

void matmul(const MatmulCall& call) {
  if (call.bias) repeat_row(call.dtype, call.bias, call.out, call.batches * call.m, call.n);
  gemm({call.dtype, call.batches, call.m, call.n, call.k, call.a, call.b, call.out, call.m * call.n, call.n, 1,
        call.bias || call.accumulate ? 1.0 : 0.0, call.zero_absorbs});
}

}  // namespace reel::detail::gpu
