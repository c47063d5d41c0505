// Solutions to the exercises of docs/tutorial.md.

#include "../exercises/grader.hpp"

namespace exercises {

Tensors affine(const Tensors& /*in*/, const Tensor& /*out*/, const Tensor& grad) { return {3 * grad}; }

Tensors cube(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) { return {grad * 3 * square(in[0])}; }

Tensors quotient(const Tensors& in, const Tensor& out, const Tensor& grad) {
  // -a / b^2 is -y / b, and y is at hand.
  return {grad / in[1], -grad * out / in[1]};
}

Tensors scale_shift(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
  return {grad * in[1], (grad * in[0]).sum(1, /*keepdim=*/true), grad.sum(0)};
}

Tensors dense(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
  return {matmul(grad, in[1]), matmul(grad.T(), in[0]), grad.sum(0)};
}

Tensors running_sum(const Tensors& /*in*/, const Tensor& /*out*/, const Tensor& grad) {
  // x[i] is a term of y[i] and of all later ones.
  return {flip(cumsum(flip(grad, 0), 0), 0)};
}

Tensors lookup(const Tensors& in, const Tensor& /*out*/, const Tensor& grad) {
  // The lookup is a product with a matrix that has a single 1 in each row.
  const Tensor chosen = one_hot(in[1], in[0].size(0)).to(grad.dtype());
  return {matmul(chosen.T(), grad), Tensor()};
}

Tensors row_softmax(const Tensors& /*in*/, const Tensor& out, const Tensor& grad) {
  return {out * (grad - (grad * out).sum(1, /*keepdim=*/true))};
}

Tensors standardise(const Tensors& in, const Tensor& out, const Tensor& grad) {
  const Tensor s = sqrt(square(in[0] - in[0].mean(1, true)).mean(1, true));
  // The three paths: directly, through the mean, and through s.
  return {(grad - grad.mean(1, true) - out * (grad * out).mean(1, true)) / s};
}

Tensors linear_system(const Tensors& in, const Tensor& out, const Tensor& grad) {
  // dy = inverse(a) (db - da y), so both gradients start with the transpose of that inverse.
  const Tensor for_b = linalg::solve(in[0].T(), grad);
  return {-matmul(for_b, out.T()), for_b};
}

}  // namespace exercises

int main(int argc, char** argv) { return exercises::run(argc, argv); }
