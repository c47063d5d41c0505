// Lesson 10: the backward of broadcasting is a sum.

#include <iostream>
#include <reel/reel.hpp>

using namespace reel;

int main() {
  // The row is used by both rows of y, and the column by all three columns.
  const Tensor row = tensor({1., 2., 3.}, {.requires_grad = true});
  const Tensor column = tensor({{10.}, {20.}}, {.requires_grad = true});
  const Tensor y = row * column;

  // This stands for the gradient that later ops would give to y. Its entries differ, so that each can be followed.
  const Tensor upstream = tensor({{1., 2., 3.}, {4., 5., 6.}});
  y.backward(upstream);

  // First the rule for a product, in the shape of y. Then each input adds up what its copies got.
  const Tensor for_row = (upstream * column.detach()).sum(0);
  const Tensor for_column = (upstream * row.detach()).sum(1, /*keepdim=*/true);
  std::cout << "row, by hand:    " << for_row << "\nrow, by reel:    " << row.grad() << '\n';
  std::cout << "column, by hand: " << for_column.flatten() << "\ncolumn, by reel: " << column.grad().flatten() << '\n';

  // It holds the other way round too: the backward of a sum copies the gradient to every term.
  const Tensor x = zeros({2, 3}, {.requires_grad = true}), for_sums = tensor({7., 8.});
  x.sum(1).backward(for_sums);
  std::cout << "\nthe terms of two sums get\n" << x.grad() << '\n';

  const bool sums = allclose(for_row, row.grad()) && allclose(for_column, column.grad());
  return sums && allclose(for_sums.unsqueeze(1).expand({2, 3}), x.grad()) ? 0 : 1;
}
