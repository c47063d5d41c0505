#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

/// The command line. docs/examples.md explains it.
struct Options {
  std::string data;
  std::string model = "mlp";
  int64_t hidden = 128;
  int64_t epochs = 60;
  int64_t batch_size = 64;
  double lr = 3e-3;
  int64_t seed = 0;
  int64_t threads = 0;  ///< 0 leaves the choice to reel.
  std::string device = "cpu";
  std::string out = "out";
  bool resume = false;
  std::string checkpoint;  ///< The one to resume, or empty for the one in `out`.

  // For a table. What is empty is left to read_csv.
  std::string label;
  std::vector<std::string> ignore, categorical;
  std::string delimiter;
  std::string decimal;
  std::optional<bool> header;
  int64_t skip_lines = 0;

  bool is_table() const { return !std::filesystem::is_directory(data); }
};

/// Exits after --help or a mistake.
Options parse_options(int argc, char** argv);
