// Prints the page that its argument names, for page_test.py.

#include <iostream>
#include <reel/reel.hpp>

using namespace reel;

int main(int argc, char** argv) {
  const std::string which = argc > 1 ? argv[1] : "small";
  const RecordTape guard;
  Tensor y;
  if (which == "deep") {
    y = ones({40, 20}, {.requires_grad = true});
    for (int i = 0; i < 1000; ++i) y = y * 0.95;
    y = y.sum() * 1e4;
  } else if (which == "odd") {
    const std::string name = "</script><!--<script><img src=x> \"'&amp;\\ größe \xff";
    y = sqrt(tensor({0., -1., 4.}, {.requires_grad = true}).set_name(name)).sum();
  } else {
    const Tensor x = tensor({{1., 2.}}).set_name("x");
    const Tensor w = tensor({{1., -2.}, {3., 4.}}, {.requires_grad = true}).set_name("w");
    const Tensor h = matmul(x, w).set_name("h");
    y = (h * h + h).sum();
    y.backward();
    w.detach().fill_(0);  // As an optimizer would, before the page is made.
    std::cout << tape_html(y, {.steps = 2});
    return 0;
  }
  y.backward();
  std::cout << tape_html(y);
}
