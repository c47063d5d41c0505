#include "linalg.hpp"

#include <array>
#include <cfloat>
#include <cmath>

#include "../../backends/cpu/linalg.hpp"
#include "apply.hpp"
#include "creation.hpp"
#include "elementwise.hpp"
#include "indexing.hpp"
#include "op.hpp"
#include "products.hpp"
#include "shape.hpp"

namespace reel::linalg {

using namespace detail;

namespace {

using core::Array;
using core::fail;
using cpu::Linalg;
using tape::Backward;
using tape::input_bit;

Tensor transposed(const Tensor& x) { return transpose(x, -1, -2); }
Shape batch_of(const Shape& shape) { return shape.without(shape.rank() - 1).without(shape.rank() - 2); }
Shape with_matrix(const Shape& batch, int64_t rows, int64_t columns) {
  return batch.inserting(batch.rank(), rows).inserting(batch.rank() + 1, columns);
}
Tensor identity_like(const Tensor& a) { return eye(a.size(-1), {a.dtype()}); }

DType check_matrices(const char* op, tape::Inputs inputs, bool is_square = true) {
  const DType dtype = tape::common_float(op, inputs);
  const Tensor& a = *inputs[0];
  if (a.device().is_cuda()) {
    fail("{}: linear algebra runs on the CPU, but the tensor is on {}. Move it with to(Device::cpu()).", op,
         a.device());
  }
  if (a.ndim() < 2 || (is_square && a.size(-1) != a.size(-2))) {
    fail("{}: expected {}matrices on the last two axes, got shape {}", op, is_square ? "square " : "", a.shape());
  }
  return dtype;
}

[[noreturn]] void throw_unfit(const char* op, const Shape& batch, int64_t entry, const char* fault) {
  Shape place = batch;
  for (int axis = batch.rank() - 1; axis >= 0; entry /= batch[axis--]) place[axis] = entry % batch[axis];
  fail("{}: the matrix{} {}", op, batch.empty() ? "" : core::text(" at batch entry {}", place), fault);
}

backend::Status factorize(const core::HostCall& call) {
  const auto kind = static_cast<Linalg>(call.numbers[0]);
  const Shape batch = batch_of(call.shape);
  const int64_t entry =
      cpu::linalg({kind, static_cast<DType>(call.numbers[1]), batch.product(0, batch.rank()), call.shape[batch.rank()],
                   call.numbers[2], call.in, call.out, call.numbers[3] != 0});
  if (entry == cpu::kLinalgOutOfMemory) fail("{}: out of memory", call.text);
  if (entry == cpu::kAllSucceeded) return backend::Status::ok;
  throw_unfit(call.text, batch, entry,
              kind == Linalg::cholesky ? "is not positive definite. A small multiple of eye() may make it so."
                                       : "is singular, to the precision of its dtype");
}

void run(const char* op, Linalg kind, const Array& a, int64_t columns, const Array& out, bool zero_absorbs = false) {
  if (a.count() == 0 || out.count() == 0) return;
  const Array dense = core::contiguous(a, out.dtype());
  core::launch(out.backend(), factorize,
               core::HostCall{op,
                              dense.address(),
                              out.address(),
                              a.shape(),
                              {static_cast<int>(kind), static_cast<int>(out.dtype()), columns, zero_absorbs}});
}

struct Solving {
  Linalg kind;
  const char* op;             ///< What the user called.
  bool zero_absorbs = false;  ///< For gradients; see LinalgCall.
};

Tensor solve_matrices(const Tensor& a, const Tensor& b, Solving how);

void solve_backward(Backward& pass) {
  const Solving how = pass.attributes<Solving>();
  const Linalg kind = how.kind;
  const Linalg mirrored = kind == Linalg::solve         ? kind
                          : kind == Linalg::solve_lower ? Linalg::solve_upper
                                                        : Linalg::solve_lower;
  const Tensor of_b = solve_matrices(transposed(pass.input(0)), pass.grad(), {mirrored, how.op, true});
  pass.give(1, of_b);
  if (!pass.wants(0)) return;
  const Tensor of_a = -absorbing_matmul(of_b, transposed(pass.result()));
  pass.give(0, kind == Linalg::solve ? of_a : kind == Linalg::solve_lower ? tril(of_a) : triu(of_a));
}

constexpr tape::Op kSolve{"solve", solve_backward};

Tensor solve_matrices(const Tensor& a, const Tensor& b, Solving how) {
  const int64_t n = a.size(-1), columns = b.size(-1);
  const Shape batch = core::broadcast(how.op, batch_of(a.shape()), batch_of(b.shape()));
  if (a.ndim() == 2 && b.ndim() > 2) {
    // One matrix is factorised once, for the right-hand sides of the whole batch.
    const Tensor moved = transpose(b, 0, -2);
    return transpose(reshape(solve_matrices(a, flatten(moved, 1), how), moved.shape()), 0, -2).contiguous();
  }
  Array x(with_matrix(batch, n, columns), core::promote(a.dtype(), b.dtype()), core::cpu_backend());
  core::copy_into(x, b.array());
  run(how.op, how.kind, a.array().expanded(with_matrix(batch, n, n)), columns, x, how.zero_absorbs);
  return tape::record(kSolve, std::move(x), {&a, &b}, {.inputs = input_bit(0), .result = a.requires_grad()}, how);
}

/// Calls `f` with the right-hand sides as matrices.
template <class F>
Tensor with_sides(const char* op, const Tensor& a, const Tensor& b, F f) {
  const bool is_vector = b.ndim() == 1 || b.shape() == a.shape().without(a.ndim() - 1);
  if (b.ndim() == 0 || b.size(is_vector ? -1 : -2) != a.size(-2)) {
    fail("{}: matrices of shape {} need right-hand sides with {} rows, got shape {}", op, a.shape(), a.size(-2),
         b.shape());
  }
  return is_vector ? squeeze(f(unsqueeze(b, -1)), -1) : f(b);
}

Tensor checked_solve(const Tensor& a, const Tensor& b, Solving how) {
  check_matrices(how.op, {&a, &b});
  return with_sides(how.op, a, b, [&](const Tensor& sides) { return solve_matrices(a, sides, how); });
}

/// The symmetric matrix that has the lower triangle of `x`.
Tensor mirrored_lower(const Tensor& x) { return tril(x) + transposed(tril(x, -1)); }

void cholesky_backward(Backward& pass) {
  const Tensor upper = transposed(pass.result());
  const Solving how{Linalg::solve_upper, "cholesky", true};
  const Tensor half = solve_matrices(upper, mirrored_lower(absorbing_matmul(upper, pass.grad())) / 2, how);
  const Tensor symmetric = solve_matrices(upper, transposed(half), how);
  // Only the lower triangle is read, so each entry below the diagonal stands for its mirror image too.
  pass.give(0, tril(symmetric) + tril(symmetric, -1));
}

/// The derivative of the determinant, from its minors. Unlike the inverse, it exists for a singular matrix too.
Tensor cofactors(const Tensor& a) {
  const int64_t n = a.size(-1);
  const Tensor all_entries = arange(n), kept = arange(n - 1), others = kept + (kept >= unsqueeze(all_entries, 1));
  Tensors rows;
  for (int64_t i = 0; i < n; ++i) {
    rows.push_back(
        det(transpose(tape::select_entries("det", index_select(a, -2, others[i]), a.ndim() - 1, others), -3, -2)));
  }
  return stack(rows, -2) * (1 - (unsqueeze(all_entries, 1) + all_entries) % 2 * 2);
}

Tensor per_matrix(const Tensor& x) { return x(ellipsis(), newaxis(), newaxis()); }

/// The transpose of each matrix's inverse, times that matrix's factor.
Tensor scaled_inverse(const char* op, const Tensor& factors, const Tensor& a) {
  return solve_matrices(transposed(a), scaled(identity_like(a), per_matrix(factors)), {Linalg::solve, op, true});
}

void det_backward(Backward& pass) {
  const Tensor a = pass.input(0), value = pass.result();
  if (a.numel() == 0) return pass.give(0, zeros_like(a));
  program::forbid_replay("it takes the gradient of det");
  pass.give(0, value.all().item<bool>() ? scaled_inverse("det", scaled(pass.grad(), value), a)
                                        : scaled(per_matrix(pass.grad()), cofactors(a)));
}

void slogdet_backward(Backward& pass) {
  pass.give(0, scaled_inverse("the gradient of slogdet", pass.grad(), pass.input(0)));
}

/// Of each matrix: its sign, the logarithm of its size, and the determinant itself.
std::array<Array, 3> determinants(const char* op, const Tensor& a) {
  check_matrices(op, {&a});
  const Shape batch = batch_of(a.shape());
  const Array all = core::full({batch.product(0, batch.rank()), 3}, 1, a.dtype(), core::cpu_backend());
  core::fill(all.sliced(1, 1, 1), 0);
  run(op, Linalg::determinant, a.array(), a.size(-1), all);
  const auto column = [&](int i) { return core::reshaped(core::clone(all.sliced(1, i, 1)), batch); };
  return {column(0), column(1), column(2)};
}

/// Q above the transpose of R, so that one node has both results.
QR unpacked(const Tensor& both, int64_t rows) {
  return {slice(both, -2, 0, rows), transposed(slice(both, -2, rows, INT64_MAX))};
}

void qr_backward(Backward& pass) {
  const int64_t rows = pass.input_shape(0)[pass.grad().ndim() - 2], k = pass.grad().size(-1);
  const auto [q, r] = unpacked(pass.result(), rows);
  const auto [of_q, of_r] = unpacked(pass.grad(), rows);
  const auto times = absorbing_matmul;
  // A wide matrix is a square one, and beside it columns that are q times the rest of r.
  const Tensor square = slice(r, -1, 0, k), of_rest = slice(of_r, -1, k, INT64_MAX);
  const bool is_wide = of_rest.size(-1) > 0;
  const Tensor total = is_wide ? of_q + times(q, times(slice(r, -1, k, INT64_MAX), transposed(of_rest))) : of_q;
  const Tensor mixed = times(square, transposed(slice(of_r, -1, 0, k))) - times(transposed(total), q);
  const Tensor first = transposed(solve_matrices(square, transposed(total + times(q, mirrored_lower(mixed))),
                                                 {Linalg::solve_upper, "the gradient of qr", true}));
  pass.give(0, is_wide ? cat({first, times(q, of_rest)}, -1) : first);
}

/// `r` is from the QR factorisation of matrices with this many rows.
void require_full_rank(const Tensor& r, int64_t rows) {
  const auto throw_if_any = [](const core::HostCall& call) {
    const std::span flags(static_cast<const bool*>(call.in), call.numbers[0]);
    const auto first = std::ranges::find(flags, true);
    if (first == flags.end()) return backend::Status::ok;
    throw_unfit(call.text, call.shape, first - flags.begin(), "does not have full rank, to the precision of its dtype");
  };
  const auto refuse = [&](const Tensor& is_lacking) {
    const Array flags = core::contiguous(is_lacking.any(-1).array());
    core::launch(flags.backend(), +throw_if_any,
                 core::HostCall{"lstsq", flags.address(), nullptr, flags.shape(), {flags.count()}});
  };
  refuse(diagonal(r, 0, -2, -1) == 0);
  // Once the columns have length 1, a column of the inverse is as long as the errors in the matrix are magnified.
  const Tensor inverse = solve_matrices(r / r.norm(-2, true), identity_like(r), {Linalg::solve_upper, "lstsq"});
  const double noise = (r.dtype() == DType::f32 ? FLT_EPSILON : DBL_EPSILON) * 2 * std::sqrt(rows);
  refuse(inverse.norm(-2) >= 1 / noise);
}

constexpr tape::Op kCholesky{"cholesky", cholesky_backward};
constexpr tape::Op kDet{"det", det_backward};
constexpr tape::Op kSlogdet{"slogdet", slogdet_backward};
constexpr tape::Op kQr{"qr", qr_backward};

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) { return checked_solve(a, b, {Linalg::solve, "solve"}); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, TriangularOptions options) {
  return checked_solve(a, b, {options.upper ? Linalg::solve_upper : Linalg::solve_lower, "solve_triangular"});
}

Tensor inverse(const Tensor& a) {
  check_matrices("inverse", {&a});
  return solve_matrices(a, expand(identity_like(a), a.shape()), {Linalg::solve, "inverse"});
}

Tensor cholesky(const Tensor& a) {
  Array lower(a.shape(), check_matrices("cholesky", {&a}), core::cpu_backend());
  run("cholesky", Linalg::cholesky, a.array(), a.size(-1), lower);
  return tape::record(kCholesky, std::move(lower), {&a}, {.result = true});
}

Tensor det(const Tensor& a) {
  return tape::record(kDet, std::move(determinants("det", a)[2]), {&a}, {.inputs = input_bit(0), .result = true});
}

Slogdet slogdet(const Tensor& a) {
  auto [sign, log_abs, value] = determinants("slogdet", a);
  return {Tensor(std::move(sign)), tape::record(kSlogdet, std::move(log_abs), {&a}, {.inputs = input_bit(0)})};
}

QR qr(const Tensor& a) {
  const DType dtype = check_matrices("qr", {&a}, false);
  const int64_t rows = a.size(-2), columns = a.size(-1);
  Array both(with_matrix(batch_of(a.shape()), rows + columns, std::min(rows, columns)), dtype, core::cpu_backend());
  run("qr", Linalg::qr, a.array(), columns, both);
  const auto [q, r] = unpacked(tape::record(kQr, std::move(both), {&a}, {.result = true}), rows);
  return {q.clone(), r.clone()};
}

Tensor lstsq(const Tensor& a, const Tensor& b) {
  const DType dtype = check_matrices("lstsq", {&a, &b}, false);
  const bool is_wide = a.size(-2) < a.size(-1);
  const Tensor tall = (is_wide ? transposed(a) : a).to(dtype);
  const QR factors = qr(tall);
  const Tensor &q = factors.q, &r = factors.r;
  require_full_rank(Tensor(r.array()), tall.size(-2));
  return with_sides("lstsq", a, b, [&](const Tensor& sides) {
    if (is_wide) return matmul(q, solve_matrices(transposed(r), sides, {Linalg::solve_lower, "lstsq"}));
    return solve_matrices(r, matmul(transposed(q), sides), {Linalg::solve_upper, "lstsq"});
  });
}

}  // namespace reel::linalg
