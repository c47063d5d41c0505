// Lesson 3: a network separates two spirals, which no line can.

#include <cstdio>
#include <numbers>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// Points of shape (count, 2), and their classes. The second spiral is the first, turned by half a circle.
data::Dataset spirals(int count) {
  const Tensor label = randint(2, {count}), radius = 0.3 + 2.5 * rand({count});
  const Tensor angle = 3.5 * radius + std::numbers::pi * label;
  return {stack({radius * cos(angle), radius * sin(angle)}, 1) + 0.08 * randn({count, 2}), label};
}

// The points where `chosen` is true.
examples::Series dots(const char* name, const Tensor& points, const Tensor& chosen) {
  const Tensor shown = where(chosen.unsqueeze(1), points, NAN).transpose(0, 1);
  return {name, shown[0].to_vector<double>(), shown[1].to_vector<double>(), examples::Mark::dots};
}

}  // namespace

int main() {
  const data::Dataset train = spirals(400), test = spirals(1000);

  // Without the ReLUs, the three layers would multiply out to one, and could only draw a line.
  const nn::Sequential net{nn::Linear(2, 48), nn::ReLU(), nn::Linear(48, 48), nn::ReLU(), nn::Linear(48, 2)};
  optim::Adam optimizer(net.parameters(), {.lr = 0.01});
  for (int step = 0; step <= 400; ++step) {
    optimizer.zero_grad();
    const Tensor loss = nn::cross_entropy(net(train.x), train.y);
    loss.backward();
    optimizer.step();
    if (step % 100 == 0) std::printf("step %3d: loss %.4f\n", step, loss.item());
  }

  const NoGrad guard;
  const double accuracy = mean(net(test.x).argmax(1) == test.y).item();
  std::printf("accuracy on new points: %.1f%%\n", 100 * accuracy);

  // The decision boundary: the points of a grid whose class differs from that of a neighbour.
  const Tensor ticks = linspace(-3, 3, 160).expand({160, 160});
  const Tensor grid = stack({ticks.flatten(), ticks.transpose(0, 1).flatten()}, 1);
  const Tensor classes = net(grid).argmax(1).reshape({160, 160});
  const Tensor across = (classes.slice(1, 1, 160) != classes.slice(1, 0, 159)).pad({0, 1});
  const Tensor down = (classes.slice(0, 1, 160) != classes.slice(0, 0, 159)).pad({0, 0, 0, 1});
  examples::write_file(
      "spirals.svg",
      examples::to_svg({.title = "Two spirals, and where the network changes its mind",
                        .series = {dots("class 0", train.x, train.y == 0), dots("class 1", train.x, train.y == 1),
                                   dots("decision boundary", grid, (across | down).flatten())}}));
  return accuracy > 0.97 ? 0 : 1;
}
