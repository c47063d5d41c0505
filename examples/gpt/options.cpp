#include "options.hpp"

#include <algorithm>
#include <filesystem>

#include "../flags.hpp"

namespace gpt {

Options parse_options(int argc, char** argv) {
  using examples::add_count;
  Options options;
  CLI::App app("Trains a GPT on the characters of a text, and then writes more of it.", "gpt");
  app.add_option("files", options.files, "UTF-8 text; by default, reel's manual")->type_name("FILE");
  add_count(app, "--steps", options.steps, "Optimizer steps", 1, 1'000'000'000);
  add_count(app, "--batch-size", options.batch_size, "Passages per step", 1, 4096);
  add_count(app, "--context", options.context, "Characters per passage", 1, 65'536);
  add_count(app, "--width", options.width, "Features per character", 1, 8192);
  add_count(app, "--heads", options.heads, "Attention heads, which must divide the width", 1, 8192);
  add_count(app, "--layers", options.layers, "Transformer blocks", 1, 256);
  app.add_option("--dropout", options.dropout, "The share of each block's additions to drop")->capture_default_str();
  app.add_option("--lr", options.lr, "AdamW's highest rate")->check(examples::check_positive)->capture_default_str();
  add_count(app, "--samples", options.samples, "How many texts to write", 0, 1000);
  add_count(app, "--length", options.length, "Characters per sample", 1, 100'000);
  app.add_option("--temperature", options.temperature, "Lower is tamer")
      ->check(examples::check_positive)
      ->capture_default_str();
  app.add_option("--prompt", options.prompt, "How the samples begin; by default, as the text does");
  add_count(app, "--seed", options.seed, "Of all random numbers", 0, UINT32_MAX);
  add_count(app, "--threads", options.threads, "CPU threads; by default, one per core", 1, 1024)->default_str("");
  app.add_option("--device", options.device)
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->type_name("")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  if (options.files.empty()) {
    for (const auto& entry : std::filesystem::directory_iterator(REEL_DOCS)) {
      if (entry.path().extension() == ".md") options.files.push_back(entry.path());
    }
    std::ranges::sort(options.files);
  }
  return options;
}

}  // namespace gpt
