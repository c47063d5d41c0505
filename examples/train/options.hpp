#pragma once

#include <cstdint>
#include <string>

/// The command line. docs/train.md explains it.
struct Options {
  std::string data;
  int64_t hidden = 128;
  int64_t epochs = 60;
  int64_t batch_size = 64;
  double lr = 3e-3;
  int64_t seed = 0;
  int threads = 0;  ///< 0 leaves the choice to reel.
  std::string out = "out";
};

/// Exits after --help or a mistake.
Options parse_options(int argc, char** argv);
