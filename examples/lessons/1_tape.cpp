// Lesson 1: scalars and the tape.

#include <iostream>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

int main() {
  // A leaf is a tensor whose gradient we want. Names are only for us.
  const Tensor a = tensor(2.0, {.requires_grad = true}).set_name("a");
  const Tensor b = tensor(-3.0, {.requires_grad = true}).set_name("b");

  // Each op computes at once, and notes on the tape how its result came about.
  // The tape forgets values that it does not need. This guard keeps them for us to see.
  const RecordTape recording;
  const Tensor product = (a * b).set_name("product");
  const Tensor total = (product + a).set_name("total");
  const Tensor y = square(total).set_name("y");
  std::cout << "After the forward pass:\n" << tape_table(y);

  // The backward pass reads the tape from the end. Each op gets dy/d(its result), multiplies that by its own
  // derivative, and gives the product to its input: the chain rule. What arrives by several paths adds up.
  y.backward();
  std::cout << "\nAfter the backward pass:\n" << tape_table(y);
  examples::write_file("tape.dot", tape_dot(y));

  // By hand: y = (ab + a)^2, so dy/da = 2 (ab + a)(b + 1) = 16, and dy/db = 2 (ab + a) a = -16.
  std::cout << "\ndy/da = " << a.grad() << ", dy/db = " << b.grad() << '\n';
  return a.grad().item() == 16 && b.grad().item() == -16 ? 0 : 1;
}
