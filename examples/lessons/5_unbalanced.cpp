// Lesson 5: class weights, padding and the confusion matrix, on unbalanced data.

#include <iostream>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

constexpr int kPadding = -100;  // The label that the losses skip, unless told another.

// Recordings of 5 to 20 readings from a machine, padded to 20. Each reading has a label, and faults are rare.
data::Dataset recordings(int count) {
  const Tensor label = multinomial(tensor({0.9, 0.07, 0.03}), count * 20, true);
  const Tensor centres = tensor({{0.0, 0.0}, {2.0, 0.0}, {0.0, 2.0}});
  const Tensor readings = (index_select(centres, 0, label) + randn({count * 20, 2})).reshape({count, 20, 2});
  const Tensor real = arange(20) < randint(5, 21, {count, 1});
  return {readings * real.unsqueeze(-1), where(real, label.reshape({count, 20}), kPadding)};
}

// Trains a classifier, and returns its confusion matrix on other recordings.
Tensor train_and_test(const data::Dataset& train, const data::Dataset& test, const Tensor& class_weights) {
  const nn::Linear model(2, 3);
  optim::Adam optimizer(model.parameters(), {.lr = 0.1});
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    // The logits are (recording, reading, class). Padding adds nothing to the loss, the gradient or the mean's divisor.
    nn::cross_entropy(model(train.x), train.y, {.weight = class_weights, .axis = -1}).backward();
    optimizer.step();
  }
  // Padding must not count in the matrix either, so it gets weight 0.
  const Tensor labels = test.y.flatten(), predictions = model(test.x).argmax(-1).flatten();
  return metrics::confusion_matrix(maximum(labels, 0), predictions,
                                   {.num_classes = 3, .weights = (labels != kPadding).to(DType::i64)});
}

}  // namespace

int main() {
  const data::Dataset train = recordings(200), test = recordings(200);
  const std::vector<std::string> names{"normal", "worn", "broken"};

  const Tensor plain = train_and_test(train, test, ones({3}));
  std::cout << "Every reading counts the same:\n" << metrics::confusion_table(plain, names);

  // A class that is ten times rarer gets ten times the weight.
  const Tensor counts = (train.y.reshape({-1, 1}) == arange(3)).sum(0);
  const Tensor weighted = train_and_test(train, test, counts.max() / counts);
  std::cout << "\nEvery class counts the same:\n" << metrics::confusion_table(weighted, names);

  examples::write_file("unweighted.svg", metrics::confusion_svg(plain, names));
  examples::write_file("weighted.svg", metrics::confusion_svg(weighted, names));
  return metrics::macro_recall(weighted) > metrics::macro_recall(plain) + 0.1 ? 0 : 1;
}
