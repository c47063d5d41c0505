// The exercises of docs/tutorial.md. Replace each `blank(in, out, grad)` with your answer, and run scripts/grade.
//
// `in` holds the op's inputs, in the order given, `out` is its result y, and `grad` is the gradient of y.
// Return one gradient for each input, in that input's shape: `return {for_first, for_second};`.

// By this path, scripts/grade finds the header from a copy of this file too.
#include "../exercises/grader.hpp"

namespace exercises {

// 1. y = 3x + 1, for x (4)
Tensors affine(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 2. y = x * x * x, for x (2, 3)
Tensors cube(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 3. y = a / b, for a (4), b (4)
Tensors quotient(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 4. y = x * scale + shift, for x (3, 4), scale (3, 1), shift (4)
Tensors scale_shift(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 5. y = matmul(x, w.T()) + bias, for x (2, 3), w (4, 3), bias (4)
Tensors dense(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 6. y[i] = x[0] + ... + x[i], for x (5)
Tensors running_sum(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 7. y[i] = table[index[i]], for table (4, 2), index (5) of integers
Tensors lookup(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 8. y = exp(x) / sum(exp(x)), in each row, for x (2, 4)
Tensors row_softmax(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 9. y = (x - mean(x)) / s, in each row, where s = sqrt(mean(square(x - mean(x)))), for x (2, 5)
Tensors standardise(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

// 10. y solves matmul(a, y) = b, for a (3, 3), b (3, 2)
Tensors linear_system(const Tensors& in, const Tensor& out, const Tensor& grad) { return blank(in, out, grad); }

}  // namespace exercises

int main(int argc, char** argv) { return exercises::run(argc, argv); }
