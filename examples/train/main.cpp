// Trains a classifier, and tests it. docs/train.md is the manual.

#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <reel/reel.hpp>

#include "options.hpp"
#include "problem.hpp"
#include "results.hpp"
#include "trainer.hpp"

namespace {

void run(const Options& options) {
  using std::setprecision;
  if (options.threads > 0) reel::set_num_threads(options.threads);
  reel::manual_seed(options.seed);
  const Problem problem = load_problem(options);
  Trainer trainer(problem, options);
  const std::filesystem::path out = options.out;
  make_room(out);
  std::cout << std::fixed << problem.train.size() << " training and " << problem.test.size() << " test samples in "
            << problem.classes() << " classes\n"
            << trainer.model() << '\n';

  std::vector<double> train_losses, test_losses;
  for (int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = trainer.train_epoch(epoch);
    const Score score = trainer.test();
    if (!std::isfinite(loss + score.loss)) throw reel::Error("the loss is no longer finite. Try a smaller --lr.");
    train_losses.push_back(loss);
    test_losses.push_back(score.loss);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::cout << "epoch " << epoch << '/' << options.epochs << setprecision(4) << "  loss " << loss << "  test loss "
              << score.loss << setprecision(1) << "  accuracy " << 100 * reel::metrics::accuracy(score.confusion)
              << "%  " << setprecision(3) << took.count() << " s\n"
              << std::flush;
  }

  const reel::Tensor confusion = trainer.test().confusion;
  examples::write_file(out / kLossFile, loss_svg(train_losses, test_losses));
  examples::write_file(out / kConfusionFile, reel::metrics::confusion_svg(confusion, problem.class_names));
  std::cout << '\n'
            << reel::metrics::confusion_table(confusion, problem.class_names) << "\nwrote "
            << (out / kLossFile).string() << " and " << (out / kConfusionFile).string()
            << "\ntest accuracy: " << setprecision(1) << 100 * reel::metrics::accuracy(confusion) << "%\n";
}

}  // namespace

int main(int argc, char** argv) try { run(parse_options(argc, argv)); } catch (const std::exception& error) {
  std::cerr << "train: " << error.what() << '\n';
  return 1;
}
