// Lesson 11: the backward of a matrix product is two matrix products.

#include <cstdio>
#include <reel/reel.hpp>

using namespace reel;

int main() {
  set_default_dtype(DType::f64);
  // The three sizes differ, so that a misplaced transpose is an error, and not merely a wrong number.
  const Tensor a = randn({2, 3}, {.requires_grad = true}), b = randn({3, 4}, {.requires_grad = true});
  const Tensor upstream = randn({2, 4});
  matmul(a, b).backward(upstream);

  // y[i, j] is the sum over k of a[i, k] b[k, j]. Each of those products gets the gradient of y[i, j], and gives each
  // factor that gradient times the other factor.
  const NoGrad guard;
  const Tensor for_a = zeros_like(a), for_b = zeros_like(b);
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 4; ++j) {
      for (int k = 0; k < 3; ++k) {
        for_a(i, k) += upstream(i, j) * b(k, j);
        for_b(k, j) += a(i, k) * upstream(i, j);
      }
    }
  }

  bool agree = true;
  const auto compare = [&](const char* way, const Tensor& ours, const Tensor& reels) {
    const bool same = allclose(ours, reels);
    std::printf("%-26s %s reel\n", way, same ? "agrees with" : "differs from");
    agree = agree && same;
  };
  compare("a: the loops", for_a, a.grad());
  compare("b: the loops", for_b, b.grad());
  // The loops sum over j for a, and over i for b. So they are matrix products themselves.
  compare("a: matmul(upstream, b.T())", matmul(upstream, b.T()), a.grad());
  compare("b: matmul(a.T(), upstream)", matmul(a.T(), upstream), b.grad());
  return agree ? 0 : 1;
}
