// A first program, as an outside project would write it. It fails unless it learns XOR.

#include <iostream>
#include <reel/reel.hpp>

int main() {
  using namespace reel;
  const Tensor x = tensor({{0., 0.}, {0., 1.}, {1., 0.}, {1., 1.}}), y = tensor({0, 1, 1, 0});
  const nn::Sequential net{nn::Linear(2, 16), nn::ReLU(), nn::Linear(16, 2)};
  optim::Adam optimizer(net.parameters(), {.lr = 0.05});
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    optimizer.step();
  }
  const double accuracy = metrics::accuracy(metrics::confusion_matrix(y, net(x).argmax(1)));
  std::cout << "accuracy " << accuracy << '\n';

  // This reaches the private dependencies, which a static link must be told of, and throws across the boundary.
  try {
    data::load_mnist("no such folder");
  } catch (const Error&) {
    return accuracy == 1 ? 0 : 1;
  }
  return 1;
}
