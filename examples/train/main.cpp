// Trains a classifier, and tests it. docs/examples.md is the manual.

#include <chrono>
#include <csignal>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <reel/reel.hpp>

#include "../plot.hpp"
#include "options.hpp"
#include "out_folder.hpp"
#include "problem.hpp"
#include "trainer.hpp"

namespace {

using reel::metrics::accuracy;
using std::setprecision;

volatile std::sig_atomic_t stop_signal = 0;

void resume(Trainer& trainer, const std::string& checkpoint, int64_t epochs) {
  if (!std::filesystem::is_regular_file(checkpoint)) throw reel::Error("there is no checkpoint '" + checkpoint + "'");
  try {
    trainer.load(checkpoint);
  } catch (const reel::Error& error) {
    throw reel::Error("cannot resume '" + checkpoint + "': " + error.what() +
                      "\nGive the same options as when the run began, and --resume.");
  }
  const std::string done = std::to_string(trainer.epochs_done());
  if (trainer.epochs_done() > epochs) throw reel::Error("the run has had " + done + " epochs. Raise --epochs.");
  std::cout << "resuming " << checkpoint << " after epoch " << done << '\n';
}

/// Saves after each epoch, and when told to stop. False if it was.
bool train(Trainer& trainer, int64_t epochs, const OutFolder& out) {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int caught) { stop_signal = caught; });
  while (trainer.epochs_done() < epochs) {
    if (stop_signal != 0) return false;
    const auto start = std::chrono::steady_clock::now();
    const std::optional<Score> score = trainer.finish_epoch(stop_signal);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    trainer.save(out.checkpoint());
    if (!score) return false;
    std::cout << "epoch " << trainer.epochs_done() << '/' << epochs << setprecision(4)  //
              << "  loss " << trainer.train_losses().back() << "  test loss " << score->loss << setprecision(1)
              << "  accuracy " << 100 * accuracy(score->confusion) << "%  " << setprecision(3) << took.count() << " s\n"
              << std::flush;
  }
  return true;
}

void report(const Trainer& trainer, const Problem& problem, const OutFolder& out) {
  std::vector<double> epochs(trainer.epochs_done());
  std::iota(epochs.begin(), epochs.end(), 1);
  const examples::Chart losses{
      .title = "Loss",
      .x_label = "epoch",
      .y_label = "cross-entropy",
      .series = {{"training", epochs, trainer.train_losses()}, {"test", epochs, trainer.test_losses()}}};
  const reel::Tensor confusion = trainer.test().confusion;
  examples::write_file(out.loss_chart(), examples::to_svg(losses));
  examples::write_file(out.confusion_chart(), reel::metrics::confusion_svg(confusion, problem.class_names));
  std::cout << '\n'
            << reel::metrics::confusion_table(confusion, problem.class_names) << "\nwrote " << out.checkpoint().string()
            << ", " << out.loss_chart().string() << " and " << out.confusion_chart().string()
            << "\ntest accuracy: " << setprecision(1) << 100 * accuracy(confusion) << "%\n";
}

int run(const Options& options) {
  if (options.threads > 0) reel::set_num_threads(static_cast<int>(options.threads));
  reel::manual_seed(options.seed);
  const Problem problem = load_problem(options);
  Trainer trainer(problem, options, options.device == "cuda" ? reel::Device::cuda() : reel::Device::cpu());

  OutFolder out(options.out);
  const std::string from = options.checkpoint.empty() ? out.checkpoint().string() : options.checkpoint;
  if (options.resume) resume(trainer, from, options.epochs);
  out.claim();
  if (std::error_code error; !options.resume || !std::filesystem::equivalent(from, out.checkpoint(), error)) {
    if (const auto kept = out.set_aside(); !kept.empty()) {
      std::cout << "moved the previous run's files to " << kept.string() << '\n';
    }
    trainer.save(out.checkpoint());  // A folder that cannot be written to fails now, not after an epoch.
  }

  if (problem.missing_values > 0) {
    std::cout << "filled " << problem.missing_values
              << (problem.missing_values == 1 ? " missing value" : " missing values")
              << " with the training rows' means\n";
  }
  std::cout << std::fixed << problem.train.size() << " training and " << problem.test.size() << " test "
            << problem.description << ", in " << problem.classes() << " classes\n"
            << trainer.model() << '\n'
            << std::flush;
  if (!train(trainer, options.epochs, out)) {
    std::cout << "stopped, and saved " << out.checkpoint().string() << ". To go on, add --resume.\n";
    return 128 + stop_signal;
  }
  report(trainer, problem, out);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(parse_options(argc, argv));
  } catch (const std::exception& error) {
    std::cerr << "train: " << error.what() << '\n';
    return 1;
  }
}
