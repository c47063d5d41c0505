#pragma once

// The folder that a run writes to.

#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "../plot.hpp"

constexpr const char *kLossFile = "loss.svg", *kConfusionFile = "confusion.svg";

/// Makes `out`, and moves what an earlier run left there into the first free one of run-1, run-2 and so on.
inline void make_room(const std::filesystem::path& out) {
  namespace fs = std::filesystem;
  if (std::error_code error; !fs::create_directories(out, error) && error) {
    throw std::runtime_error("cannot make the folder '" + out.string() + "': " + error.message());
  }
  fs::path kept;
  for (const char* name : {kLossFile, kConfusionFile}) {
    if (!fs::exists(out / name)) continue;
    for (int number = 1; kept.empty(); ++number) {
      const fs::path candidate = out / ("run-" + std::to_string(number));
      if (!fs::exists(candidate) && fs::create_directory(candidate)) kept = candidate;
    }
    fs::rename(out / name, kept / name);
  }
  if (!kept.empty()) std::cout << "moved the previous run's files to " << kept.string() << '\n';
}

inline std::string loss_svg(const std::vector<double>& train, const std::vector<double>& test) {
  std::vector<double> epochs(train.size());
  std::iota(epochs.begin(), epochs.end(), 1);
  return examples::to_svg({.title = "Loss",
                           .x_label = "epoch",
                           .y_label = "cross-entropy",
                           .series = {{"training", epochs, train}, {"test", epochs, test}}});
}
