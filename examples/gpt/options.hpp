#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpt {

/// The command line. docs/examples.md explains it.
struct Options {
  std::vector<std::string> files;
  int64_t steps = 1000;
  int64_t batch_size = 12;
  int64_t context = 64;
  int64_t width = 128;
  int64_t heads = 4;
  int64_t layers = 4;
  double dropout = 0;
  double lr = 3e-3;
  int64_t samples = 2;
  int64_t length = 300;
  double temperature = 0.8;
  std::string prompt;
  int64_t seed = 0;
  int64_t threads = 0;  ///< 0 leaves the choice to reel.
  std::string device = "cpu";
};

/// Exits after --help or a mistake.
Options parse_options(int argc, char** argv);

}  // namespace gpt
