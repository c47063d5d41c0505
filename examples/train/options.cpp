#include "options.hpp"

#include <cstdlib>

#include "../flags.hpp"

namespace {

using namespace examples;

constexpr const char* kTableGroup = "For a CSV file";

std::string check_character(const std::string& text) {
  return text.size() == 1 ? "" : "expected one character, got '" + text + "'";
}

void add_choice(CLI::App& app, const char* name, std::string& value, const std::string& one, const std::string& other) {
  app.add_option(name, value, one + " or " + other)
      ->check(CLI::IsMember({one, other}).description(""))
      ->type_name("NAME")
      ->capture_default_str();
}

void add_table_options(CLI::App& app, Options& options) {
  const auto add = [&](const char* name, auto& value, const char* kind, const char* help) {
    return app.add_option(name, value, help)->type_name(kind)->group(kTableGroup);
  };
  add("--label", options.label, "COLUMN", "The column to predict, by name or number; by default, the last");
  add("--ignore", options.ignore, "COLUMN", "Columns to leave out");
  add("--categorical", options.categorical, "COLUMN", "Columns that are categories, though they look like numbers");
  add("--delimiter", options.delimiter, "CHAR", "What separates cells, if that is unclear")->check(check_character);
  add("--decimal", options.decimal, "CHAR", "The decimal mark, if that is unclear")->check(check_character);
  const auto add_header_flag = [&](const char* name, bool header, const char* help) {
    return app.add_flag_callback(name, [&options, header] { options.header = header; }, help)->group(kTableGroup);
  };
  CLI::Option* header = add_header_flag("--header", true, "The first row names the columns, if that is unclear");
  add_header_flag("--no-header", false, "It does not")->excludes(header);
  add_count(app, "--skip-lines", options.skip_lines, "Lines to pass over at the top", 0, 1'000'000)->group(kTableGroup);
}

void add_options(CLI::App& app, Options& options) {
  app.add_option("--data", options.data, "A folder in MNIST's format, or a CSV file; by default, handwritten digits")
      ->check(check_path)
      ->type_name("PATH");
  add_choice(app, "--model", options.model, "mlp", "cnn");
  add_count(app, "--hidden", options.hidden, "Width of the mlp's hidden layer", 1, 65'536);
  add_count(app, "--epochs", options.epochs, "Passes over the training set", 1, 100'000);
  add_count(app, "--batch-size", options.batch_size, "Samples per step", 1, 1'000'000'000);
  app.add_option("--lr", options.lr, "Adam's learning rate at the start")->check(check_positive)->capture_default_str();
  add_count(app, "--seed", options.seed, "Decides the first weights, the batches and a table's split", 0, UINT32_MAX);
  add_count(app, "--threads", options.threads, "CPU threads; by default, one per core", 1, 1024)->default_str("");
  add_choice(app, "--device", options.device, "cpu", "cuda");
  app.add_option("--out", options.out, "The folder for the checkpoint and the charts")
      ->check(check_path)
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--resume", options.checkpoint, "Goes on from the checkpoint in --out, or from this one")
      ->expected(0, 1)
      ->type_name("[FILE]");
  add_table_options(app, options);
}

/// An option that would do nothing is a mistake.
void check_combination(const CLI::App& app, const Options& options) {
  std::error_code error;
  if (!std::filesystem::exists(options.data, error)) {
    throw CLI::ValidationError("--data", "there is no folder or file '" + options.data + "'");
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group() == kTableGroup && option->count() > 0 && !options.is_table()) {
      throw CLI::ValidationError(option->get_name(), "this is for a CSV file, but --data is a folder");
    }
  }
  if (options.model != "cnn") return;
  if (options.is_table()) throw CLI::ValidationError("--model", "cnn needs images, but --data is a table");
  if (app.count("--hidden") > 0) throw CLI::ValidationError("--hidden", "this is for --model mlp");
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  options.data = REEL_DIGITS;
  CLI::App app("Trains a classifier, and tests it. docs/examples.md is the manual.", "train");
  add_options(app, options);
  try {
    app.parse(argc, argv);
    check_combination(app, options);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  options.resume = app.count("--resume") > 0;
  return options;
}
