#include "options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdlib>
#include <limits>

namespace {

/// CLI11 by itself would read 010 as 8, and clamp what overflows.
CLI::Validator whole_number(int64_t least, int64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
      return "expected a whole number from " + std::to_string(least) + " to " + std::to_string(most) + ", got '" +
             text + "'";
    }
    text = std::to_string(value);
    return {};
  };
  return {check, ""};
}

std::string check_positive(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  const bool good = *end == '\0' && value > 0 && value <= std::numeric_limits<float>::max();
  return good ? "" : "expected a number above 0, such as 0.003, got '" + text + "'";
}

std::string check_path(const std::string& text) { return text.empty() ? "expected a path, got nothing" : ""; }

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  options.data = REEL_DIGITS;
  CLI::App app("Trains a classifier, and tests it. docs/train.md is the manual.", "train");
  const auto add_count = [&](const char* name, auto& value, const char* help, int64_t least, int64_t most) {
    return app.add_option(name, value, help)->transform(whole_number(least, most))->type_name("N");
  };
  app.add_option("--data", options.data, "A folder in MNIST's format; by default, handwritten digits")
      ->check(check_path)
      ->type_name("PATH");
  add_count("--hidden", options.hidden, "Width of the hidden layer", 1, 1 << 16)->capture_default_str();
  add_count("--epochs", options.epochs, "Passes over the training set", 1, 1'000'000)->capture_default_str();
  add_count("--batch-size", options.batch_size, "Samples per step", 1, 1'000'000'000)->capture_default_str();
  app.add_option("--lr", options.lr, "Adam's learning rate at the start")->check(check_positive)->capture_default_str();
  add_count("--seed", options.seed, "Of all random numbers", 0, std::numeric_limits<int64_t>::max())
      ->capture_default_str();
  add_count("--threads", options.threads, "CPU threads; by default, one per core", 1, 1024);
  app.add_option("--out", options.out, "The folder for the results")
      ->check(check_path)
      ->type_name("DIR")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}
